"""Turning a request into an activity, under a step id that does not depend on what finished first."""

import asyncio
from collections import Counter, deque
from datetime import timedelta
from typing import Any, NamedTuple, NoReturn

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from ..domain.position import Position
from ..domain.steps import CallTool, Departed, Enter, Halted, Receipt, Request, Reschedule, Result, Synced
from ..domain.values import digest
from . import externs, payloads

# A step ends itself, by a tool's own timeout for one. Temporal only has to notice a worker that is gone.
HEARTBEAT_TIMEOUT = timedelta(seconds=8)
NO_TIMEOUT = timedelta(days=365)
RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=200), maximum_interval=timedelta(seconds=3))

_NOT_IN_ID: dict[str, Any] = {"delegation": {"output_type"}, "has_secret_checkpoint": True}


class Blocked(Exception):
    """This worker cannot replay the Run. It fails the workflow task, and the worker writes `blocked_on`."""


class Flight(NamedTuple):
    summary: str
    branch: str


class Stepper:
    def __init__(self, position: Position) -> None:
        self.run_id = workflow.info().workflow_id
        self.in_flight: dict[str, Flight] = {}
        self.recent: deque[dict[str, str]] = deque(maxlen=20)
        self.started = 0
        self.halted = False
        self.blocked: Blocked | None = None
        self._position = position
        self._occurrences = Counter[str]()
        self._syncs = 0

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
        step = self.name(scope, request.activity, request.model_dump(exclude_defaults=True, exclude=_NOT_IN_ID))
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
        while True:
            progress = self._progress()
            result = await self._deliver(request, step, summary, local, task_queue)
            if not isinstance(result, Departed):
                break
            await self._await_progress(progress)
            if self.halted:
                result = Halted()
                break
        del self.in_flight[step]
        self.recent.append({"step": summary, "result": result.type, "at": workflow.now().isoformat()})
        self.halted |= isinstance(result, Halted)
        self._syncs += isinstance(result, Synced)
        self._position.code_calls += isinstance(request, CallTool) and request.name is not None
        return result

    def _progress(self) -> tuple[int, int]:
        return self._position.code_calls, self._syncs

    async def _await_progress(self, since: tuple[int, int]) -> None:
        """Another task of the phase may yet make the recorded calls, and a sync clears the Run's `blocked_on`."""
        await workflow.wait_condition(lambda: self.halted or self._progress() != since)

    async def _deliver(self, request: Request, step: str, summary: str, local: bool, task_queue: str | None) -> Result:
        purpose = payloads.request_for(self.run_id, request.activity, step)
        options: dict[str, Any] = {
            "arg": payloads.pack(self._as_sent(request), self.run_id, purpose),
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
        return result

    def _as_sent(self, request: Request) -> Request:
        """With what may differ when the workflow runs again, and so is no part of the step's id."""
        position, additions = self._position, dict[str, Any]()
        if isinstance(request, CallTool | Enter) and position.code_calls:
            additions["code_calls"] = position.code_calls
        if isinstance(request, CallTool) and request.name and position.unheard:
            additions["unheard"] = [id for id, tool in position.unheard.items() if tool.lower() == request.name.lower()]
        sent = request.redacted(externs.worker().redact)
        return sent.model_copy(update=additions) if additions else sent

    async def _check(self, step: str, raw: RawValue) -> Result:
        """Temporal's replay does not compare arguments, so an old answer could reach a different request."""
        if payloads.is_forged(raw, payloads.receipt_for(self.run_id)) and not externs.worker().accepts_unsigned:
            await self.block(FORGED)
        receipt = payloads.unpack(Receipt, raw)
        if receipt.step != step:
            await self.block(DIVERGED)
        return receipt.result


FORGED = "A step's result in this Run's history was not signed with the store's key. Cancel the Run."
DIVERGED = (
    "A code phase now makes other requests than it did before. Restore its old code and the Run resumes, "
    "or cancel the Run."
)
