"""Starting a Run from the host's own workflow."""

import asyncio
import contextlib
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from ..domain.boundaries import Ending
from ..domain.errors import InvalidArgument
from ..domain.output_types import refer_to
from ..domain.records import Record
from ..domain.schemas import checked_schema
from ..domain.values import checked_json, checked_key
from . import display, payloads

START, FOLLOW, CANCEL = (f"rowan.host.{name}" for name in ("start", "follow", "cancel"))
MAX_INLINE_BYTES = 1 << 20
"""The input and the ending are in the host's history, where Temporal allows 2 MB each."""


class HostRequest(Record):
    agent_id: str = ""
    run_id: str = ""
    options: dict[str, Any] | None = None


class HostReply(Record):
    run_id: str
    ending: Ending | None = None


async def run_agent(
    agent_id: str,
    input: Any,
    *,
    idempotency_key: str | None = None,
    metadata: dict[str, Any] | None = None,
    output_type: Any = None,
    task_queue: str | None = None,
) -> Ending:
    """Start a Run and wait, holding no worker, until it ends. Cancelling the caller cancels the Run.

    The caller's Worker needs `RowanPlugin`. `task_queue` names another such Worker to start the Run through.
    A request that the runtime refuses raises an `ApplicationError` whose `type` is the `RowanError` code.
    """

    async def ask(activity: str, request: HostRequest) -> HostReply:
        try:
            raw = await workflow.execute_activity(
                activity,
                payloads.pack(request, None, payloads.request_for(workflow.info().workflow_id, activity)),
                result_type=RawValue,
                task_queue=task_queue,
                summary=request.run_id or display.label("Run on", request.agent_id),
                start_to_close_timeout=timedelta(seconds=30),
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
            )
        except ActivityError as error:
            raise (error.cause if isinstance(error.cause, ApplicationError) else error) from None
        return payloads.unpack(HostReply, raw)

    try:
        options = {
            "input": input,
            "idempotency_key": str(workflow.uuid4()) if idempotency_key is None else idempotency_key,
            "metadata": metadata,
            "output_type": None if output_type is None else checked_schema(output_type, "output_type"),
            "type_ref": refer_to(output_type),
        }
        request = HostRequest(
            agent_id=checked_key(agent_id, "agent_id"), options=checked_json(options, "input", MAX_INLINE_BYTES)
        )
    except InvalidArgument as error:
        raise ApplicationError(str(error), type=error.code, non_retryable=True) from None

    # Shielded, so that a cancel arrives as CancelledError, which `asyncio.wait_for` needs, and no start is lost.
    starting = asyncio.create_task(ask(START, request))
    try:
        run = HostRequest(run_id=(await asyncio.shield(starting)).run_id)
        ended = _listen(payloads.ended_signal(run.run_id))
        while (reply := await asyncio.shield(ask(FOLLOW, run))).ending is None:
            await ended.wait()
            ended.clear()
        return reply.ending
    except asyncio.CancelledError:
        with contextlib.suppress(ApplicationError):  # A refused start leaves nothing to cancel.
            await ask(CANCEL, HostRequest(run_id=(await starting).run_id))
        raise


def _listen(signal: str) -> asyncio.Event:
    """Two calls with one idempotency key await the same Run, and a signal has only one handler."""
    heard, earlier = asyncio.Event(), workflow.get_signal_handler(signal)

    def hear() -> None:
        heard.set()
        if earlier:
            earlier()

    workflow.set_signal_handler(signal, hear)
    return heard
