"""The activities behind `run_agent`."""

from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from ..activities.delivery import forged
from ..activities.workbench import Services
from ..domain.change import Change
from ..domain.errors import RowanError, RuntimeClosed, StoreUnavailable, TemporalUnavailable
from ..workflows import payloads
from ..workflows.host import CANCEL, FOLLOW, MAX_INLINE_BYTES, START, HostReply, HostRequest


def host_activities(services: Services) -> list[Callable[..., Any]]:
    async def start(request: HostRequest) -> HostReply:
        return HostReply(run_id=await services.commands.start(request.agent_id, **(request.options or {})))

    async def follow(request: HostRequest) -> HostReply:
        caller = activity.info().workflow_id or ""

        def subscribe(change: Change) -> HostReply:
            run = change.run
            if not run.finished and caller not in run.notify:
                run.notify.append(caller)
                change.touch()
            return HostReply(run_id=run.id, ending=run.ending if run.finished else None)

        return await services.records.runs.change(request.run_id, subscribe)

    async def cancel(request: HostRequest) -> HostReply:
        await services.commands.cancel(request.run_id, "The workflow that started it was cancelled.")
        return HostReply(run_id=request.run_id)

    return [_define(START, start), _define(FOLLOW, follow), _define(CANCEL, cancel)]


def _define(name: str, handler: Callable[[HostRequest], Awaitable[HostReply]]) -> Callable[..., Any]:
    @activity.defn(name=name)
    async def deliver(raw: RawValue) -> RawValue:
        if payloads.is_forged(raw, payloads.request_for(activity.info().workflow_id or "", name)):
            raise forged()
        try:
            reply = await handler(payloads.unpack(HostRequest, raw))
        except RowanError as error:
            passes = isinstance(error, StoreUnavailable | TemporalUnavailable | RuntimeClosed)
            raise ApplicationError(str(error), type=error.code, non_retryable=not passes) from None
        # The host's workflow may replay after the Run is pruned, so its history holds the ending itself if it can.
        whole = payloads.pack(reply, None)
        return whole if len(whole.payload.data) <= MAX_INLINE_BYTES else payloads.pack(reply, reply.run_id)

    return deliver
