"""An MCP server on the official SDK, which speaks the newest protocol. With a socket's descriptor, it serves HTTP."""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer

server = MCPServer("test", log_level="ERROR")


@server.tool()
async def draw(steps: int, ctx: Context):
    """Draw a picture."""
    for step in range(steps):
        await ctx.report_progress(step + 1, steps, "drawing")
    return ["drawn", Image(data=b"picture", format="png")]


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def crash() -> None:
    os._exit(1)


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
