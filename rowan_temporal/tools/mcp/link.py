"""One session with a server, from connecting to closing, and what its failures say about a call."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import httpx2
from mcp import Client, ClientSession, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from ...domain.calls import ToolError, ToolResult
from ...domain.values import redact
from ..context import ToolContext
from ..explicit import checked_seconds
from .listing import tidy_listing
from .logs import redacting_logs
from .outcomes import admits_it_ran, proves_not_run, what_it_needs
from .results import to_result
from .transports import StderrTail, http_statuses, transport

if TYPE_CHECKING:
    from .server import McpServer

MAX_TOOLS = 10_000
_PROBE_SECONDS = 2


class Link:
    """The SDK's contexts must be left by the task that entered them, so a link has a task of its own."""

    _session: ClientSession

    def __init__(self, server: "McpServer") -> None:
        self.listed: list[types.Tool] = []
        self.retired = False
        """It takes no new calls, and closes after those that it has."""
        self._server = server
        self._users = 0
        self._failure: str | None = "the connection was closed"
        self._settled = asyncio.Event()
        self._stop = asyncio.Event()
        self._starting: asyncio.Timeout | None = None
        # A fresh context, or the first caller's trace and activity would live as long as the link.
        self.task = asyncio.create_task(self._live(), context=contextvars.Context())

    @property
    def is_open(self) -> bool:
        return self._failure is None

    async def opened(self) -> None:
        await self._settled.wait()
        if self._failure is not None:
            raise ToolError(self._message(f"is not available: {self._failure}"))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        self.retired = True
        if not self._users:
            self.close()

    def close(self) -> asyncio.Task[None]:
        self._stop.set()
        # Not task.cancel(): that would also interrupt the SDK while it stops the server.
        if self._starting is not None and not self._starting.expired():
            self._starting.reschedule(0)
        return self.task

    async def answers(self) -> bool:
        """Whether the server still knows this session. One that is merely busy counts as alive."""
        version = self._session.protocol_version
        with http_statuses() as statuses:
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    if version is not None and version in MODERN_PROTOCOL_VERSIONS:
                        await self._session.send_discover(version)
                    else:
                        await self._session.send_ping()
            except ConnectionClosedError:
                return False
            except (MCPError, TimeoutError, ValueError):
                return all(status < 400 for status in statuses)
        return True

    async def call(self, name: str, args: dict[str, Any], ctx: ToolContext) -> ToolResult:
        """Sends it once. The SDK's `Client.call_tool` is not used, because that may send it again.

        `ToolError` says that the tool did not run. `ConnectionError` leaves its effect unknown.
        """
        began = False

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            nonlocal began
            began = True
            ctx.report_progress({"progress": progress, "total": total, "message": message})

        with http_statuses() as statuses:
            try:
                reply = await self._session.call_tool(
                    name, args, progress_callback=on_progress, allow_input_required=True
                )
            except MCPError as error:
                if not began and proves_not_run(error, statuses):
                    raise ToolError(self._message(f"did not run {name}: {_cause(error, statuses)}")) from None
                raise ConnectionError(self._message(f"gave no result for {name}: {_cause(error, statuses)}")) from None
            except ValidationError:
                raise ConnectionError(self._message(f"ran {name}, but its result is not valid MCP.")) from None
        if isinstance(reply, types.InputRequiredResult):
            message = self._message(f"wants further input for {name}, which this client cannot give.")
            # A server that keeps no state must expect the whole call again, so it cannot have acted yet.
            raise ConnectionError(message) if began or reply.request_state is not None else ToolError(message)
        result = to_result(reply)
        if not result.ok and isinstance(result.content, str) and admits_it_ran(result.content):
            raise ConnectionError(self._message(f"ran {name}, but gave no result: {result.content}"))
        return result

    async def _live(self) -> None:
        stderr = StderrTail()
        with http_statuses() as statuses, redacting_logs(self._server):
            try:
                async with contextlib.AsyncExitStack() as stack:
                    await self._start(stack, stderr)
                    statuses.clear()
                    self._failure = None
                    self._settled.set()
                    await self._stop.wait()
                    self._failure = "the connection was closed"
            except Exception as error:
                if not self._stop.is_set():
                    self._failure = _cause(error, statuses)
                    if said := await stderr.text():
                        self._failure += f". Its stderr ends:\n{said}"
            finally:
                self.retired = True
                self._settled.set()

    async def _start(self, stack: contextlib.AsyncExitStack, stderr: StderrTail) -> None:
        seconds = checked_seconds(self._server.start_timeout, "start_timeout")
        try:
            async with asyncio.timeout(0 if self._stop.is_set() else seconds) as self._starting:
                client = Client(
                    transport(self._server, stderr),
                    cache=None,
                    middleware=[tidy_listing],
                    validate_tool_results=False,  # A result that misfits its schema still says that the call finished.
                )
                self._session = (await stack.enter_async_context(client)).session
                await self._list()
        except TimeoutError:
            raise TimeoutError(f"it did not answer within its start_timeout of {seconds:g} s") from None
        finally:
            self._starting = None

    async def _list(self) -> None:
        page = await self._session.list_tools()
        self.listed = page.tools
        while page.next_cursor:
            if len(self.listed) > MAX_TOOLS:
                raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
            page = await self._session.list_tools(params=types.PaginatedRequestParams(cursor=page.next_cursor))
            self.listed += page.tools

    def _message(self, text: str) -> str:
        return str(redact(f"MCP server {self._server.label} {text}", self._server.secrets))


def _cause(error: BaseException, statuses: list[int]) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    status = f" (HTTP {statuses[-1]})" if statuses and statuses[-1] >= 300 else ""
    needs = what_it_needs(error) if isinstance(error, MCPError) else ""
    reason = f" ({error.__cause__})" if isinstance(error.__cause__, httpx2.ConnectError) else ""  # A certificate, say.
    return f"{str(error) or type(error).__name__}{reason}{status}{needs}"
