"""One execution of a tool: commit the fence, run the function, commit what came of it."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from ..control import tracing
from ..domain.calls import Presentation, ToolResult
from ..domain.change import Change, answer_key
from ..domain.interactions import SECRET_CHECKPOINT, RunInteractionDriver, Suspension
from ..domain.messages import Message
from ..domain.runs import OpenCall, RunRecord
from ..domain.values import as_text, clean, jsonable, new_id
from ..tools import ToolContext
from .approvals import UNSANDBOXED
from .confirming import confirm, record_no_result, record_result
from .gate import Gate, Ready
from .progress import Reporter
from .results import Reviewed, review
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
        self._doubt: str | None = None
        """Why an attempt, in this execution or an earlier one, may have had its effect."""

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
                ending = await self._conclude(outcome)
                shown = None
                if isinstance(ending, Reviewed):
                    result = ending.result
                    shown = await reporter.present(None, result)
                    span.content("gen_ai.tool.call.result", lambda: result.content)
                if isinstance(ending, Broke) or (isinstance(ending, Reviewed) and not ending.result.ok):
                    span.fail("tool_error")
            return await self._commit(ending, shown)
        finally:
            bench.tokens.discard(self._token)

    def _fence(self, change: Change) -> bool:
        call = change.run.calls.get(self._call.id)
        if call and call.token == self._token:  # The commit went through, though an outage hid that.
            self._doubt = call.doubt
            return True
        if call != self._call:
            return False
        change.proceed()
        if not change.within_limits(spending=False):
            return False
        assert call
        change.fence(call, self._bench.lease.worker, self._token, self._spec)
        self._run, self._doubt = change.run, call.doubt
        return True

    async def _attempts(self, answers: dict[str, Any], reporter: Reporter) -> ToolResult | Suspension | Broke:
        attempts = IDEMPOTENT_ATTEMPTS if self._spec.idempotent and not self._spec.read_only else 1
        for attempt in range(attempts):
            started = time.monotonic()
            outcome = await self._attempt(self._context(answers, reporter), pause=0.25 * attempt)
            slowest = self._bench.slowest
            slowest[self._spec.name] = max(time.monotonic() - started, 0.9 * slowest.get(self._spec.name, 0))
            if isinstance(outcome, Broke) and not self._spec.read_only:
                self._doubt = outcome.why
            if not isinstance(outcome, Broke) or outcome.stopped:
                break
        return outcome

    async def _conclude(self, outcome: ToolResult | Suspension | Broke) -> Reviewed | Suspension | Broke:
        """Once an attempt may have had its effect, only a success settles the call: its own, or `confirm`'s."""
        bench = self._bench
        if isinstance(outcome, Suspension):
            if bench.credentials.redact(outcome.checkpoint) == outcome.checkpoint:
                return outcome
            outcome = ToolResult(ok=False, content=f"{self._spec.name} cannot suspend: {SECRET_CHECKPOINT}")
        if isinstance(outcome, ToolResult):
            if outcome.ok or self._doubt is None:
                return await review(bench, self._run, self._ready.part, outcome)
            said = as_text(bench.credentials.redact(outcome.content))
            outcome = Broke(f"{self._doubt}, and a later attempt failed ({said:.1000})")
        if self._doubt is None or self._tool.confirm is None or bench.shutdown.overdue:
            return outcome
        looking = asyncio.create_task(confirm(bench, self._run, self._call))
        try:
            await self._step.attend(looking, lambda run: run.finished, lambda: bench.shutdown.overdue)
        finally:
            in_time = not looking.cancel()
        return (in_time and looking.result()) or outcome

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
            self._run, config, self._ready.root, skills, may_leave_sandbox=UNSANDBOXED in self._call.cautions
        )
        return ToolContext(
            **identity(self._run),
            tool_call_id=self._call.id,
            cwd=self._gate.snapshot.config.cwd,
            interaction=RunInteractionDriver(self._call.checkpoint, answers),
            workspace=workspace,
            on_progress=reporter.report,
        )

    async def _commit(
        self, outcome: Reviewed | Suspension | Broke, shown: Presentation | None
    ) -> tuple[RunRecord, Message] | None:
        # A worker that is closing leaves the call to one that can repeat it, or has the time to confirm it.
        hands_over = isinstance(outcome, Broke) and self._bench.shutdown.overdue
        can_repeat = isinstance(outcome, Broke) and outcome.stopped and (self._spec.read_only or self._spec.idempotent)

        def edit(change: Change) -> tuple[RunRecord, Message] | None:
            call = change.run.calls.get(self._call.id)
            if call is None or call.token != self._token:
                return None
            if isinstance(outcome, Reviewed):
                return change.run, record_result(change, call, outcome, shown)
            call.doubt = self._doubt and clean(self._doubt)
            if isinstance(outcome, Suspension):
                change.move_call(call, "suspended")
                call.checkpoint = outcome.checkpoint
                questions = [question.redacted(self._bench.credentials.redact) for question in outcome.requests]
                call.asked |= change.ask(questions, f"{call.id} {call.entries}", tool_call_id=call.id)
            elif hands_over and (can_repeat or self._tool.confirm):
                call.worker, call.token, call.repeatable = None, None, can_repeat
                change.touch()
            else:
                config = self._gate.snapshot.config
                reply = record_no_result(change, call, clean(outcome.why), self._ready.part, config)
                return None if reply is None else (change.run, reply)
            return None

        asks = outcome.requests if isinstance(outcome, Suspension) else []
        done = await self._bench.runs.change(self._run.id, edit, keys=[answer_key(self._run.id, q.id) for q in asks])
        if done is None and hands_over:
            raise Leaving
        return done
