"""A test environment in a temporary directory: real servers on loopback, and a mock provider."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"
TOOLS_DIRECTORY = REPOSITORY_ROOT / "target/tools/bin"
TIMEOUT_SECONDS = 120
# Below the ephemeral range, and each allocated once, so that a port stays free until it is bound.
PORTS = iter(range(20_000, 30_000))


def allocate_port():
    for port in PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port between 20000 and 29999")


def wait_until(condition):
    """Polls `condition` until it returns a truthy value, and returns that. Retries on `OSError`."""
    deadline, last_result = time.monotonic() + TIMEOUT_SECONDS, None
    while time.monotonic() < deadline:
        try:
            if last_result := condition():
                return last_result
        except OSError as error:
            last_result = error
        time.sleep(0.1)
    raise AssertionError(f"timed out after {TIMEOUT_SECONDS} s; last result: {last_result!r}")


def fetch_text(url, body=None, token=""):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"authorization": f"Bearer {token}"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
        return response.read().decode()


class MockProviderHandler(BaseHTTPRequestHandler):
    """Streams a call to `refund`. Reports `max_tokens` as usage; 0 causes an error event."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        usage = {"input_tokens": 100, "output_tokens": request["max_tokens"]}
        call = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": "refund", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": "{}"}
        events = [
            {"type": "message_start", "message": {"model": request["model"], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": call},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_stop" if request["max_tokens"] else "error"},
        ]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def record_run(
    proxy_url, model="claude-sonnet-5", max_tokens=10, tool_fails=False, padding_bytes=0
):
    """Sends a run of two exchanges through the proxy at `proxy_url`."""
    messages = [{"role": "user", "content": f"Refund {uuid4()}." + " " * padding_bytes}]
    request = {"model": model, "max_tokens": max_tokens, "stream": True, "messages": messages}
    reply = fetch_text(f"{proxy_url}/anthropic/v1/messages", request)
    call_id = re.search(r"toolu_\w+", reply)[0]
    call = {"type": "tool_use", "id": call_id, "name": "refund", "input": {}}
    result = {
        "type": "tool_result",
        "tool_use_id": call_id,
        "content": "No.",
        "is_error": tool_fails,
    }
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    fetch_text(f"{proxy_url}/anthropic/v1/messages", request)


class Environment:
    def __init__(self, directory, provider_url):
        self.directory, self.provider_url, self.processes = directory, provider_url, []
        self.clickhouse_port = allocate_port()
        self.clickhouse_url = (
            f"http://blackreel:p%40ss%2Fw%3Ard%231@127.0.0.1:{self.clickhouse_port}"
        )

    def spawn_process(self, *argv, env=None, **options):
        """Starts `argv` with only HOME and `env` as its environment variables."""
        env = {"HOME": str(self.directory), **(env or {})}
        process = subprocess.Popen(argv, env=env, **{"cwd": self.directory, **options})
        self.processes.append(process)
        return process

    def run_command(self, *argv, **options):
        process = self.spawn_process(
            *argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
        )
        stdout_bytes, stderr_bytes = process.communicate(timeout=TIMEOUT_SECONDS)
        return subprocess.CompletedProcess(
            argv, process.returncode, stdout_bytes.decode(), stderr_bytes.decode()
        )

    def start_clickhouse(self):
        directory = shutil.copytree(
            REPOSITORY_ROOT / "tests/clickhouse", self.directory / "clickhouse"
        )
        env = {"HTTP_PORT": str(self.clickhouse_port), "TCP_PORT": str(allocate_port())}
        env["BLACKREEL_ENGINE"] = os.environ["BLACKREEL_ENGINE"]
        server = self.spawn_process(sys.executable, "server.py", env=env, cwd=directory)
        wait_until(lambda: fetch_text(f"http://127.0.0.1:{self.clickhouse_port}/ping"))
        return server

    def start_container(self, args, env, volume):
        """Runs the binary as the image would, but on free ports and with `volume` as /data.

        Returns the process, and a map from each container port to its local origin.
        """
        image_env = dict(
            re.findall(
                r"^ENV (\w+)=(.*)$", (DEPLOY_DIRECTORY / "Dockerfile").read_text(), re.MULTILINE
            )
        )
        defaults = {"BLACKREEL_LISTEN": "127.0.0.1:7411", "BLACKREEL_UI_LISTEN": "127.0.0.1:7412"}
        env, origins = defaults | image_env | env, {}
        help_text = self.run_command(os.environ["BLACKREEL"], "--help").stdout
        for name, value in env.items():
            assert re.search(rf"\b{name}\b", help_text), f"{name} is not listed in --help"
            if name.endswith("_LISTEN"):
                env[name] = f"127.0.0.1:{allocate_port()}"
                origins[int(value.split(":")[1])] = f"http://{env[name]}"
        assert env["BLACKREEL_DATA_DIR"] == "/data"
        env["BLACKREEL_DATA_DIR"] = str(self.directory / volume)
        env["BLACKREEL_UPSTREAM"] = f"anthropic={self.provider_url}"
        process = self.spawn_process(os.environ["BLACKREEL"], *args, env=env)
        wait_until(lambda: fetch_text(f"{origins[7413]}/readyz"))
        return process, origins


@pytest.fixture
def environment(tmp_path):
    provider = ThreadingHTTPServer(("127.0.0.1", 0), MockProviderHandler)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    environment = Environment(tmp_path, f"http://127.0.0.1:{provider.server_port}")
    yield environment
    for process in environment.processes:
        process.kill()
        process.wait()
    provider.shutdown()
