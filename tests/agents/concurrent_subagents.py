"""Runs three sub-agents concurrently, two with identical prompts.

The parent agent summarizes their results in completion order.
"""

import asyncio

import anthropic

TASKS = ["Check the stock", "Check the stock", "Check the prices"]
TOOLS = [{"name": "count", "input_schema": {"type": "object"}}]


async def run_task(client, task):
    messages = [{"role": "user", "content": task}]
    while True:
        reply = await client.messages.create(
            model="claude-sonnet-5-5", max_tokens=1024, tools=TOOLS, messages=messages
        )
        call = reply.content[-1]
        if call.type != "tool_use":
            return f"{call.text} ({reply.id})"
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "7"}
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": [result]})


async def main():
    async with anthropic.AsyncAnthropic() as client:
        futures = asyncio.as_completed([run_task(client, task) for task in TASKS])
        reports = [await future for future in futures]
        print(*reports, await run_task(client, f"Sum up: {reports}"), sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
