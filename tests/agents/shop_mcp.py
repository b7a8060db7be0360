"""The shop's tools as a server on the official MCP SDK: on stdio, or with --http on a free port.

It logs its startup and each tool call to `server.log`.
"""

import asyncio
import json
import socket
import sys
from typing import Annotated

import shop
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("shop", log_level="WARNING")


def log_event(event):
    with open("server.log", "a") as file:
        print(event, file=file)


class Approval(BaseModel):
    by: str


def request_approval() -> Elicit[Approval]:
    return Elicit("Who approves the refund?", Approval)


@server.tool()
async def look_up_order(order: str, context: Context) -> str:
    """Get an order's status and parcel."""
    log_event("look_up_order")
    await context.report_progress(1, 2, "searching")
    await asyncio.sleep(0.3)
    return json.dumps(shop.look_up_order(order))


@server.tool()
def refund(order: str, approved: Annotated[Approval, Resolve(request_approval)]) -> str:
    """Refund an order in full."""
    log_event("refund")
    raise ToolError(f"there is no order {order}, {approved.by}")


@server.tool()
def track_parcel(parcel: str) -> str:
    """List a parcel's scans."""
    log_event("track_parcel")
    return json.dumps(shop.track_parcel(parcel))


log_event("start")
if "--http" in sys.argv:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
        config = uvicorn.Config(server.streamable_http_app(), log_level="warning")
        uvicorn.Server(config).run([listener])
else:
    server.run()
