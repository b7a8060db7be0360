"""A LangChain agent (a LangGraph graph). `argv[1]` is the model name."""

import sys

import shop
import typed_shop
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.tools import StructuredTool, ToolException


def refund(order: str) -> str:
    """Refund an order in full."""
    try:
        return typed_shop.refund(order)
    except LookupError as error:
        raise ToolException(str(error)) from error


refund_tool = StructuredTool.from_function(refund, handle_tool_error=True)
tools = [typed_shop.look_up_order, refund_tool, typed_shop.track_parcel]
model = init_chat_model(sys.argv[1], streaming=shop.STREAM)
agent = create_agent(model, tools, system_prompt=shop.SYSTEM)
print(agent.invoke({"messages": [shop.QUESTION]})["messages"][-1].text)
