"""An OpenAI Agents SDK agent. With --team, a parent agent calls it as a tool."""

import asyncio
import sys

import agents
import shop
import typed_shop


async def main():
    tools = [agents.function_tool(tool) for tool in typed_shop.TOOLS]
    agent = agents.Agent("shop", instructions=shop.SYSTEM, model="gpt-5.4", tools=tools)
    if "--team" in sys.argv:
        tools = [agent.as_tool("ask_shop", "Ask the shop's agent.")]
        agent = agents.Agent("desk", instructions="Delegate.", model="gpt-5.4", tools=tools)
    if not shop.STREAM:
        return await agents.Runner.run(agent, shop.QUESTION)
    result = agents.Runner.run_streamed(agent, shop.QUESTION)
    async for _ in result.stream_events():
        pass
    return result


agents.set_tracing_disabled(True)
print(asyncio.run(main()).final_output)
