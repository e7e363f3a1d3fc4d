"""A tool call, from `pending` to its one result. The store fences it: see docs/guarantees.md."""

import asyncio
import contextlib
import functools
from typing import Any

from ..domain.arguments import read_arguments
from ..domain.calls import ToolError
from ..domain.change import Change, Halt, answer_key, resolution_key
from ..domain.messages import Message, ToolCallPart
from ..domain.runs import OpenCall, RunRecord
from ..domain.steps import CallTool, Reschedule, Result, Settled
from ..domain.values import clean
from ..store.leases import Vigil
from ..store.messages import result_of
from . import delegation
from .approvals import awaited, open_approvals
from .confirming import confirm, record_no_result, record_result
from .execution import Execution
from .gate import Gate, Ready, SubAgentStopping
from .step import Leaving, Step

LOOK_AGAIN_SECONDS = 0.4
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
        if settled and call is None:
            return _settled(request, run, await _reply(step, request, settled))
        if call is None:
            declare = functools.partial(_declare, step, request, await _arguments(step, run, request))
            run = await bench.runs.change(step.run_id, declare, keys=[request.call_id])
            if (call := run.calls.get(request.call_id)) is None:
                continue
        if result := await _advance(step, request, run, call):
            return result


async def _reply(step: Step, request: CallTool, ending: dict[str, Any]) -> Message:
    """The message with the call's result. For a call that waited to be resolved, its resolution names that."""
    if "reply" not in ending:
        key = resolution_key(request.call_id)
        ending = (await step.bench.runs.entries([key])).get(key, {})
    if "reply" not in ending:  # Its Run ended first.
        raise Halt
    return await step.bench.records.messages.get(ending["reply"])


def _settled(request: CallTool, run: RunRecord, reply: Message) -> Result:
    if run.ending:
        raise Halt
    return Settled(result=result_of(reply) if reply.branch == request.call_id else None)


async def _arguments(step: Step, run: RunRecord, request: CallTool) -> dict[str, Any]:
    """A code phase's arguments are read by the tool's schema, as a model's are."""
    if request.delegation or not request.name or run.finished:
        return request.args
    view = (await step.bench.snapshot(run.pins)).view(request.phase, routes=not request.branch)
    found = view.tools.get(request.name)
    return read_arguments(found.resource.parameters, request.args) if found else request.args


def _declare(step: Step, request: CallTool, args: dict[str, Any], change: Change) -> RunRecord:
    """A code phase's call lives in a branch of its own, which no model reads."""
    run = change.run
    if request.call_id not in change.known and request.call_id not in run.calls:
        change.proceed()
        assert request.name, f"{request.call_id} is not a call of this Run"
        step.check_not_behind(run, request)
        run.execution, run.code_calls = step.execution, max(run.code_calls, request.code_calls) + 1
        part = ToolCallPart(id=request.call_id, name=request.name, args=args)
        (call,) = change.declare(change.say("assistant", [part], branch=part.id, quiet=True))
        call.unheard = request.unheard
    return run


async def _advance(step: Step, request: CallTool, run: RunRecord, call: OpenCall) -> Result | None:
    bench, taking_over = step.bench, call.state == "running" and not call.child
    if taking_over and not await orphaned(step, call):
        return None
    if run.ending:  # The Run's last step closes the call.
        raise Halt
    if taking_over and not (call.repeatable and call.takeovers < MAX_TAKEOVERS):
        await _give_up(step, run, call, _why_lost(call))
        return None
    if waiting := awaited(run, call):
        return waiting

    gate = Gate(bench, run, await bench.snapshot(run.pins), request)
    try:
        ready = gate.prepare(await bench.records.messages.call(call))
        if call.state != "running":
            await _check_approval(step, call)
            if call.approval and step.is_local and not request.stays_local:
                return Reschedule()
            if not await _is_allowed(step, gate, call, ready):
                return None
    except ToolError as refusal:
        await _refuse(step, run, call, bench.credentials.redact(clean(str(refusal))))
        return None
    if ready.delegation:
        return await delegation.advance(step, run, call, gate, ready)
    if taking_over and not (ready.spec.read_only or ready.spec.idempotent):  # Its code has changed.
        await _give_up(step, run, call, _why_lost(call))
        return None
    if bench.shutdown.begun:
        raise Leaving
    done = await Execution(step, run, call, gate, ready).run()
    return done and _settled(request, *done)


async def _check_approval(step: Step, call: OpenCall) -> None:
    """Raises `ToolError` if a person was asked, and did not allow the call."""
    if call.approval:
        key = answer_key(step.run_id, call.approval)
        answer = (await step.bench.runs.entries([key]))[key]
        if answer["cancelled"] or answer["input"] is not True:
            reason = "nobody answered in time" if answer["reason"] == "expired" else answer["reason"]
            raise ToolError(f"Denied{f': {reason}' if reason else ' by a person'}. The call did not run.")


async def _is_allowed(step: Step, gate: Gate, call: OpenCall, ready: Ready) -> bool:
    """If not yet, a person has now been asked, or the call is to be looked at again."""
    await gate.refuse_redaction_mark(ready)
    try:
        approval = await gate.approval_for(call, ready)
    except SubAgentStopping:
        await _pause(step)
        return False
    if approval is None:
        return True
    approvals, timeout = [approval, *await gate.approvals_beside(call)], gate.snapshot.config.approval_timeout
    await step.bench.runs.change(step.run_id, lambda change: open_approvals(change, approvals, timeout))
    return False


async def _refuse(step: Step, run: RunRecord, seen: OpenCall, reason: str) -> None:
    def edit(change: Change, call: OpenCall) -> None:
        change.proceed()
        change.refuse(call, reason)

    if seen.may_have_acted:
        await _give_up(step, run, seen, f"{_why_lost(seen)}, and it could not go on ({reason})")
    else:
        await step.bench.runs.change_call(step.run_id, seen, edit)


def _why_lost(call: OpenCall) -> str:
    return call.doubt or (
        "it had suspended after doing some work" if call.state == "suspended" else "its worker was lost"
    )


async def _give_up(step: Step, run: RunRecord, seen: OpenCall, why: str) -> None:
    """Close a call that was begun, and is not to be executed again."""
    bench = step.bench
    found = await confirm(bench, run, seen) if seen.may_have_acted else None
    part, config = await bench.records.messages.call(seen), (await bench.snapshot(run.pins)).config

    def edit(change: Change, call: OpenCall) -> None:
        if found:
            record_result(change, call, found)
        else:
            record_no_result(change, call, why, part, config)

    await bench.runs.change_call(step.run_id, seen, edit)


async def _pause(step: Step) -> None:
    if step.bench.shutdown.begun:
        raise Leaving
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(step.watch.wait(), LOOK_AGAIN_SECONDS)


async def orphaned(step: Step, call: OpenCall) -> bool:
    """Wait while the call's worker is alive. True if it is lost, and false if the call has moved on."""
    bench = step.bench
    if call.worker is None:  # A worker that closed gave it up.
        return True
    vigil = Vigil(bench.records.db, call.worker)
    while call.token in bench.tokens if call.worker == bench.lease.worker else not await vigil.lapsed():
        await _pause(step)
        current = (await bench.runs.get(step.run_id)).calls.get(call.id)
        if current is None or current.token != call.token:
            return False
    return True
