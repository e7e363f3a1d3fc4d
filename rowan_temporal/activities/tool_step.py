"""A tool call, from `pending` to its one result. The store fences it: see docs/guarantees.md."""

import asyncio
import contextlib
import functools
from collections.abc import Callable

from ..domain.calls import ToolError
from ..domain.change import Change, Halt, answer_key
from ..domain.hooks import Ask, Deny
from ..domain.messages import Message, ToolCallPart
from ..domain.runs import OpenCall, RunRecord
from ..domain.steps import CallTool, Reschedule, Result, Settled
from ..domain.values import clean
from ..store.leases import Vigil
from ..store.messages import result_of
from . import delegation
from .execution import Execution
from .gate import Gate, awaited, open_approvals
from .step import Leaving, Step

MAX_TAKEOVERS = 5
"""A tool that keeps killing its workers is not given another."""


async def call_tool(step: Step, request: CallTool) -> Result:
    """Each pass does one thing to the call, and then looks at it afresh."""
    bench = step.bench
    run = await bench.runs.recall(step.run_id)
    call, settled = run.calls.get(request.call_id), None
    untouched = call and call.state == "pending" and not call.approval and not run.ending
    while True:
        if not untouched:  # For an untouched call, a copy that is out of date is caught by the first write.
            run, settled = await bench.runs.get_with(step.run_id, request.call_id)
            call = run.calls.get(request.call_id)
        untouched = False
        if settled:
            reply = await bench.records.messages.get(settled["reply"])
            return _settled(request, run, reply)
        if call is None:
            run = await bench.runs.change(step.run_id, lambda change: _declare(change, request), keys=[request.call_id])
            if (call := run.calls.get(request.call_id)) is None:
                continue
        if result := await _advance(step, request, run, call):
            return result


def _settled(request: CallTool, run: RunRecord, reply: Message) -> Result:
    if run.ending:
        raise Halt
    return Settled(result=result_of(reply) if reply.branch == request.call_id else None)


def _declare(change: Change, request: CallTool) -> RunRecord:
    """A code phase's call lives in a branch of its own, which no model reads."""
    if request.call_id not in change.known and request.call_id not in change.run.calls:
        change.proceed()
        assert request.name, f"{request.call_id} is not a call of this Run"
        part = ToolCallPart(id=request.call_id, name=request.name, args=request.args)
        change.declare(change.say("assistant", [part], branch=part.id, quiet=True))
    return change.run


async def _advance(step: Step, request: CallTool, run: RunRecord, call: OpenCall) -> Result | None:
    bench, taking_over = step.bench, call.state == "running" and not call.child
    if taking_over and not await orphaned(step, call):
        return None
    unrepeatable = taking_over and not (call.repeatable and call.takeovers < MAX_TAKEOVERS)
    if unrepeatable or (run.ending and call.state == "running"):
        await _edit(step, call, _lose)
        return None
    if run.ending:
        raise Halt
    if waiting := awaited(run, call):
        return waiting

    gate = Gate(bench, run, await bench.snapshot(run.pins), request)
    parts = (await bench.records.messages.get(call.message_id)).tool_calls
    part = next(part for part in parts if part.id == call.id)
    try:
        ready = gate.prepare(part)
        if call.state == "pending" and (held := await _clear(step, request, gate, call, part, parts)) is not True:
            return held or None
    except ToolError as refusal:
        reason = bench.credentials.redact(clean(str(refusal)))
        await _edit(step, call, functools.partial(_refuse, reason))
        return None
    if ready.delegation:
        return await delegation.advance(step, run, call, gate, ready)
    if call.state == "running" and not (ready.spec.read_only or ready.spec.idempotent):  # Its code has changed.
        await _edit(step, call, _lose)
        return None
    if bench.shutdown.begun:
        raise Leaving
    done = await Execution(step, run, call, gate, ready).run()
    return done and _settled(request, *done)


async def _clear(
    step: Step, request: CallTool, gate: Gate, call: OpenCall, part: ToolCallPart, parts: list[ToolCallPart]
) -> Result | bool:
    """True once hooks and people allow the call. Hooks are heard again after an approval, which may be months old."""
    if call.approval:
        key = answer_key(step.run_id, call.approval)
        answer = (await step.bench.runs.entries([key]))[key]
        if answer["cancelled"] or answer["input"] is not True:
            reason = "nobody answered in time" if answer["reason"] == "expired" else answer["reason"]
            raise ToolError(f"Denied{f': {reason}' if reason else ' by a person'}. The call did not run.")
        if step.is_local and not request.stays_local:
            return Reschedule()
    verdict = await gate.judge(part)
    if isinstance(verdict, Deny):
        raise ToolError(f"Denied: {verdict.reason or 'by policy'}. The call did not run.")
    if isinstance(verdict, Ask) and not call.approval:
        questions, timeout = await gate.questions(part, verdict, parts), gate.snapshot.config.approval_timeout
        await step.bench.runs.change(step.run_id, lambda change: open_approvals(change, questions, timeout))
        return False
    return True


async def orphaned(step: Step, call: OpenCall) -> bool:
    """Wait while the call's worker is alive. True if it is lost, and false if the call has moved on."""
    bench = step.bench
    if call.worker is None:  # A worker that closed gave it up.
        return True
    vigil = Vigil(bench.records.db, call.worker)
    while call.token in bench.tokens if call.worker == bench.lease.worker else not await vigil.lapsed():
        if bench.shutdown.begun:
            raise Leaving
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(step.watch.wait(), 0.4)
        current = (await bench.runs.get(step.run_id)).calls.get(call.id)
        if current is None or current.token != call.token:
            return False
    return True


def _refuse(reason: str, change: Change, call: OpenCall) -> None:
    change.proceed()
    change.abandon(call, reason) if call.state == "running" else change.refuse(call, reason)


def _lose(change: Change, call: OpenCall) -> None:
    change.abandon(call, "its worker was lost")


async def _edit(step: Step, seen: OpenCall, edit: Callable[[Change, OpenCall], object]) -> None:
    """Edit the call, provided that it is still as this step saw it."""
    await step.bench.runs.change(
        step.run_id, lambda change: change.run.calls.get(seen.id) == seen and edit(change, change.run.calls[seen.id])
    )
