"""A Messages loop with wrapped tools, which log each execution to `ledger.txt`."""

import asyncio
import inspect
import json
import os
import sys
from pathlib import Path

import anthropic

sys.path.append(str(Path(__file__).parents[2] / "packages/python"))
from blackreel_tools import NoRecordedResult, recorded


def append_to_ledger(entry):
    with open("ledger.txt", "a") as ledger:
        print(entry, file=ledger)
    return len(Path("ledger.txt").read_text().splitlines())


class LedgerTools:
    @recorded
    def book(self, entry, notify=True):
        return {"line": append_to_ledger(entry)}

    @recorded(name="count")
    async def count_lines(self, **_):
        return str(append_to_ledger("count"))

    @recorded(error=LookupError)
    async def refund(self, order, **_) -> str:
        raise LookupError(f"no order {order} at line {append_to_ledger('refund')}")


ledger_tools = LedgerTools()
TOOLS = {
    "book": ledger_tools.book,
    "count": ledger_tools.count_lines,
    "refund": ledger_tools.refund,
}


async def execute_tool_call(call):
    result = {"type": "tool_result", "tool_use_id": call.id}
    try:
        value = TOOLS[call.name](notify=False, **call.input)
        value = await value if inspect.iscoroutinefunction(TOOLS[call.name]) else value
    except LookupError as error:
        print(call.name, "raised")
        return result | {"content": f"Failed: {error}", "is_error": True}
    print(call.name, repr(value))
    return result | {"content": json.dumps(value)}


async def main():
    client, messages = anthropic.Anthropic(), [{"role": "user", "content": "Do the books."}]
    while True:
        reply = client.messages.create(model="claude-sonnet-5-5", max_tokens=99, messages=messages)
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return
        messages.append({"role": "assistant", "content": reply.content})
        messages.append(
            {"role": "user", "content": await asyncio.gather(*map(execute_tool_call, calls))}
        )


asyncio.run(main())
if "EXTRA" in os.environ:
    try:
        ledger_tools.book(os.environ["EXTRA"])
    except NoRecordedResult:
        print("unrecorded: true")
