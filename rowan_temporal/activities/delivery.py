"""The Temporal activities. A delivery only attaches to its step, which runs in a task of its own.

So a delivery that times out, or is cancelled because Temporal was away, stops nothing, and a second delivery to
this worker joins the first.
"""

import asyncio
import contextvars
import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ..domain import steps
from ..domain.boundaries import failed
from ..domain.change import Change, Halt
from ..domain.errors import RunNotFound, RuntimeClosed
from ..resources.snapshot import Unresolvable
from ..store.database import outlast_outages
from ..workflows import payloads
from . import beginning, compaction, ending, model_step, phases, questions, tool_step
from .step import Departure, Leaving, Step
from .workbench import Lacking, Workbench

log = logging.getLogger("rowan_temporal")

HEARTBEAT_EVERY = 2.5
"""Each is a write in Temporal, and over a real model call they cost it more than the activity itself."""
HAND_OVER_AFTER = 2.0
"""A local activity holds up its workflow's signals and queries, so a slow one is made regular."""

DEPARTED = (
    "The workflow was reset, and a code phase now makes other tool calls than those that are recorded, so nothing new "
    "may run. Reset it to a point after those calls, or cancel the Run."
)
_BENIGN = ApplicationErrorCategory.BENIGN

Handler = Callable[[Step, Any], Awaitable[steps.Result]]

HANDLERS: dict[type[steps.Request], Handler] = {
    steps.Begin: beginning.begin,
    steps.Enter: phases.enter,
    steps.Leave: phases.leave,
    steps.CallModel: model_step.call_model,
    steps.Compact: compaction.compact,
    steps.CallTool: tool_step.call_tool,
    steps.Ask: questions.ask,
    steps.Sync: questions.sync,
    steps.Finish: ending.finish,
}


def activities(bench: Workbench) -> list[Callable[..., Any]]:
    def define(kind: type[steps.Request], handler: Handler) -> Callable[..., Any]:
        @activity.defn(name=kind.activity)
        async def deliver(raw: RawValue) -> RawValue:
            info = activity.info()
            run_id, signer = info.workflow_id or "", bench.services.signer
            is_exempt = signer is not None and signer.has_unsigned_steps(run_id)
            if payloads.is_forged(raw, payloads.request_for(run_id, kind.activity, info.activity_id)) and not is_exempt:
                raise forged()
            result = await _attach(bench, handler, payloads.unpack(kind, raw), info)
            receipt = steps.Receipt(step=info.activity_id, result=result)
            return payloads.pack(receipt, run_id, payloads.receipt_for(run_id))

        return deliver

    return [define(kind, handler) for kind, handler in HANDLERS.items()]


def forged() -> ApplicationError:
    log.warning("Refused a request that came through the embedded server without the store's signature.")
    return ApplicationError("The request was not signed with the store's key.", type="Forged", non_retryable=True)


def _step_context(bench: Workbench) -> contextvars.Context:
    """What the SDK and interceptors set for this activity, and nothing of the caller that started the worker."""
    context = contextvars.Context()
    for variable, value in contextvars.copy_context().items():
        if variable not in bench.inherited or bench.inherited[variable] is not value:
            context.run(variable.set, value)
    return context


async def _attach(bench: Workbench, handler: Handler, request: steps.Request, info: activity.Info) -> steps.Result:
    running, key = bench.shutdown.steps, f"{info.workflow_id}/{info.activity_id}"
    try:
        task = running.get(key)
        if task is None:
            if bench.shutdown.begun:
                raise Leaving
            work = _execute(bench, handler, request, info)
            task = running[key] = asyncio.create_task(work, context=_step_context(bench))
            task.add_done_callback(lambda done: running.pop(key) and not done.cancelled() and done.exception())
        patient = not info.is_local or request.stays_local
        while not (await asyncio.wait([task], timeout=HEARTBEAT_EVERY if patient else HAND_OVER_AFTER))[0]:
            if not patient:
                return steps.Reschedule()
            if not info.is_local:
                activity.heartbeat()
        if task.cancelled():
            raise Leaving
        result: steps.Result = task.result()
        if isinstance(result, steps.Reschedule) and not info.is_local:  # It had joined a local delivery's step.
            raise Leaving
        return result
    except asyncio.CancelledError:
        if info.is_local:
            raise
        raise ApplicationError("The delivery ended, and its step goes on.", type="Detached", category=_BENIGN) from None
    except (Lacking, Leaving, RuntimeClosed) as obstacle:
        if info.is_local:  # Temporal would retry it in place, while a worker that can do it stands idle.
            return steps.Reschedule()
        reason = str(obstacle) if isinstance(obstacle, Lacking) else "This worker left the step to another."
        raise ApplicationError(reason, type="Blocked", category=_BENIGN) from None


async def _execute(bench: Workbench, handler: Handler, request: steps.Request, info: activity.Info) -> steps.Result:
    outlast_outages()
    run_id = info.workflow_id or ""
    try:
        with bench.records.live.watch(run_id) as watch:
            step = Step(bench, run_id, info.activity_id, info.is_local, watch, info.workflow_run_id or "")
            return await handler(step, request)
    except (Halt, RunNotFound):
        return steps.Halted()
    except Departure:
        is_ending = await bench.runs.change(run_id, lambda change: _block(change, DEPARTED))
        return steps.Halted() if is_ending else steps.Departed()
    except Lacking as lack:
        reason = str(lack)
        if await bench.runs.change(run_id, lambda change: _block(change, reason)):
            return steps.Halted()
        raise
    except (Leaving, RuntimeClosed):
        raise
    except Unresolvable as error:
        fault = failed("configuration_unavailable", str(error))
    except Exception as error:
        # Another try would meet the same fault, and the Run would hang.
        redact = bench.credentials.redact
        log.error("The step %s of Run %s failed.\n%s", request.activity, run_id, redact(traceback.format_exc()))
        fault = failed("execution_failed", f"{request.activity} failed: {redact(repr(error)):.1000}")
    await bench.runs.change(run_id, lambda change: change.end(fault))
    return steps.Halted()


def _block(change: Change, reason: str) -> bool:
    """True if the Run is ending, and so need not wait."""
    if not change.run.ending:
        change.block(reason)
    return bool(change.run.ending)
