"""A pydantic-ai agent. `argv[1]` is the model name."""

import sys

import pydantic_ai
import shop
import typed_shop


def refund(order: str) -> str:
    """Refund an order in full."""
    try:
        return typed_shop.refund(order)
    except LookupError as error:
        raise pydantic_ai.ModelRetry(str(error)) from error


async def drain_events(_, events):
    async for _ in events:
        pass


tools = [typed_shop.look_up_order, refund, typed_shop.track_parcel]
agent = pydantic_ai.Agent(sys.argv[1], instructions=shop.SYSTEM, tools=tools)
handler = drain_events if shop.STREAM else None
print(agent.run_sync(shop.QUESTION, event_stream_handler=handler).output)
