"""Turning a request into an activity, under a step id that does not depend on what finished first."""

import asyncio
from collections import Counter, deque
from datetime import timedelta
from typing import Any, NamedTuple, NoReturn

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from ..domain.steps import Halted, Receipt, Request, Reschedule, Result
from ..domain.values import digest
from . import payloads

# A step ends itself, by a tool's own timeout for one. Temporal only has to notice a worker that is gone.
HEARTBEAT_TIMEOUT = timedelta(seconds=8)
NO_TIMEOUT = timedelta(days=365)
RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=200), maximum_interval=timedelta(seconds=3))


class Blocked(Exception):
    """This worker cannot replay the Run. It fails the workflow task, and the worker writes `blocked_on`."""


class Flight(NamedTuple):
    summary: str
    branch: str


class Stepper:
    def __init__(self) -> None:
        self.run_id = workflow.info().workflow_id
        self.in_flight: dict[str, Flight] = {}
        self.recent: deque[dict[str, str]] = deque(maxlen=20)
        self.started = 0
        self.halted = False
        self.blocked: Blocked | None = None
        self._occurrences = Counter[str]()

    def name(self, scope: str, *request: object) -> str:
        base = f"{scope}-{digest(*request)[:12]}"
        self._occurrences[base] += 1
        return f"{base}-{self._occurrences[base]}"

    async def take(
        self, request: Request, scope: str, summary: str, *, local: bool = True, task_queue: str | None = None
    ) -> Result:
        """If the Run is ending this never returns, and the workflow cancels its caller."""
        if self.halted:
            await self.stall()
        result = await self.take_anyway(request, scope, summary, local=local, task_queue=task_queue)
        if self.halted:
            await self.stall()
        return result

    async def take_anyway(
        self, request: Request, scope: str, summary: str, *, local: bool = True, task_queue: str | None = None
    ) -> Result:
        step = self.name(scope, request.activity, request.model_dump(exclude_defaults=True))
        self.in_flight[step] = Flight(summary, getattr(request, "branch", ""))
        self.started += 1
        # What stops a step is the store, never Temporal, so a caller that is cancelled leaves it running.
        return await asyncio.shield(asyncio.create_task(self._fly(request, step, summary, local, task_queue)))

    async def block(self, reason: str) -> NoReturn:
        self.blocked = Blocked(reason)
        await self.stall()

    async def stall(self) -> NoReturn:
        await asyncio.get_running_loop().create_future()
        raise AssertionError

    async def _fly(self, request: Request, step: str, summary: str, local: bool, task_queue: str | None) -> Result:
        options: dict[str, Any] = {
            "arg": payloads.pack(request, self.run_id),
            "result_type": RawValue,
            "activity_id": step,
            "summary": summary,
            "start_to_close_timeout": NO_TIMEOUT,
            "retry_policy": RETRY,
        }
        result: Result = Reschedule()
        if local:
            result = await self._check(step, await workflow.execute_local_activity(request.activity, **options))
        if isinstance(result, Reschedule):
            options |= {"task_queue": task_queue, "heartbeat_timeout": HEARTBEAT_TIMEOUT}
            result = await self._check(step, await workflow.execute_activity(request.activity, **options))
        del self.in_flight[step]
        self.recent.append({"step": summary, "result": result.type, "at": workflow.now().isoformat()})
        self.halted |= isinstance(result, Halted)
        return result

    async def _check(self, step: str, raw: RawValue) -> Result:
        """Temporal's replay does not compare arguments, so an old answer could reach a different request."""
        receipt = payloads.unpack(Receipt, raw)
        if receipt.step != step:
            await self.block(DIVERGED)
        return receipt.result


DIVERGED = (
    "A code phase now makes other requests than it did before. Restore its old code and the Run resumes, "
    "or cancel the Run."
)
