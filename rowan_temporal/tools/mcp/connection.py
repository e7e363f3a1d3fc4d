"""An open server: its tools, and the link that they share, which is replaced when it breaks."""

import asyncio
import functools
import importlib
import logging
import re
from typing import TYPE_CHECKING, Any, Self

from ...domain.arguments import with_decimals
from ...domain.callables import call
from ...domain.calls import ToolError, ToolResult
from ...domain.errors import InvalidArgument
from ...domain.values import digest, redact
from ..context import ToolContext
from ..explicit import MAX_NAME_CHARS, Tool
from ..patterns import without_foreign_patterns

if TYPE_CHECKING:
    import mcp.types

    from .link import Link
    from .server import McpServer

logger = logging.getLogger(__name__)

_CLOSE_SECONDS = 8


class _RemoteTool(Tool):
    """A tool of an MCP server. The SDK can send a fraction only as a float."""

    _checks_formats = False

    def prepare(self, args: dict[str, Any]) -> Any:
        prepared = super().prepare(args)
        if with_decimals(self.spec.parameters, args) is not args:
            raise self._refusal("a number has too many digits to reach this server exactly. Use at most 15")
        return prepared


class McpConnection:
    """A server that has been opened, with its tools."""

    def __init__(self, server: "McpServer") -> None:
        self.tools: list[Tool] = []
        """As listed on opening. Reconnecting does not change them."""
        self.secrets = server.secrets
        self._server = server
        self._current: Link | None = None
        self._links: set[Link] = set()
        self._closed = False

    def __repr__(self) -> str:
        return f"<McpConnection to {self._server.label}>"

    @classmethod
    async def open(cls, server: "McpServer") -> Self:
        try:
            await call(importlib.import_module, "mcp")  # It takes most of a second, which the event loop cannot spare.
        except ImportError:
            raise InvalidArgument("McpServer needs the mcp extra: pip install 'rowan-temporal[mcp]'") from None
        connection = cls(server)
        try:
            link = connection._link()
            await link.opened()
            connection.tools = connection._tools(link.listed)
        except BaseException as error:
            await connection.aclose()
            if isinstance(error, ToolError):
                raise InvalidArgument(str(error)) from None
            raise
        return connection

    async def aclose(self) -> None:
        """Stop the server, or end its session. Repeatable, from any task. Calls in flight raise."""
        self._closed = True
        if self._links:
            await asyncio.wait([link.close() for link in self._links], timeout=_CLOSE_SECONDS)

    def _link(self) -> "Link":
        from .link import Link

        if self._closed:
            raise ToolError(f"The connection to MCP server {self._server.label} is closed.")
        if self._current is None or self._current.retired:
            link = self._current = Link(self._server)
            self._links.add(link)
            link.task.add_done_callback(lambda _: self._links.discard(link))
        return self._current

    async def _call(self, name: str, args: dict[str, Any], ctx: ToolContext) -> ToolResult:
        # A call that is sent into a dead link has an unknown outcome, so find out first.
        link = self._link()
        if link.is_open and not await link.answers():
            link.retire()
        link = self._link()
        with link.in_use():
            await link.opened()
            return await link.call(name, args, ctx)

    def _tools(self, listed: "list[mcp.types.Tool]") -> list[Tool]:
        from .listing import UNUSABLE

        server = self._server
        offered = {item.name: item for item in listed}
        names = {name: _public_name(server.prefix, name) for name in offered}
        if unknown := {*server.read_only, *server.idempotent} - {*names, *names.values()}:
            raise InvalidArgument(
                f"MCP server {server.label} has no tool {', '.join(sorted(unknown))}, which read_only or idempotent "
                f"names. It has: {', '.join(sorted(names))}."
            )
        tools: list[Tool] = []
        for name, item in sorted(offered.items()):  # A steady order keeps the provider's prompt cache warm.
            hints = item.annotations if server.trust_hints else None
            either = {name, names[name]}
            try:
                if item.meta and UNUSABLE in item.meta:
                    raise InvalidArgument(f"parameters of tool {names[name]} are not the JSON Schema of an object.")
                tools.append(
                    _RemoteTool(
                        name=names[name],
                        description=redact(item.description or item.title or "", self.secrets),
                        parameters=without_foreign_patterns(item.input_schema),
                        execute=functools.partial(self._call, name),
                        read_only=bool(either & {*server.read_only} or (hints and hints.read_only_hint)),
                        idempotent=bool(either & {*server.idempotent} or (hints and hints.idempotent_hint)),
                        quick=False,
                        timeout=server.timeout,
                    )
                )
            except InvalidArgument as error:
                logger.warning("Skipped a tool of MCP server %s: %s", server.label, error)
        return tools


def _public_name(prefix: str, name: str) -> str:
    """It depends on no other tool, so it stays the same when the server gains or loses one."""
    full = prefix + name if not prefix or prefix.endswith(("_", "-")) else f"{prefix}_{name}"
    valid = re.sub(r"[^A-Za-z0-9_-]", "_", full)
    if valid == full and 0 < len(full) <= MAX_NAME_CHARS:
        return full
    return f"{valid[: MAX_NAME_CHARS - 9]}_{digest(full)[:8]}"
