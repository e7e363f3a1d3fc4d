"""Starting a Run from the host's own workflow."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError, is_cancelled_exception

from ..domain.boundaries import Ending
from ..domain.errors import InvalidArgument
from ..domain.records import Record
from ..domain.schemas import checked_schema
from ..domain.values import checked_json
from . import payloads

START, FOLLOW, CANCEL = (f"rowan.host.{name}" for name in ("start", "follow", "cancel"))
MAX_INPUT_BYTES = 1 << 20
"""The input is in the host's history, where Temporal allows 2 MB."""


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

    `task_queue` is that of a worker with `RowanPlugin`, by default the caller's own. A request that the runtime
    refuses raises an error whose `type` is the `RowanError` code.
    """

    async def ask(activity: str, request: HostRequest) -> HostReply:
        raw = await workflow.execute_activity(
            activity,
            payloads.pack(request, None),
            result_type=RawValue,
            task_queue=task_queue,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
        )
        return payloads.unpack(HostReply, raw)

    try:
        options = {
            "input": input,
            "idempotency_key": idempotency_key or str(workflow.uuid4()),
            "metadata": metadata,
            "output_type": None if output_type is None else checked_schema(output_type, "output_type"),
        }
        request = HostRequest(agent_id=agent_id, options=checked_json(options, "input", MAX_INPUT_BYTES))
    except InvalidArgument as error:
        raise ApplicationError(str(error), type=error.code, non_retryable=True) from None

    starting = asyncio.create_task(ask(START, request))
    try:
        run = HostRequest(run_id=(await asyncio.shield(starting)).run_id)
        ended = asyncio.Event()
        workflow.set_signal_handler(payloads.ended_signal(run.run_id), lambda: ended.set())
        while (reply := await ask(FOLLOW, run)).ending is None:
            await ended.wait()
            ended.clear()
        return reply.ending
    except BaseException as error:
        if is_cancelled_exception(error):
            await ask(CANCEL, HostRequest(run_id=(await starting).run_id))
        raise
