"""The executing side of a runtime: its Temporal worker, its lease, its share of the outbox, and its shutdown."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import Coroutine
from datetime import timedelta
from typing import Any

from pydantic import Field
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from ..activities.confirming import confirm_running
from ..activities.delivery import activities
from ..activities.workbench import Services, Workbench
from ..domain.boundaries import failed
from ..domain.change import Change
from ..domain.records import Strict
from ..domain.runs import RunRecord
from ..workflows.code import STALLED
from ..workflows.run import RunWorkflow
from .activations import Activations
from .codec import wants_context
from .host_activities import host_activities
from .metrics import Metrics
from .runner import RunRunner

log = logging.getLogger("rowan_temporal")

TASKS_AT_ONCE = 16
"""Workflow tasks. A worker that takes more accepts activities faster than it starts them, and they time out in its
queue. Under `local` placement a task lasts as long as its model calls, so the limit does not apply."""
RELEASE_EVERY = 60
CONFIRM_IN_OUTBOX_SECONDS = 3
"""Less than a step allows, since other Runs wait behind this one."""
COMMIT_SECONDS = 4
"""After the grace period, how long stopped tools have to record that."""


class WorkerOptions(Strict):
    max_steps: int = Field(default=1000, gt=0)
    """How many model and tool calls may be in flight as regular activities, and as many again as local ones."""
    max_cached_runs: int = Field(default=600, gt=1)
    """How many workflows stay in memory. Any other is replayed from its history when it next moves."""
    grace: float = Field(default=10, ge=0)
    """For how many seconds `close()` lets running tools finish."""


class _Duties:
    """What this worker does for the dispatcher."""

    def __init__(self, bench: Workbench) -> None:
        self.task_queue = bench.task_queue
        self._bench = bench

    def lacks(self, run: RunRecord) -> str | None:
        return self._bench.lacks(run)

    async def wrap_up(self, run: RunRecord) -> None:
        await self._bench.wrap_up(run)

    async def confirm_running(self, run: RunRecord) -> None:
        await confirm_running(self._bench, run, CONFIRM_IN_OUTBOX_SECONDS)


def _detached(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A task without the caller's context variables, which may be those of one tenant's request."""
    return asyncio.create_task(work, context=contextvars.Context())


class Executor:
    def __init__(self, services: Services, client: Client, options: WorkerOptions) -> None:
        self._services, self._client, self._options = services, client, options
        self._bench = Workbench(services)
        self._loop = asyncio.get_running_loop()
        self._chores: list[asyncio.Task[None]] = []
        self._worker: Worker | None = None
        self._polling: asyncio.Task[None] | None = None
        self._activations = Activations(self._loop)

    @property
    def is_serving(self) -> bool:
        return bool(self._chores) and not self._bench.shutdown.begun and not (self._polling and self._polling.done())

    def registrations(self, client: Client, runner: Any = None) -> dict[str, Any]:
        """What a Temporal `Worker` on this client needs in order to run Runs."""
        return {
            "workflows": [RunWorkflow],
            "activities": [*activities(self._bench), *host_activities(self._services)],
            "unsandboxed_workflow_runner": RunRunner(
                runner or UnsandboxedWorkflowRunner(),
                self._services,
                self._on_stuck,
                self._activations.codeless,
                wants_context(client.data_converter),
            ),
        }

    async def start(self, *, polls: bool) -> None:
        """Unless it `polls`, the host's own `Worker` has the registrations."""
        services, options = self._services, self._options
        await self._bench.lease.start()
        services.dispatcher.executor = _Duties(self._bench)
        services.registry.on_load = services.dispatcher.retry_held
        if runtime := self._client.service_client.config.runtime:
            services.records.runs.on_commit.append(Metrics(runtime.metric_meter).count)
        if polls:
            self._worker = Worker(
                self._client,
                task_queue=services.task_queue,
                **self.registrations(self._client),
                workflow_task_executor=self._activations,
                max_concurrent_activities=options.max_steps,
                max_concurrent_local_activities=options.max_steps,
                max_concurrent_workflow_tasks=options.max_cached_runs
                if services.placement == "local"
                else TASKS_AT_ONCE,
                max_cached_workflows=options.max_cached_runs,
                # With the defaults, a Run whose worker was killed would wait ten seconds more for another.
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
                max_heartbeat_throttle_interval=timedelta(seconds=1.5),
                graceful_shutdown_timeout=timedelta(seconds=options.grace + COMMIT_SECONDS),
            )
            self._polling = _detached(self._worker.run())
        else:
            self._bench.inherited = contextvars.copy_context()
        self._chores = [_detached(services.dispatcher.serve()), _detached(self._release_code())]

    async def stop(self, grace: float | None = None) -> None:
        bench, shutdown = self._bench, self._bench.shutdown
        if shutdown.begun:
            return
        shutdown.begun = True
        for chore in self._chores:
            chore.cancel()
        stopping = asyncio.create_task(self._worker.shutdown()) if self._worker else None
        await self._let_steps_end(self._options.grace if grace is None else grace)
        shutdown.overdue = True
        await self._let_steps_end(COMMIT_SECONDS)
        for step in shutdown.steps.values():
            step.cancel()
        if stopping and self._polling:
            # While Temporal is away a worker cannot shut down, and whatever it still holds can only be refused.
            await asyncio.wait([stopping, self._polling], timeout=3)
        self._services.dispatcher.executor = None
        closing = (bench.lease.stop(), bench.models.aclose(), bench.workspaces.close())
        await asyncio.gather(*closing, *self._chores, return_exceptions=True)
        if not self._polling or self._polling.done():
            self._activations.shutdown(wait=False)

    async def _let_steps_end(self, seconds: float) -> None:
        self._services.records.live.wake_all()
        if steps := list(self._bench.shutdown.steps.values()):
            await asyncio.wait(steps, timeout=seconds)

    async def _release_code(self) -> None:
        while True:
            await asyncio.sleep(RELEASE_EVERY)
            await self._services.dispatcher.soon(self._services.registry.release_replaced())

    def _on_stuck(self, run_id: str, reason: str) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(lambda: self._services.dispatcher.soon(self._report(run_id, reason)))

    async def _report(self, run_id: str, reason: str) -> None:
        def edit(change: Change) -> bool:
            if change.run.state == "input_required" and (reason == STALLED or "TMPRL1101" in reason):
                return False  # This worker was frozen, and another has long since moved the Run on.
            if reason == STALLED == change.run.blocked_on:  # Once may be a busy machine.
                change.finish(failed("execution_failed", reason))
            change.block(self._bench.credentials.redact(reason)[:1000])
            return change.run.finished

        if await self._services.records.runs.change(run_id, edit):
            await self._services.dispatcher.terminate(run_id)
