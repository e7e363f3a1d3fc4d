"""One execution of a tool: commit the fence, run the function, commit what came of it."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from ..control import tracing
from ..domain.calls import Presentation, ToolResult
from ..domain.change import Change, answer_key
from ..domain.interactions import RunInteractionDriver, Suspension
from ..domain.messages import Message
from ..domain.runs import OpenCall, RunRecord
from ..domain.values import MAX_MESSAGE_BYTES, as_text, clean, jsonable, new_id
from ..tools import ToolContext
from .gate import Gate, Ready
from .progress import Reporter
from .step import Leaving, Step
from .workbench import identity

IDEMPOTENT_ATTEMPTS = 3
MAX_ENTRIES = 1000
CLEAN_UP_SECONDS = 2.0


@dataclass(frozen=True)
class Broke:
    """The function gave no result."""

    why: str
    stopped: bool = False
    """By a cancel or a close, and not by a fault of its own."""


class Execution:
    def __init__(self, step: Step, run: RunRecord, call: OpenCall, gate: Gate, ready: Ready) -> None:
        assert ready.tool
        self._step, self._bench, self._run, self._call = step, step.bench, run, call
        self._gate, self._ready, self._tool, self._spec = gate, ready, ready.tool, ready.spec
        self._token = new_id("fence")

    async def run(self) -> tuple[RunRecord, Message] | None:
        """The Run and the call's result, or `None` if the call has none from this execution."""
        bench = self._bench
        stored = await bench.runs.entries([answer_key(self._run.id, id) for id in self._call.asked.values()])
        answers = {own: stored[answer_key(self._run.id, id)]["input"] for own, id in self._call.asked.items()}
        bench.tokens.add(self._token)
        try:
            if not await bench.runs.change(self._run.id, self._fence):
                return None
            with tracing.step_span(self._run, "execute_tool", self._spec.name) as span:
                span.set({"gen_ai.tool.name": self._spec.name, "gen_ai.tool.call.id": self._call.id})
                span.content("gen_ai.tool.call.arguments", lambda: self._ready.part.args)
                reporter = Reporter(bench, self._run, self._ready)
                outcome = await self._attempts(answers, reporter)
                await reporter.close()
                shown = None
                if isinstance(outcome, ToolResult):
                    result = outcome = await self._reviewed(outcome)
                    shown = await reporter.present(None, result)
                    span.content("gen_ai.tool.call.result", lambda: result.content)
                if isinstance(outcome, Broke) or (isinstance(outcome, ToolResult) and not outcome.ok):
                    span.fail("tool_error")
            return await self._commit(outcome, shown)
        finally:
            bench.tokens.discard(self._token)

    def _fence(self, change: Change) -> bool:
        call = change.run.calls.get(self._call.id)
        if call and call.token == self._token:  # The commit went through, though an outage hid that.
            return True
        if call != self._call:
            return False
        change.proceed()
        if not change.within_limits(spending=False):
            return False
        assert call
        change.fence(call, self._bench.lease.worker, self._token, self._spec)
        self._run = change.run
        return True

    async def _attempts(self, answers: dict[str, Any], reporter: Reporter) -> ToolResult | Suspension | Broke:
        attempts = IDEMPOTENT_ATTEMPTS if self._spec.idempotent and not self._spec.read_only else 1
        for attempt in range(attempts):
            started = time.monotonic()
            outcome = await self._attempt(self._context(answers, reporter), pause=0.25 * attempt)
            slowest = self._bench.slowest
            slowest[self._spec.name] = max(time.monotonic() - started, 0.9 * slowest.get(self._spec.name, 0))
            if not isinstance(outcome, Broke) or outcome.stopped:
                break
        return outcome

    async def _attempt(self, ctx: ToolContext, pause: float) -> ToolResult | Suspension | Broke:
        shutdown, loop = self._bench.shutdown, asyncio.get_running_loop()
        task, deadline = asyncio.create_task(self._invoke(ctx, pause)), loop.time() + pause + self._spec.timeout
        timer = loop.call_at(deadline + 0.001, self._step.watch.woken.set)
        try:
            await self._step.attend(
                task, lambda run: run.cancelled or run.finished, lambda: shutdown.overdue or loop.time() >= deadline
            )
        finally:
            timer.cancel()
            in_time = not task.cancel()
        if in_time:
            return task.result()
        await asyncio.wait([task], timeout=CLEAN_UP_SECONDS if self._tool.cancellable else 0.1)
        if self._tool.cancellable and task.done() and not task.cancelled() and isinstance(task.result(), ToolResult):
            return task.result()
        if loop.time() >= deadline:
            return Broke(f"it timed out after {self._spec.timeout:g} s")
        return Broke("its worker was closed" if shutdown.overdue else "the Run was cancelled", stopped=True)

    async def _invoke(self, ctx: ToolContext, pause: float) -> ToolResult | Suspension | Broke:
        try:
            if pause:
                await asyncio.sleep(pause)
            prepared = self._tool.prepare(self._ready.part.args) if pause else self._ready.prepared
            return await self._tool.invoke(prepared, ctx)
        except Suspension as suspension:
            return suspension if self._call.entries < MAX_ENTRIES else Broke(f"it suspended {MAX_ENTRIES} times")
        except BaseException as error:  # Even SystemExit must not take the worker down.
            text = self._bench.credentials.redact(jsonable(error.args[0] if len(error.args) == 1 else error))
            return Broke(f"it raised {type(error).__name__}: {as_text(text)[:2000]}")

    def _context(self, answers: dict[str, Any], reporter: Reporter) -> ToolContext:
        config, skills = self._gate.snapshot.config, self._gate.view.skills
        workspace = self._bench.workspaces.for_call(
            self._run, config, self._ready.root, skills, may_leave_sandbox=False
        )
        return ToolContext(
            **identity(self._run),
            tool_call_id=self._call.id,
            cwd=self._gate.snapshot.config.cwd,
            interaction=RunInteractionDriver(self._call.checkpoint, answers),
            workspace=workspace,
            on_progress=reporter.report,
        )

    async def _reviewed(self, result: ToolResult) -> ToolResult:
        """The result as it is stored: without credentials, as hooks want it, and within the size limit."""
        bench = self._bench
        if bench.extensions.hooks["after_tool_call"]:
            seen = result.model_copy(update={"content": bench.credentials.redact(result.content)})
            result = await bench.extensions.review(self._gate.event(self._ready.part, result=seen))
        content, images = bench.credentials.redact(result.content), result.images
        data = as_text(content).encode()
        if len(data) + sum(len(image.data) for image in images) > MAX_MESSAGE_BYTES:
            note = f"[The call ran, but its result was over {MAX_MESSAGE_BYTES:,} bytes. Only its start was kept.]\n"
            content, images = note + data[: MAX_MESSAGE_BYTES - 1000].decode(errors="ignore"), []
        return ToolResult(ok=result.ok, content=content, images=images)

    async def _commit(
        self, outcome: ToolResult | Suspension | Broke, shown: Presentation | None
    ) -> tuple[RunRecord, Message] | None:
        hands_over = isinstance(outcome, Broke) and outcome.stopped and self._bench.shutdown.overdue

        def edit(change: Change) -> tuple[RunRecord, Message] | None:
            call = change.run.calls.get(self._call.id)
            if call is None or call.token != self._token:
                return None
            if isinstance(outcome, ToolResult):
                return change.run, change.settle(call, outcome, shown=shown)
            if isinstance(outcome, Suspension):
                change.move_call(call, "suspended")
                call.checkpoint = outcome.checkpoint
                call.asked |= change.ask(outcome.requests, f"{call.id} {call.entries}", tool_call_id=call.id)
            elif hands_over and call.repeatable:
                call.worker = call.token = None
                change.touch()
            else:
                return change.run, change.abandon(call, clean(outcome.why))
            return None

        asks = outcome.requests if isinstance(outcome, Suspension) else []
        done = await self._bench.runs.change(self._run.id, edit, keys=[answer_key(self._run.id, q.id) for q in asks])
        if done is None and hands_over:
            raise Leaving
        return done
