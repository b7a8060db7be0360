"""Runs chDB as a ClickHouse server, configured by ./config.xml, until it is killed."""

import ctypes
import os

blocking_fd, _ = os.pipe()
blocking_query = f"SELECT count() FROM file('/dev/fd/{blocking_fd}', LineAsString)"
query = f"--query=SYSTEM START LISTEN HTTP; SYSTEM START LISTEN TCP; {blocking_query}"
arguments = [b"clickhouse", b"--path=.", b"--config-file=config.xml", query.encode()]

chdb = ctypes.CDLL(os.environ["BLACKREEL_ENGINE"])
chdb.chdb_query_cmdline.restype = ctypes.c_void_p
chdb.chdb_result_error.restype = ctypes.c_char_p
argv = (ctypes.c_char_p * (len(arguments) + 1))(*arguments)
result = chdb.chdb_query_cmdline(len(arguments), argv)
raise SystemExit(chdb.chdb_result_error(ctypes.c_void_p(result)))
