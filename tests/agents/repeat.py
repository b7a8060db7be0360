"""Runs an agent against a new replay COUNT times, and prints the distinct outcomes as JSON.

usage: repeat.py BLACKREEL CASSETTE COUNT ALLOWED_TOOLS AGENT [ARG]...
"""

import contextlib
import io
import json
import os
import runpy
import subprocess
import sys

blackreel, cassette, repeat_count, allowed_tools, *sys.argv = sys.argv[1:]
command = [blackreel, "replay", cassette, "--run-tools", allowed_tools]
outcomes = set()
for _ in range(int(repeat_count)):
    output, error_message = io.StringIO(), ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        while line := server.stdout.readline().strip():
            os.environ.update([line.removeprefix("export ").split("=", 1)])
        try:
            with contextlib.redirect_stdout(output):
                runpy.run_path(sys.argv[0], run_name="__main__")
        except json.JSONDecodeError as error:
            error_message = str(error)
        finally:
            server.terminate()
    outcomes.add((output.getvalue(), error_message, server.returncode))
print(json.dumps(list(outcomes)))
