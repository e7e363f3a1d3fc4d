"""Standing around each Run's workflow: giving it this worker's phase code, and noticing when it cannot replay.

A workflow that cannot replay can only fail its task, so `blocked_on` has to be written from out here.
"""

import dataclasses
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

from temporalio import workflow
from temporalio.bridge.proto.workflow_activation import RemoveFromCache, WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.converter import SerializationContext
from temporalio.worker import WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner

from ..activities.workbench import Services
from ..domain.runs import CodeRef
from ..domain.steps import WORKFLOW
from ..workflows import externs
from ..workflows.stepping import DIVERGED

OnStuck = Callable[[str, str], None]
"""Called, perhaps on a workflow's thread, with the Run's id and the reason."""


@dataclasses.dataclass(frozen=True)
class RunRunner(WorkflowRunner):
    inner: WorkflowRunner
    services: Services
    on_stuck: OnStuck
    codeless: set[str] = dataclasses.field(default_factory=set)
    """The executions in memory that have run none of the host's code, and will not in their next activation."""
    wants_context: bool = True
    """Whether the worker's codec or external storage may care which command a payload belongs to."""

    def prepare_workflow(self, defn: workflow._Definition) -> None:
        self.inner.prepare_workflow(defn)

    def set_worker_level_failure_exception_types(self, types: Sequence[type[BaseException]]) -> None:
        self.inner.set_worker_level_failure_exception_types(types)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        if det.info.workflow_type != WORKFLOW:
            return self.inner.create_instance(det)
        self.codeless.add(det.info.run_id)
        signer = self.services.signer
        worker = externs.Worker(
            find_code=self._find,
            expect_code=functools.partial(self.codeless.discard, det.info.run_id),
            redact=self.services.credentials.redact,
            accepts_unsigned=signer is not None and signer.has_unsigned_history(det.info.workflow_id),
        )
        functions = {**det.extern_functions, externs.NAME: lambda: worker}
        # A host that fails its workflows on any exception must not thereby fail a Run that is only blocked.
        details = dataclasses.replace(det, extern_functions=functions, worker_level_failure_exception_types=[])
        return cast(WorkflowInstance, _Watched(self.inner.create_instance(details), det.info.workflow_id, self))

    def _find(self, ref: CodeRef) -> Callable[[Any], Awaitable[Any]] | str:
        registry = self.services.registry
        phase = registry.phase(ref.source_id, ref.name, ref.revision, ref.fingerprint)
        return (phase and phase.run) or registry.lacks(ref) or "The phase's code was being loaded."


class _Watched:
    def __init__(self, inner: WorkflowInstance, run_id: str, runner: RunRunner) -> None:
        self._inner, self._run_id, self._runner = inner, run_id, runner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def get_serialization_context(self, command: Any) -> SerializationContext | None:
        """The SDK asks several times for each payload, and builds a converter from each answer."""
        return self._inner.get_serialization_context(command) if self._runner.wants_context else None

    def activate(self, act: WorkflowActivation) -> WorkflowActivationCompletion:
        completion = self._inner.activate(act)
        evicted = act.jobs and act.jobs[0].HasField("remove_from_cache")
        if evicted:
            self._runner.codeless.discard(act.run_id)
        if completion.HasField("failed"):
            self._runner.on_stuck(self._run_id, completion.failed.failure.message)
        elif evicted and act.jobs[0].remove_from_cache.reason == RemoveFromCache.EvictionReason.NONDETERMINISM:
            self._runner.on_stuck(self._run_id, DIVERGED)
        return completion
