"""The workflow of one Run: begin, go from phase to phase, finish."""

import asyncio
import contextlib
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from ..domain import steps
from ..domain.boundaries import Failure, RunState
from ..domain.position import Position, Strand
from ..domain.routing import advance
from ..domain.steps import Began, Begin, Ended, Finish, Leave, PhaseEnd, Replied
from ..domain.values import clean
from ..domain.views import RunStatus
from . import code, display, externs, payloads
from .desk import Desk
from .markdown import run_markdown
from .stepping import Stepper
from .visit import PhaseFailed, Stage, Visit

# Temporal terminates a workflow at 51,200 events or 50 MB, and a history that long is slow to replay.
GIVE_UP_AT_EVENTS = 25_000
GIVE_UP_AT_BYTES = 30 << 20
WIND_DOWN_SECONDS = 3


# Not sandboxed: this code is deterministic by construction, and `guard` watches code phases.
@workflow.defn(name=steps.WORKFLOW, sandboxed=False)
class RunWorkflow:
    @workflow.init
    def __init__(self, raw: RawValue) -> None:
        self._position = payloads.unpack(Position, raw)
        self._stepper = Stepper(self._position)
        self._desk = Desk(self._stepper, self._show)
        self._final: RunState | None = None

    @workflow.run
    async def run(self, raw: RawValue) -> dict[str, str]:
        stepper = self._stepper
        if payloads.is_forged(raw, payloads.start_of(stepper.run_id)) and not externs.worker().accepts_unsigned:
            raise ApplicationError("Only the store's own processes may start a Run.", type="Forged", non_retryable=True)
        phases, desk = asyncio.create_task(self._go_through_phases()), asyncio.create_task(self._desk.serve())
        try:
            await workflow.wait_condition(
                lambda: phases.done() or desk.done() or stepper.halted or bool(stepper.blocked) or _nears_limit()
            )
            if stepper.blocked:
                raise stepper.blocked
            outcome = await self._outcome(phases if phases.done() else desk)
        except asyncio.CancelledError:
            outcome = Finish(cancel=True)
        desk.cancel()
        asked_by_temporal = isinstance(outcome, Finish) and outcome.cancel
        if isinstance(outcome, Finish):
            await self._wind_down(phases, patiently=not asked_by_temporal)
            while not isinstance(outcome, Ended):
                result = await stepper.take_anyway(outcome, "run", "finish")
                outcome = result if isinstance(result, Ended) else Finish()
        self._final = outcome.state
        self._show()
        if failure := outcome.failure:
            raise ApplicationError(f"{failure.code}: {failure.message}", type=failure.code, non_retryable=True)
        if asked_by_temporal and outcome.state == "cancelled":  # Temporal allows this status only if it asked.
            raise asyncio.CancelledError
        return {"state": outcome.state}

    @workflow.signal(name=steps.ANSWER_SIGNAL)
    def respond_interaction(
        self, answer: Any = None, input: Any = None, cancel: Any = False, reason: Any = None, code: Any = None
    ) -> None:
        """Answer a question: {"interaction_id": "…", "input": …}, or "cancel": true with a "reason"."""
        given = {"interaction_id": answer, "input": input, "cancel": cancel, "reason": reason, "code": code}
        self._desk.hear(answer if isinstance(answer, dict) else given)

    @workflow.signal(name=steps.WAKE_SIGNAL)
    def wake(self) -> None:
        self._desk.wake()

    @workflow.query
    def status(self) -> dict[str, Any]:
        step = ", ".join(flight.summary for flight in self._stepper.in_flight.values()) or None
        open_ids = [] if self._final else self._desk.open_ids
        return RunStatus(state=self._state(), phase=self._phase(), step=step, interaction_ids=open_ids).model_dump()

    @workflow.query
    def recent_steps(self) -> list[dict[str, str]]:
        return list(self._stepper.recent)

    async def _go_through_phases(self) -> Ended | None:
        """`None` means that it stopped at a safe point, to continue as new."""
        position, stepper = self._position, self._stepper
        if position.plan is None:
            began = await stepper.take(Begin(), "run", "begin")
            assert isinstance(began, Began)
            position.plan, position.strands = began.plan, [Strand(phase=began.plan.entry, entered=began.entered)]
        plan, self._desk.parent = position.plan, position.plan.parent
        stage = Stage(position, plan, stepper, self._desk)
        while True:
            self._show()
            visits = [Visit(stage, strand, code.summarise) for strand in position.strands if strand.end is None]
            self._desk.active = {visit.strand.branch for visit in visits}
            if position.dispatcher is not None:
                await asyncio.gather(*map(self._branch, visits))
            elif ended := await self._visit(visits[0]):
                return ended
            if any(strand.end is None for strand in position.strands):
                return None
            strand = position.strands[0]
            if last := strand.end if strand.closing else advance(position, plan):
                position.payload = position.payload if strand.closing else last.payload
                request = Finish(after=None if strand.closing else last, payload=position.payload)
                result = await stepper.take(request, str(position.visit), "finish")
                if not isinstance(result, Replied):
                    assert isinstance(result, Ended)
                    return result
                position.visit += 1
                position.strands = [Strand(phase=strand.phase, entered=True, closing=True)]
            elif position.idle_visits > plan.max_steps:
                message = f"{plan.max_steps} phases ran in a row without a model call or an answer (limits.max_steps)."
                raise PhaseFailed(Failure(code="limit_exceeded", message=message))
            elif position.dispatcher is not None and strand.end:
                await stepper.take(Leave(after=strand.end), str(position.visit), display.label("leave", strand.phase))

    async def _branch(self, visit: Visit) -> None:
        """A branch that paused goes on after all if a sibling enters a code phase, which cannot be carried over."""
        desk, stage, branch = self._desk, visit.stage, visit.strand.branch
        while True:
            await self._visit(visit)
            if visit.strand.end:
                return desk.active.discard(branch)
            desk.paused.add(branch)
            await workflow.wait_condition(lambda: desk.active <= desk.paused or not stage.should_pause())
            if stage.should_pause():
                return None
            desk.paused.discard(branch)

    async def _visit(self, visit: Visit) -> Ended | None:
        strand, phase = visit.strand, visit.stage.plan.phases.get(visit.strand.phase)
        try:
            entered = None
            if not strand.entered:
                if visit.stage.should_pause():
                    return None
                if strand.phase != "compact" or strand.after or strand.joined:
                    entered = await code.enter(visit)
                strand.entered, strand.after = True, None
            if strand.closing or (phase and not phase.code and strand.phase != "compact"):
                return await run_markdown(visit)
            if phase and strand.phase != "compact":
                await code.run_code(visit, entered)
            else:  # The built-in `stop` after a join, or `compact` on demand.
                await (visit.compact() if phase else asyncio.sleep(0))
                strand.end = PhaseEnd(phase=strand.phase)
        except PhaseFailed as error:
            if not strand.branch:
                raise
            strand.end = PhaseEnd(phase=strand.phase, error=error.failure.message)
        return None

    async def _outcome(self, task: asyncio.Task[Any]) -> Ended | Finish:
        if not task.done():
            message = (
                f"Phase {self._phase()!r} made so many requests that it neared Temporal's history limit. "
                "Have it call ctx.interaction.suspend(checkpoint=…) now and then, which lets the history start afresh."
            )
            return Finish() if self._stepper.halted else Finish(failure=Failure(code="limit_exceeded", message=message))
        try:
            ended: Ended | None = task.result()
        except PhaseFailed as error:
            return Finish(failure=error.failure)
        except Exception as error:  # A workflow task that retried for ever would hang the Run and its queue.
            return Finish(failure=Failure(code="execution_failed", message=clean(f"The workflow failed: {error!r}")))
        if ended:
            return ended
        await workflow.wait_condition(lambda: self._desk.quiet or self._stepper.halted)
        if not self._stepper.halted:
            self._position.redact_errors(externs.worker().redact)
            workflow.continue_as_new(payloads.pack_position(self._position, self._stepper.run_id))
        return Finish()

    async def _wind_down(self, phases: asyncio.Task[Any], *, patiently: bool) -> None:
        """Give steps in flight a moment to record what they did, and a cancelled code phase one to clean up."""
        self._stepper.halted = True
        phases.cancel()

        def is_still() -> bool:
            return phases.done() and not (patiently and self._stepper.in_flight)

        await asyncio.sleep(0)
        if not is_still():
            with contextlib.suppress(TimeoutError):
                await workflow.wait_condition(is_still, timeout=WIND_DOWN_SECONDS, timeout_summary="wind down")

    def _state(self) -> RunState:
        running: RunState = "input_required" if self._desk.parked else "running"
        return self._final or (running if self._position.plan else "queued")

    def _phase(self) -> str | None:
        position = self._position
        return position.dispatcher or (position.strands[0].phase if position.strands else None)

    def _show(self) -> None:
        if self._position.plan or self._final:
            questions = {} if self._final else self._desk.questions
            display.show(
                self._position.labels, self._state(), self._phase() or "default", questions, self._desk.refused
            )


def _nears_limit() -> bool:
    info = workflow.info()
    return info.get_current_history_length() > GIVE_UP_AT_EVENTS or info.get_current_history_size() > GIVE_UP_AT_BYTES
