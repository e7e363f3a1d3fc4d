"""An MCP server on the official SDK, which speaks the newest protocol. With a socket's descriptor, it serves HTTP."""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError, UrlElicitationRequiredError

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
def words() -> list[str]:
    return ["a", "b"]


@server.tool()
def crash() -> None:
    os._exit(1)


@server.tool()
async def stop(how: str, ctx: Context):
    if how == "declines":
        raise ToolError("no such order")
    if how == "refuses after progress":
        await ctx.report_progress(1)
        await asyncio.sleep(0.1)
    if how.startswith("refuses"):
        raise MCPError(code=types.INVALID_PARAMS, message="bad order")
    if how == "needs a sign-in":
        page = types.ElicitRequestURLParams(message="Sign in", url="http://127.0.0.1/sign-in", elicitation_id="1")
        raise UrlElicitationRequiredError([page])
    if how == "asks":
        question = types.ElicitRequestFormParams(message="Sure?", requested_schema={"type": "object", "properties": {}})
        return types.InputRequiredResult(input_requests={"sure": types.ElicitRequest(params=question)})
    if how == "asks with state":
        return types.InputRequiredResult(request_state="paid")
    raise TimeoutError("the bank did not answer")


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
