"""A code phase: the host's own function, run as workflow code."""

import asyncio
import traceback
from typing import Any

from temporalio import workflow

from ..domain.boundaries import Failure
from ..domain.interactions import Suspension
from ..domain.position import Strand
from ..domain.records import parse
from ..domain.routing import bad_route
from ..domain.steps import Ask, Decision, Enter, Entered, PhaseEnd, PhaseOutput, Waiting
from ..domain.values import checked_json, clean
from . import display, externs
from .context import PhaseContext
from .guard import no_io
from .visit import PhaseFailed, Visit

STALLED = "A code phase ran for two seconds without awaiting. Put slow work in a tool, and use ctx.call_tool()."


async def run_code(visit: Visit, entered: Entered | None) -> None:
    """Return with the strand's `end` set, or without it while the function is suspended."""
    strand, stage = visit.strand, visit.stage
    while strand.end is None:
        if entered is None and stage.should_pause():
            return
        if strand.waiting:
            answers = await stage.desk.wait(strand.branch, strand.waiting, read=True, pause=stage.should_pause)
            if answers is None:
                return
            strand.answers, strand.waiting, stage.position.idle_visits = strand.answers | answers, None, 0
        entered = entered or await enter(visit, resumes=True)
        try:
            strand.end = _ending(visit, await _call(visit, entered))
        except Suspension as suspension:
            checkpoint = suspension.checkpoint
            has_secret = externs.worker().redact(checkpoint) != checkpoint
            request = Ask(**visit.where, requests=suspension.requests, suspends=True, has_secret_checkpoint=has_secret)
            waiting = await visit.step(request, "suspend")
            assert isinstance(waiting, Waiting)
            strand.checkpoint = checkpoint
            strand.waiting, strand.turn, entered = waiting if waiting.ids else None, strand.turn + 1, None


async def enter(visit: Visit, **fields: Any) -> Entered:
    strand = visit.strand
    if visit.stage.plan.has_code(strand.phase):
        externs.worker().expect_code()
    left: dict[str, Any] = {} if fields.get("resumes") else {"after": strand.after}
    request = Enter(**visit.where, payload=strand.payload, brief=strand.brief, joined=strand.joined, **left, **fields)
    entered = await visit.step(request, display.label("enter", strand.phase))
    assert isinstance(entered, Entered)
    return entered


async def summarise(outer: Visit, budget: int | None) -> str:
    """Run the code phase that replaces `compact`. Its input is the transcript, and its message the summary."""
    strand = Strand(phase="compact", branch=outer.strand.branch, turn=outer.strand.turn)
    visit = Visit(outer.stage, strand, summarise)
    visit.where["isolated"] = outer.where["isolated"]
    try:
        return _ending(visit, await _call(visit, await enter(visit, budget=budget))).message or ""
    except Suspension:
        raise _failed("compact", "it cannot suspend") from None


async def _call(visit: Visit, entered: Entered) -> Any:
    assert entered.ref and entered.code
    stage, name = visit.stage, visit.strand.phase
    function = externs.worker().find_code(entered.ref)
    if isinstance(function, str):
        await stage.stepper.block(function)
    stage.in_code.append(name)
    try:
        try:
            with no_io():
                outcome = await function(PhaseContext(visit, entered.code))
        except (PhaseFailed, Suspension) as error:
            outcome = error
        except (Exception, SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            workflow.logger.warning("Phase %r raised.\n%s", name, externs.worker().redact(traceback.format_exc()))
            outcome = _failed(name, _describe(error))
        except BaseException as error:
            if type(error).__name__ == "_InterruptDeadlockError":  # The SDK has given up on this workflow task.
                await stage.stepper.block(STALLED)
            raise
        # A call that the function started and left must get its result before anything else is said.
        flights = stage.stepper.in_flight.values()
        await workflow.wait_condition(lambda: all(flight.branch != visit.strand.branch for flight in flights))
    finally:
        stage.in_code.remove(name)
        stage.ran_code = True
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _ending(visit: Visit, returned: Any) -> PhaseEnd:
    name = visit.strand.phase
    try:
        given = {"message": returned} if returned is None or isinstance(returned, str) else returned
        output = parse(PhaseOutput, checked_json(given, "The PhaseOutput"), "PhaseOutput")
    except ValueError as error:
        raise _failed(name, str(error)) from None
    routes = output.route if isinstance(output.route, list) else [output.route] if output.route else []
    decisions = [Decision(phase=route) if isinstance(route, str) else route for route in routes]
    if problem := bad_route(decisions, visit.stage.plan.phases):
        raise _failed(name, problem)
    return PhaseEnd(phase=name, message=output.message, payload=output.payload, decisions=decisions)


def _describe(error: BaseException) -> str:
    cause = f" ({error.__cause__})" if error.__cause__ else ""
    return clean(f"{type(error).__name__}: {error}{cause}"[:2000])


def _failed(phase: str, why: str) -> PhaseFailed:
    return PhaseFailed(Failure(code="execution_failed", message=f"Phase {phase!r} failed: {why}"))
