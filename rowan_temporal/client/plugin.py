"""Adding a runtime to the host's own Temporal `Worker`."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any, cast

from temporalio.plugin import SimplePlugin
from temporalio.worker import ReplayerConfig, UnsandboxedWorkflowRunner, Worker, WorkerConfig
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from ..hosting.codec import store_converter, with_store_codec
from ..hosting.host_activities import host_activities
from ..hosting.runner import RunRunner
from ..workflows.run import RunWorkflow
from .runtime import AgentRuntime


class RowanPlugin(SimplePlugin):
    """Give it to a `Worker`, whose workflows can then call `run_agent`, or to a `Replayer`.

    A runtime made with `worker=False` executes for as long as that `Worker` runs: on the `Worker` itself if they
    have the same task queue, and otherwise beside it.
    """

    def __init__(self, runtime: AgentRuntime) -> None:
        super().__init__("rowan-temporal", workflow_runner=_pass_through)
        self._assembly = assembly = runtime._open()
        self._own = None if assembly.executor else assembly.make_executor()

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        config, services = super().configure_worker(config), self._assembly.services
        assert self._assembly.executor
        added: dict[str, Any] = {"activities": host_activities(services)}
        if config["task_queue"] == services.task_queue:
            added = self._assembly.executor.registrations(config.get("unsandboxed_workflow_runner"))
            added["workflows"] = [*config.get("workflows", ()), *added["workflows"]]
        added["activities"] = [*config.get("activities", ()), *added["activities"]]
        added["client"] = with_store_codec(config["client"], services.records.blobs)
        return cast(WorkerConfig, {**config, **added})

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        if self._own is None:
            return await next(worker)
        await self._own.start(polls=worker.task_queue != self._assembly.services.task_queue)
        try:
            return await next(worker)
        finally:
            await self._own.stop()

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config, services = super().configure_replayer(config), self._assembly.services
        inner = config.get("unsandboxed_workflow_runner") or UnsandboxedWorkflowRunner()
        config["workflows"] = [*config.get("workflows", ()), RunWorkflow]
        config["unsandboxed_workflow_runner"] = RunRunner(inner, services.registry, lambda run_id, reason: None)
        config["data_converter"] = store_converter(config["data_converter"], services.records.blobs)
        return config


def _pass_through(runner: Any) -> Any:
    """The host's sandboxed workflows import `run_agent`, and must not load this package afresh."""
    if isinstance(runner, SandboxedWorkflowRunner):
        modules = ("rowan_temporal", "jsonschema", "referencing")
        return dataclasses.replace(runner, restrictions=runner.restrictions.with_passthrough_modules(*modules))
    return runner
