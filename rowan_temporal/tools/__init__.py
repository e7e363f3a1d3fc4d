"""Tools: how they are declared, and the built-in ones."""

from ..sandbox import sandbox_problem
from .context import ToolContext
from .core import CORE_TOOLS
from .decorator import FunctionTool, as_tool, tool
from .explicit import Tool
from .mcp.connection import McpConnection
from .mcp.server import McpServer
from .paging import MAX_SHOWN_BYTES, cut
from .workspace import Workspace, skill_location

__all__ = [
    "CORE_TOOLS",
    "MAX_SHOWN_BYTES",
    "FunctionTool",
    "McpConnection",
    "McpServer",
    "Tool",
    "ToolContext",
    "Workspace",
    "as_tool",
    "cut",
    "sandbox_problem",
    "skill_location",
    "tool",
]
