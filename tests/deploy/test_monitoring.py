"""The Grafana dashboard and the alerts, on a real Prometheus that scrapes a real sidecar."""

import json
import subprocess
from urllib.parse import urlencode

from conftest import (
    DEPLOY_DIRECTORY,
    TOOLS_DIRECTORY,
    allocate_port,
    fetch_text,
    record_run,
    wait_until,
)


def start_sidecar(environment):
    env = {"BLACKREEL_CLICKHOUSE": environment.clickhouse_url, "BLACKREEL_SPOOL_MIB": "1"}
    return environment.start_container(["serve", "--no-dashboard"], env, "spool")[1]


def start_prometheus(environment, sidecar_origins):
    """Starts Prometheus. Returns a function that calls its HTTP API."""
    targets = [sidecar_origins[7413].removeprefix("http://")]
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(DEPLOY_DIRECTORY / "prometheus/alerts.yaml")],
        "scrape_configs": [{"job_name": "blackreel", "static_configs": [{"targets": targets}]}],
    }
    (environment.directory / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{allocate_port()}"
    environment.spawn_process(
        TOOLS_DIRECTORY / "prometheus", f"--web.listen-address={address}", stderr=subprocess.DEVNULL
    )
    return lambda path, **query: json.loads(
        fetch_text(f"http://{address}/api/v1/{path}?{urlencode(query)}")
    )["data"]


def test_every_panel_has_data_and_each_alert_fires_only_on_its_condition(environment):
    clickhouse = environment.start_clickhouse()
    sidecar_origins = start_sidecar(environment)
    call_api = start_prometheus(environment, sidecar_origins)

    def query_values(query):
        query = query.replace("$__rate_interval", "5m").replace("$__range", "5m")
        return [series["value"][1] for series in call_api("query", query=query)["result"]]

    def record_runs_until(condition, **run_options):
        wait_until(lambda: record_run(sidecar_origins[7411], **run_options) or condition())

    for panel in json.loads((DEPLOY_DIRECTORY / "grafana/blackreel.json").read_text())["panels"]:
        for target in panel["targets"]:
            print(target["expr"])
            record_runs_until(lambda query=target["expr"]: set(query_values(query)) - {"NaN"})

    groups = call_api("rules")["groups"]
    untriggered_alerts = {
        rule["name"]: rule["query"] for group in groups for rule in group["rules"]
    }
    assert [name for name, query in untriggered_alerts.items() if query_values(query)] == []

    def trigger_alert(name, **run_options):
        query = untriggered_alerts.pop(f"Blackreel{name}")
        assert not query_values(query), name
        record_runs_until(lambda: query_values(query), **run_options)

    trigger_alert("ModelFails", max_tokens=0)
    trigger_alert("ToolFails", tool_fails=True)
    trigger_alert("SpendIsHigh", max_tokens=1_000_000)
    trigger_alert("ModelHasNoPrice", model="house-7b")
    clickhouse.kill()
    trigger_alert("StoreIsAway")
    trigger_alert("SpoolFillsUp", padding_bytes=5_000)
    trigger_alert("LosesRecordings", padding_bytes=100_000)
    assert not untriggered_alerts
