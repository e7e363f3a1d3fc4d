"""Adding a runtime to the host's own Temporal `Worker`."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any, cast

from temporalio.plugin import SimplePlugin
from temporalio.worker import ReplayerConfig, UnsandboxedWorkflowRunner, Worker, WorkerConfig
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from ..domain.errors import InvalidArgument
from ..hosting.codec import store_converter, with_store_codec
from ..hosting.host_activities import host_activities
from ..hosting.runner import RunRunner
from ..hosting.worker import Executor
from ..workflows.run import RunWorkflow
from .runtime import AgentRuntime


class RowanPlugin(SimplePlugin):
    """Give it to a `Worker`, whose workflows can then call `run_agent`, or to a `Replayer`.

    A runtime made with `worker=False` executes from when that `Worker` runs until it is closed: on the `Worker`
    itself if they have the same task queue, and otherwise beside it. Several Workers may share one plugin.
    """

    def __init__(self, runtime: AgentRuntime) -> None:
        super().__init__("rowan-temporal", workflow_runner=_pass_through)
        self._assembly = runtime._open()
        self._unstarted: Executor | None = None
        self._hosted = False
        """Whether a Worker of the host's has the runtime's task queue."""

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        config, assembly, services = super().configure_worker(config), self._assembly, self._assembly.services
        if assembly.executor is None:
            self._unstarted = assembly.make_executor()
        assert assembly.executor
        added: dict[str, Any] = {"activities": host_activities(services)}
        if config["task_queue"] == services.task_queue:
            if not (self._unstarted or self._hosted):
                raise InvalidArgument(
                    f"The runtime has its own worker on task queue {services.task_queue!r}, which would take this "
                    "Worker's tasks. Make the runtime with worker=False, or give the Worker another task queue."
                )
            self._hosted = True
            added = assembly.executor.registrations(config["client"], config.get("unsandboxed_workflow_runner"))
            added["workflows"] = [*config.get("workflows", ()), *added["workflows"]]
        added["activities"] = [*config.get("activities", ()), *added["activities"]]
        added["client"] = with_store_codec(config["client"], services.records.blobs, services.signer)
        return cast(WorkerConfig, {**config, **added})

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        # Stopping is left to `close()`: leaving `async with Worker` cancels this task, and would cut a drain short.
        executor, self._unstarted = self._unstarted, None
        if executor:
            await executor.start(polls=not self._hosted)
        await next(worker)

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config, services = super().configure_replayer(config), self._assembly.services
        inner = config.get("unsandboxed_workflow_runner") or UnsandboxedWorkflowRunner()
        config["workflows"] = [*config.get("workflows", ()), RunWorkflow]
        config["unsandboxed_workflow_runner"] = RunRunner(inner, services, lambda run_id, reason: None)
        # A replay runs no step, so it has no need to check signatures.
        config["data_converter"] = store_converter(config["data_converter"], services.records.blobs, None)
        return config


def _pass_through(runner: Any) -> Any:
    """The host's sandboxed workflows import `run_agent`, and must not load this package afresh."""
    if isinstance(runner, SandboxedWorkflowRunner):
        modules = ("rowan_temporal", "jsonschema", "referencing")
        return dataclasses.replace(runner, restrictions=runner.restrictions.with_passthrough_modules(*modules))
    return runner
