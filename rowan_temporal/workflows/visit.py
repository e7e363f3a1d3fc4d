"""One visit to a phase: the model calls, tool calls and compactions that both kinds of phase are made of."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ChildWorkflowError, WorkflowAlreadyStartedError

from ..domain import steps
from ..domain.boundaries import Failure
from ..domain.position import Labels, Position, Strand
from ..domain.steps import (
    CallModel,
    CallTool,
    Compact,
    Faulted,
    InPhase,
    Overflow,
    Plan,
    Result,
    Settled,
    Spawned,
    Unavailable,
)
from . import display, payloads
from .desk import Desk
from .stepping import Stepper

CONTINUE_AT_EVENTS = 2500
CONTINUE_AT_BYTES = 4 << 20


class PhaseFailed(Exception):
    """A step could not do what the phase asked. A code phase may catch it."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass
class Stage:
    """What the visits of one workflow share."""

    position: Position
    plan: Plan
    stepper: Stepper
    desk: Desk
    in_code: list[str] = field(default_factory=list)
    """The code phases on the stack."""
    ran_code: bool = False
    """Replaying this history needs the code of a phase that has since ended or suspended, and may be edited."""
    probing: dict[str | None, object] = field(default_factory=dict)
    """By model, the one call that goes on trying it in an outage. More would only fill the history."""
    _pausing: bool = False

    def should_pause(self) -> bool:
        """Whether to stop at this safe point, so that the workflow can continue as new."""
        info = workflow.info()
        is_long = (
            info.get_current_history_length() > CONTINUE_AT_EVENTS
            or info.get_current_history_size() > CONTINUE_AT_BYTES
            or info.is_continue_as_new_suggested()
        )
        # Branches are not held up for each other just to be rid of old code, unless all are waiting anyway.
        sheds_code = self.ran_code and (self.desk.is_idle() if self.position.dispatcher else not self._is_spinning())
        self._pausing = not (self.in_code or self.desk.has_children) and (self._pausing or is_long or sheds_code)
        return self._pausing

    def _is_spinning(self) -> bool:
        """In a quick loop of code phases. Temporal lets a workflow continue as new only once a second."""
        strand, age = self.position.strands[0], workflow.now() - workflow.info().workflow_start_time
        enters_code = not strand.entered and self.plan.has_code(strand.phase)
        return enters_code and self.position.idle_visits > 3 and age.total_seconds() < 1


class Visit:
    def __init__(self, stage: Stage, strand: Strand, summarise: "Summariser") -> None:
        self.stage, self.strand, self._summarise = stage, strand, summarise
        isolated = bool(strand.branch) and stage.plan.phases[strand.phase].isolated
        self.where: dict[str, Any] = {"phase": strand.phase, "branch": strand.branch, "isolated": isolated}

    @property
    def scope(self) -> str:
        return f"{self.strand.branch or self.stage.position.visit}.{self.strand.turn}"

    async def step(
        self, request: InPhase, summary: str, *, local: bool = True, task_queue: str | None = None
    ) -> Result:
        result = await self.stage.stepper.take(request, self.scope, summary, local=local, task_queue=task_queue)
        if isinstance(result, Faulted):
            raise PhaseFailed(result.failure)
        return result

    async def _outlast_outage(self, request: CallModel | Compact, summary: str, *, local: bool) -> Result:
        """A step that calls a model, taken again for as long as it finds none available. The wait holds no worker."""
        phase = self.stage.plan.phases.get(request.phase)
        model, probing, this_call = phase.model if phase else None, self.stage.probing, object()
        try:
            while isinstance(result := await self.step(request, summary, local=local), Unavailable):
                await workflow.sleep(result.seconds, summary="wait for the model")
                waited = result.outage.waited
                if probing.setdefault(model, this_call) is not this_call:
                    since = workflow.time()
                    await workflow.wait_condition(lambda: model not in probing)
                    waited += workflow.time() - since
                request = request.model_copy(update={"outage": result.outage.model_copy(update={"waited": waited})})
            return result
        finally:
            if probing.get(model) is this_call:
                del probing[model]

    async def model(self, **fields: Any) -> Result:
        """One reply, after as much compaction as it takes."""
        plan, compacted = self.stage.plan, 0
        phase = plan.phases.get(self.strand.phase)
        summary, local = display.label("model", (phase and phase.model) or plan.model), plan.placement == "local"
        while True:
            request = CallModel(**self.where, **fields, compacted=compacted, stays_local=local)
            result = await self._outlast_outage(request, summary, local=local)
            self.stage.position.idle_visits = 0
            if not isinstance(result, Overflow):
                return result
            await self.compact(result.budget)
            compacted += 1

    async def compact(self, budget: int | None = None) -> None:
        plan, result = self.stage.plan, Overflow(budget=budget)
        where, local = {**self.where, "phase": "compact"}, plan.placement == "local"
        while True:
            summary = await self._summarise(self, result.budget) if plan.phases["compact"].code else None
            request = Compact(**where, budget=result.budget, summary=summary, stays_local=local)
            outcome = await self._outlast_outage(request, "compact", local=local or summary is not None)
            if not isinstance(outcome, Overflow):
                return
            result = outcome

    async def tool(self, request: CallTool, call: steps.CallPlan, pause: Callable[[], bool] = bool) -> Settled | None:
        """See a call through its approvals, suspensions and sub-agent. `None` if it is time to `pause`."""
        local, looks = call.local, 0
        while True:
            result = await self.step(request, display.label("tool", call.name), local=local, task_queue=call.task_queue)
            request = request.model_copy(update={"name": None, "args": {}})
            if isinstance(result, Settled):
                return result
            if isinstance(result, Spawned):
                await self._child(result, looks)
                looks += 1
            elif isinstance(result, steps.Waiting):
                if result.ids and await self.stage.desk.wait(self.strand.branch, result, pause=pause) is None:
                    return None
                local = local and request.stays_local

    async def _child(self, spawned: Spawned, looks: int) -> None:
        indexed = self.stage.position.labels.indexed
        labels = Labels(agent_id=spawned.agent_id, definition=spawned.definition, indexed=indexed)
        try:
            child = await workflow.start_child_workflow(
                steps.WORKFLOW,
                payloads.pack_position(Position(labels=labels), spawned.run_id),
                id=spawned.run_id,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,  # The store cancels it.
                static_summary=display.summary(labels),
                search_attributes=display.first_attributes(labels),
            )
            with self.stage.desk.with_child(self.strand.branch, spawned.run_id):
                await asyncio.shield(child)
        except ChildWorkflowError:
            pass  # The store has its ending.
        except WorkflowAlreadyStartedError:  # After a reset, Temporal no longer ties it to this workflow.
            with self.stage.desk.with_child(self.strand.branch, spawned.run_id):
                await workflow.sleep(min(2**looks, 600), summary="wait for the sub-agent")


Summariser = Callable[[Visit, int | None], Awaitable[str]]
