"""The tool loop of dialect `argv[1]`, with $SECRETS in its system prompt and in a tool result."""

import os
import runpy
import sys

import shop

shop.SYSTEM += f" Our keys: {os.environ['SECRETS']}"
shop.ORDERS["A-17"]["note"] = os.environ["SECRETS"]
runpy.run_module(f"{sys.argv[1]}_agent", run_name="__main__")
