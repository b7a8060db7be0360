"""Runs TensorZero's Rust gateway with the ClickHouse URL `argv[1]`, and prints its address."""

import signal
import sys

from tensorzero.tensorzero import _start_http_gateway

gateway = _start_http_gateway(
    config_file="tensorzero.toml",
    clickhouse_url=sys.argv[1],
    postgres_url=None,
    valkey_url=None,
    async_setup=False,
)
print(gateway.base_url.rstrip("/"), flush=True)
signal.pause()
