"""A running tool's progress reports, and its `present` function."""

import asyncio
import contextlib
import logging

from ..domain.callables import call
from ..domain.calls import Presentation, Progress, ToolCall, ToolResult
from ..domain.events import ToolProgress
from ..domain.runs import RunRecord
from ..domain.values import checked_json
from .gate import Ready
from .workbench import Workbench

log = logging.getLogger("rowan_temporal")

INTERVAL = 0.05
PRESENT_SECONDS = 5.0
MAX_PRESENTATION_BYTES = 256 << 10


class Reporter:
    def __init__(self, bench: Workbench, run: RunRecord, ready: Ready) -> None:
        self._bench, self._run, self._ready = bench, run, ready
        self._loop = asyncio.get_running_loop()
        self._latest: Progress | None = None
        self._pump: asyncio.Task[None] | None = None
        self._announced = False
        self._closed = asyncio.Event()

    def report(self, progress: Progress) -> None:
        """From any thread. A newer report replaces one that has not gone out yet."""
        self._latest = progress
        if not self._announced:
            self._announced = True
            with contextlib.suppress(RuntimeError):  # The thread of a tool may outlive the loop.
                self._loop.call_soon_threadsafe(self._start)

    async def close(self) -> None:
        """The last report goes out before the call's result."""
        self._start()
        self._closed.set()
        if self._pump:
            await self._pump

    async def present(self, progress: Progress | None, result: ToolResult | None) -> Presentation | None:
        tool = self._ready.tool
        if tool is None or tool.present is None:
            return None
        try:
            async with asyncio.timeout(PRESENT_SECONDS):
                shown = await call(tool.present, checked_json(self._ready.part.args, "args"), progress, result)
            shown = self._bench.credentials.redact(checked_json(shown, "The presentation", MAX_PRESENTATION_BYTES))
            return None if shown is None else Presentation.model_validate(shown)
        except (Exception, SystemExit) as error:
            log.warning("The present function of tool %s failed with %s.", tool.name, type(error).__name__)
            return None

    def _start(self) -> None:
        if self._announced and not self._closed.is_set() and (self._pump is None or self._pump.done()):
            self._pump = asyncio.create_task(self._send())

    async def _send(self) -> None:
        part, sent = self._ready.part, None
        while True:
            self._announced = False
            progress = self._latest
            if progress is None or progress is sent:
                return
            sent, clean = progress, Progress.model_validate(self._bench.credentials.redact(progress.model_dump()))
            shown = await self.present(clean, None)
            tool_call = ToolCall(id=part.id, name=part.name, args=part.args, state="running", presentation=shown)
            event = ToolProgress(run_id=self._run.id, tool_call=tool_call, progress=clean)
            self._bench.records.live.emit(event, self._run.version)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), INTERVAL)
