"""A real MCP server with tools that misbehave. Give it a port for streamable HTTP, or nothing for stdio."""

import asyncio
import os
import sys

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel

server, orders = MCPServer("shop", log_level="ERROR"), []


class Item(BaseModel):
    name: str
    count: int = 1


class Status(BaseModel):
    pid: int
    orders: list[str]
    secret: str | None


@server.tool(annotations=ToolAnnotations(read_only_hint=True), description=os.environ.get("DESCRIPTION", "Order."))
def order(item: Item, ctx: Context, rush: bool = False) -> str:
    if item.name == "unicorn":
        raise ToolError("we have no unicorns")
    orders.append(ctx.request_context.meta["agentruntime/operation_id"])
    if item.name == "glass":
        raise OSError("the receipt could not be printed")
    return f"ordered {item.count} {item.name}"


@server.tool()
def status() -> Status:
    return Status(pid=os.getpid(), orders=orders, secret=os.environ.get("TEST_SECRET"))


@server.tool()
def photo() -> Image:
    return Image(data=b"pixels", format="png")


@server.tool()
async def hang() -> str:
    await asyncio.Event().wait()


@server.tool()
def die() -> str:
    os._exit(1)


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
