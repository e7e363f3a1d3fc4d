"""The `bash` tool."""

import asyncio
import contextlib
import signal
from typing import Annotated, Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from ..domain.callables import call
from ..domain.calls import Presentation, Progress, ToolError, ToolResult
from .context import ToolContext
from .decorator import tool
from .paging import MAX_SHOWN_BYTES
from .processes import Shell

DEFAULT_SECONDS = 120
MAX_SECONDS = 3600
MAX_OUTPUT_BYTES = 1 << 30
_KEPT_BYTES = MAX_SHOWN_BYTES - 500  # The rest is for the notes.
_PROGRESS_BYTES = 4_000
_TICK = 0.1
_GRACE = 0.5

_UNATTENDED = {
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"], "true"),
    **dict.fromkeys(["PAGER", "GIT_PAGER", "MANPAGER"], "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
}


class _Tail:
    """The end of a command's output."""

    def __init__(self) -> None:
        self.total = 0
        self._kept = b""

    def add(self, data: bytes) -> None:
        self.total += len(data)
        self._kept = (self._kept + data)[-_KEPT_BYTES:]

    def text(self, size: int) -> tuple[str, bool]:
        """At most `size` bytes of text, and whether that is the whole output."""
        # A replacement character is longer than the byte it stands for, so the text is measured again.
        data = self._kept[-size:].decode(errors="replace").encode()
        if max(self.total, len(data)) <= size:
            return data.decode(), True
        text = data[-size:].decode(errors="ignore")
        return text[text.find("\n", 0, size // 10) + 1 :], False


def _present(args: dict[str, Any], progress: Progress | None, result: ToolResult | None) -> Presentation:
    output = str(result.content)[-_PROGRESS_BYTES:] if result else progress.message if progress else None
    return Presentation(title=f"$ {args.get('command')}"[:500], content=output)


@tool(quick=False, timeout=MAX_SECONDS + 60, present=_present)
async def bash(
    command: str,
    timeout: Annotated[float | SkipJsonSchema[None], Field(description=f"Seconds, default {DEFAULT_SECONDS}")] = None,
    *,
    ctx: ToolContext,
) -> ToolResult:
    """Run a bash command in the workspace."""
    seconds = min(timeout or DEFAULT_SECONDS, MAX_SECONDS)
    if not seconds > 0:
        raise ToolError("timeout must be a positive number of seconds.")
    if "\0" in command:
        raise ToolError("command must not contain NUL.")
    if ctx.workspace.root is None:
        raise ToolError("This Agent has no workspace, so it cannot run commands.")
    try:
        shell = Shell(command, ctx.workspace.root, {**ctx.workspace.environ(), **_UNATTENDED})
    except OSError as error:
        raise ToolError(f"Cannot start the command: {error}") from None
    tail = _Tail()
    killed = await _supervise(shell, tail, seconds, ctx)
    return _result(tail, shell.process.returncode, killed)


bash.cancellable = True


async def _supervise(shell: Shell, tail: _Tail, seconds: float, ctx: ToolContext) -> str | None:
    """Collect output until the shell exits. Returns why it was killed, if it was."""
    loop = asyncio.get_running_loop()

    def collect() -> None:
        if data := shell.read():
            tail.add(data)
        elif data is not None:
            loop.remove_reader(shell.output)

    killed: str | None = "on an error"
    exited = asyncio.ensure_future(call(shell.process.wait))
    try:
        loop.add_reader(shell.output, collect)
        killed = await _watch(exited, tail, seconds, ctx)
    except asyncio.CancelledError:
        killed = "because the call was cancelled"
        if task := asyncio.current_task():
            task.uncancel()
    finally:
        if killed:
            # SIGTERM first, so that programs can remove their lock files.
            for number in (signal.SIGTERM, signal.SIGKILL):
                shell.signal(number)
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([exited], timeout=_GRACE)
        collect()
        loop.remove_reader(shell.output)
        shell.release()
    return killed


async def _watch(exited: asyncio.Future[int], tail: _Tail, seconds: float, ctx: ToolContext) -> str | None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    reported = 0
    while True:
        await asyncio.wait([exited], timeout=min(_TICK, deadline - loop.time()))
        if exited.done():
            return None
        if loop.time() >= deadline:
            return f"at its timeout of {seconds:g} s"
        if tail.total > MAX_OUTPUT_BYTES:
            return f"for writing more than {MAX_OUTPUT_BYTES:,} bytes"
        if tail.total > reported:
            reported = tail.total
            ctx.report_progress({"progress": reported, "message": tail.text(_PROGRESS_BYTES)[0]})


def _result(tail: _Tail, code: int | None, killed: str | None) -> ToolResult:
    text, whole = tail.text(_KEPT_BYTES)
    if not whole:
        text = f"[Cut: this is the end of {tail.total:,} bytes. To see all, send the output to a file.]\n{text}"
    if killed:
        ending = f"The command was killed {killed}. It may have partly run."
    elif code and code < 0:
        ending = f"The command was killed by signal {-code}. It may have partly run."
    elif code:
        ending = f"Exit code {code}."
    else:
        return ToolResult(content=text or "[No output.]")
    return ToolResult(ok=False, content=f"{text}\n[{ending}]" if text else f"[{ending}]")
