"""The `bash` tool."""

import asyncio
import contextlib
import signal
from typing import Annotated, Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from ..domain.callables import call
from ..domain.calls import Presentation, Progress, ToolError, ToolResult
from ..domain.values import clean
from ..sandbox import Command
from .context import ToolContext
from .decorator import tool
from .paging import MAX_SHOWN_BYTES

DEFAULT_SECONDS = 120
MAX_SECONDS = 3600
MAX_OUTPUT_BYTES = 1 << 30
_NOTE_BYTES = 2_000
_KEPT_BYTES = MAX_SHOWN_BYTES - 500  # The rest is for saying how the command ended.
_PROGRESS_BYTES = 4_000
_TICK = 0.1
_GRACE = 0.5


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
    unsandboxed: Annotated[bool, Field(description="Only if the sandbox blocked it. Asks a person.")] = False,
    *,
    ctx: ToolContext,
) -> ToolResult:
    """Run a bash command in the workspace."""
    seconds = min(timeout or DEFAULT_SECONDS, MAX_SECONDS)
    if not seconds > 0:
        raise ToolError("timeout must be a positive number of seconds.")
    if "\0" in command:
        raise ToolError("command must not contain NUL.")
    tail = _Tail()
    async with ctx.workspace.environment.run(command, unsandboxed=unsandboxed) as started:
        code, killed = await _supervise(started, tail, seconds, ctx)
        if started.process.never_began:
            raise ToolError(f"The command did not run, as the sandbox failed to start: {tail.text(_NOTE_BYTES)[0]}")
    return _result(started, tail, code, killed)


bash.cancellable = True


async def _supervise(started: Command, tail: _Tail, seconds: float, ctx: ToolContext) -> tuple[int | None, str | None]:
    """Collect output until the shell exits. Returns its exit code, and why it was killed if it was."""
    shell = started.process
    loop = asyncio.get_running_loop()

    def collect() -> None:
        if data := shell.read():
            tail.add(data)
        elif data is not None:
            loop.remove_reader(shell.output)

    killed: str | None = "on an error"
    exited = asyncio.ensure_future(call(shell.wait))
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
    return exited.result() if exited.done() else None, killed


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


def _result(started: Command, tail: _Tail, code: int | None, killed: str | None) -> ToolResult:
    hint = started.explain(tail.text(_PROGRESS_BYTES)[0], bool(code or killed))
    notes = clean(" ".join(filter(None, [hint, *started.notes]))).encode()[:_NOTE_BYTES].decode(errors="ignore")
    text, whole = tail.text(_KEPT_BYTES - len(notes.encode()))
    if not whole:
        text = f"[Cut: this is the end of {tail.total:,} bytes. To see all, send the output to a file.]\n{text}"
    ending = ""
    if killed:
        ending = f"The command was killed {killed}. It may have partly run."
    elif code and code < 0:
        ending = f"The command was killed by signal {-code}. It may have partly run."
    elif code and code - 128 in (signal.SIGKILL, signal.SIGTERM):  # This is how the sandbox reports a signal.
        ending = f"Exit code {code}: the command was probably killed by signal {code - 128}. It may have partly run."
    elif code:
        ending = f"Exit code {code}."
    parts = [text, *(f"[{remark}]" for remark in (ending, notes) if remark)]
    return ToolResult(ok=not ending, content="\n".join(filter(None, parts)) or "[No output.]")
