"""Validates the deployment files with Compose and Kubernetes, and runs the binary as configured."""

import json
import os
import ssl
import subprocess
from xml.etree import ElementTree

from conftest import (
    DEPLOY_DIRECTORY,
    TOOLS_DIRECTORY,
    allocate_port,
    fetch_text,
    record_run,
    wait_until,
)

TOKEN = "token-of-the-team"


def fetch_exchange_counts(dashboard_url):
    runs = json.loads(fetch_text(f"{dashboard_url}/api/runs", token=TOKEN))
    return [run["exchange_count"] for run in runs]


def test_serve_without_engine_or_server_suggests_clickhouse_flag(environment):
    env = {"PATH": str(environment.directory), "BLACKREEL_LISTEN": "127.0.0.1:0"}
    result = environment.run_command(os.environ["BLACKREEL"], "serve", "--no-dashboard", env=env)
    assert result.returncode == 1 and "--clickhouse" in result.stderr


def test_compose_requires_secrets_and_service_records_runs(environment):
    config_command = [
        TOOLS_DIRECTORY / "docker-compose",
        "--env-file=/dev/null",
        "-f",
        DEPLOY_DIRECTORY / "compose/compose.yaml",
    ]
    config_command += ["config", "--format=json"]
    assert "docs/deploy.md" in environment.run_command(*config_command).stderr
    config_result = environment.run_command(
        *config_command, env={"CLICKHOUSE_PASSWORD": "hex", "BLACKREEL_TOKEN": TOKEN}
    )
    services = json.loads(config_result.stdout)["services"]
    service, clickhouse_service = services["blackreel"], services["clickhouse"]
    assert os.path.exists(f"{service['build']['context']}/{service['build']['dockerfile']}")
    credentials = "{CLICKHOUSE_USER}:{CLICKHOUSE_PASSWORD}".format(
        **clickhouse_service["environment"]
    )
    assert service["environment"]["BLACKREEL_CLICKHOUSE"] == f"http://{credentials}@clickhouse:8123"
    [log_config_path] = [
        volume["source"] for volume in clickhouse_service["volumes"] if volume["type"] == "bind"
    ]
    tables = [
        node for node in ElementTree.parse(log_config_path).getroot() if node.tag.endswith("_log")
    ]
    assert tables and all(table.get("remove") or table.findtext("ttl") for table in tables)

    environment.start_clickhouse()
    env = service["environment"] | {"BLACKREEL_CLICKHOUSE": environment.clickhouse_url}
    _, origins = environment.start_container(service["command"], env, "spool")
    published_ports = {(port["host_ip"], port["target"]) for port in service["ports"]}
    assert published_ports == {("127.0.0.1", port) for port in origins}
    record_run(origins[7411])
    wait_until(lambda: fetch_exchange_counts(origins[7412]) == [2])


def start_api_server(environment):
    """Starts an API server without nodes. Returns a function that runs `kubectl` against it."""
    etcd_url, peer_url = (f"http://127.0.0.1:{allocate_port()}" for _ in range(2))
    environment.spawn_process(
        TOOLS_DIRECTORY / "etcd",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
        stderr=subprocess.DEVNULL,
    )
    environment.run_command(
        "openssl", "genrsa", "-out", "accounts.key", env={"PATH": os.environ["PATH"]}
    )
    (environment.directory / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters\n")
    port = allocate_port()
    environment.spawn_process(
        TOOLS_DIRECTORY / "kube-apiserver",
        f"--etcd-servers={etcd_url}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--service-account-issuer=https://issuer.invalid",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=10.0.0.0/24",
        stderr=subprocess.DEVNULL,
    )
    wait_until(lambda: ssl.get_server_certificate(("127.0.0.1", port)))
    connection_args = [f"--server=https://127.0.0.1:{port}", f"--token={TOKEN}"]
    connection_args += ["--certificate-authority=apiserver.crt", "--warnings-as-errors"]

    def run_kubectl(*args):
        return environment.run_command(TOOLS_DIRECTORY / "kubectl", *connection_args, *args)

    # Use `warn` mode: unlike `enforce`, it also checks the pod templates of workloads.
    policy = "pod-security.kubernetes.io/warn=restricted"
    wait_until(lambda: run_kubectl("label", "namespace", "default", policy).returncode == 0)
    return run_kubectl


def test_kubernetes_accepts_manifests_and_replacement_pod_drains_spool(environment):
    run_kubectl = start_api_server(environment)
    assert "PodSecurity" in run_kubectl("create", "deployment", "lax", "--image=lax").stderr
    apply_result = run_kubectl(
        "apply", "-k", DEPLOY_DIRECTORY / "kubernetes", "--validate=strict", "-o", "json"
    )
    assert apply_result.returncode == 0, apply_result.stderr
    specs = {item["kind"]: item["spec"] for item in json.loads(apply_result.stdout)["items"]}
    [sidecar] = specs["StatefulSet"]["template"]["spec"]["initContainers"]
    [dashboard] = specs["Deployment"]["template"]["spec"]["containers"]
    [claim] = specs["StatefulSet"]["volumeClaimTemplates"]
    assert sidecar["restartPolicy"] == "Always"
    assert sidecar["volumeMounts"] == [{"name": claim["metadata"]["name"], "mountPath": "/data"}]

    def start_from_spec(container, volume):
        secret = {"clickhouse": environment.clickhouse_url, "token": TOKEN}
        env = {
            entry["name"]: entry.get("value") or secret[entry["valueFrom"]["secretKeyRef"]["key"]]
            for entry in container["env"]
        }
        process, origins = environment.start_container(container["args"], env, volume)
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe in (container[key]["httpGet"] for key in container if key.endswith("Probe")):
            assert fetch_text(origins[ports[probe["port"]]] + probe["path"]) == "ok"
        return process, origins

    pod, origins = start_from_spec(sidecar, "spool")
    record_run(origins[7411])
    pod.terminate()
    assert pod.wait() == 0

    start_from_spec(sidecar, "spool")
    _, origins = start_from_spec(dashboard, "unused")
    environment.start_clickhouse()
    wait_until(lambda: fetch_exchange_counts(origins[specs["Service"]["ports"][0]["port"]]) == [2])
    assert not (environment.directory / "unused").exists()
