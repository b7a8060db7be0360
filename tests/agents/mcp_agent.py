"""A tool loop that calls the tools of an MCP server, using the official SDKs.

usage: mcp_agent.py anthropic|chat legacy|auto (UPSTREAM | COMMAND ARG...)
"""

import asyncio
import json
import os
import sys

import mcp
import shop
from mcp.types import ElicitResult

dialect, mode, *server_args = sys.argv[1:]
MESSAGES = [{"role": "user", "content": shop.QUESTION}]


async def accept_elicitation(context, elicitation):
    print(f"asked: {elicitation.message}")
    return ElicitResult(action="accept", content={"by": os.environ.get("APPROVER", "Ann")})


async def call_tool(client, name, arguments):
    progress_messages = []

    async def record_progress(progress, total, message):
        progress_messages.append(message)

    if "ORDER" in os.environ:
        arguments = {"order": os.environ["ORDER"]}
    result = await client.call_tool(name, arguments, progress_callback=record_progress)
    return result.content[0].text, result.is_error, progress_messages


async def call_tools(client, calls):
    results = await asyncio.gather(*(call_tool(client, *call) for call in calls))
    print(f"calls: {calls} -> {results}")
    return results


async def run_anthropic_loop(client, tools):
    import anthropic

    model_client = anthropic.Anthropic()
    tools = [{"name": tool.name, "input_schema": tool.input_schema} for tool in tools]
    while True:
        reply = model_client.messages.create(
            model="claude-sonnet-5-5", max_tokens=1024, tools=tools, messages=MESSAGES
        )
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return reply.content[0].text
        results = await call_tools(client, [(call.name, call.input) for call in calls])
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": is_error}
            for call, (text, is_error, _) in zip(calls, results, strict=True)
        ]
        MESSAGES.append({"role": "assistant", "content": reply.content})
        MESSAGES.append({"role": "user", "content": blocks})


async def run_chat_loop(client, tools):
    import openai

    model_client = openai.OpenAI()
    functions = [{"name": tool.name, "parameters": tool.input_schema} for tool in tools]
    tools = [{"type": "function", "function": function} for function in functions]
    while True:
        reply = model_client.chat.completions.create(
            model="gpt-5.4", tools=tools, messages=MESSAGES
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        selected_calls = (
            message.tool_calls[:1] if "DROP_CALLS" in os.environ else message.tool_calls
        )
        calls = [
            (call.function.name, json.loads(call.function.arguments)) for call in selected_calls
        ]
        results = await call_tools(client, calls)
        MESSAGES.append(message)
        for call, (text, _, _) in zip(selected_calls, results, strict=True):
            MESSAGES.append({"role": "tool", "tool_call_id": call.id, "content": text})


async def main():
    if len(server_args) == 1:
        server_target = f"{os.environ['BLACKREEL_PROXY']}/{server_args[0]}"
    else:
        # The shim can discover only this process's initial environment. $PASS lists variables
        # to forward explicitly.
        server_env = {name: os.environ[name] for name in os.environ.get("PASS", "").split()}
        server_target = mcp.StdioServerParameters(
            command=server_args[0], args=server_args[1:], env=server_env
        )
    async with mcp.Client(
        server_target, mode=mode, elicitation_callback=accept_elicitation
    ) as client:
        print(f"protocol: {client.protocol_version}")
        for _ in range(int(os.environ.get("LISTS", "0"))):
            await client.list_tools(cache_mode="bypass")
        run_tool_loop = run_anthropic_loop if dialect == "anthropic" else run_chat_loop
        print(await run_tool_loop(client, (await client.list_tools()).tools))


asyncio.run(main())
