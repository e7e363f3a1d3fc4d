"""`ctx`: how a code phase acts on the world."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeVar, overload

from pydantic import TypeAdapter, ValidationError

from ..domain.boundaries import Ending, Failure, failed
from ..domain.calls import ToolResult
from ..domain.conclusion import MAX_MISFITS, correction
from ..domain.errors import InvalidArgument
from ..domain.interactions import InteractionKind, RunInteractionDriver
from ..domain.output_types import refer_to
from ..domain.records import explain, parse
from ..domain.resources import AgentDefinition
from ..domain.schemas import checked_schema
from ..domain.steps import Ask, CallPlan, CallTool, CodeEntry, Delegation, Value, Waiting
from ..domain.values import as_text, checked_json, digest, dumps
from .visit import PhaseFailed, Visit

T = TypeVar("T")


class PhaseInteractionDriver(RunInteractionDriver):
    def __init__(self, visit: Visit) -> None:
        super().__init__(visit.strand.checkpoint, visit.strand.answers)
        self._visit = visit

    async def ask(
        self,
        *,
        kind: InteractionKind = "user_input",
        prompt: str,
        id: str | None = None,
        payload: Any = None,
        schema: Any = None,
        timeout: float | None = None,
    ) -> Any:
        """Wait for the answer in place. It is `None` if the question is cancelled or expires."""
        visit, question = self._visit, self._build(kind, prompt, id, payload, schema)
        request = parse(Ask, {**visit.where, "requests": [question], "timeout": timeout}, "question")
        waiting = await visit.step(request, "ask")
        assert isinstance(waiting, Waiting)
        answers = await visit.stage.desk.wait(visit.strand.branch, waiting, read=True) or {}
        visit.stage.position.idle_visits = 0
        if id is not None:
            self._answers[id] = answers[id]
        return answers[question.id]


class PhaseContext:
    def __init__(self, visit: Visit, entry: CodeEntry) -> None:
        self.agent_id, self.run_id = entry.agent_id, entry.run_id
        self.agent_metadata, self.run_metadata = entry.agent_metadata, entry.run_metadata
        self.input = entry.input
        """The text that the Run was started with."""
        self.payload = entry.payload
        """What the previous phase passed on, over the phase's `input`. After parallel phases it has `branches`."""
        self.instruction = entry.brief
        """The reason and instruction of the route that led here."""
        self.interaction = PhaseInteractionDriver(visit)
        self._visit, self._queues = visit, entry.queues

    @overload
    async def model(self, prompt: str) -> str: ...
    @overload
    async def model(self, prompt: str, *, output_type: type[T]) -> T: ...
    @overload
    async def model(self, prompt: str, *, output_type: dict[str, Any]) -> Any: ...
    async def model(self, prompt: str, *, output_type: Any = None) -> Any:
        """Ask the model, which sees the conversation and has no tools. The exchange does not join the conversation."""
        if not isinstance(prompt, str) or not prompt.strip():
            raise InvalidArgument("ctx.model() takes a prompt of some text.")
        text = checked_json(prompt, "prompt")
        schema = None if output_type is None else checked_schema(output_type, "output_type")
        aside = self._id("aside", text, schema)
        is_type = not (schema is None or isinstance(output_type, dict))
        for turn in range(MAX_MISFITS + 1):
            result = await self._visit.model(
                prompt=text, output_schema=schema, for_pydantic=is_type, aside=aside, turn=turn
            )
            text = None
            if isinstance(result, Value):
                if not is_type:
                    return result.value
                try:
                    return TypeAdapter(output_type).validate_json(dumps(result.value))
                except ValidationError as error:  # From a validator that the schema cannot express.
                    text = correction(explain(error))
        raise PhaseFailed(Failure(code="execution_failed", message=f"The reply never fit output_type. {text}"))

    async def call_tool(self, name: str, args: dict[str, Any] | None = None) -> ToolResult:
        """Approvals and hooks apply. A call whose effect is unknown does not return: it fails the Run."""
        plain = checked_json({} if args is None else args, "args")
        if not isinstance(name, str) or not name or not isinstance(plain, dict):
            raise InvalidArgument("ctx.call_tool() takes a tool's name and a dict of arguments.")
        return await self._call(checked_json(name, "name"), plain, None)

    async def delegate(
        self,
        input: str,
        *,
        definition: AgentDefinition | dict[str, Any] | str | None = None,
        tools: Sequence[str] | None = None,
        output_type: Any = None,
    ) -> Ending:
        """Run a task on a fresh child Agent, with at most this phase's tools. Its failure is returned, not raised."""
        if not isinstance(input, str) or not input.strip():
            raise InvalidArgument("ctx.delegate() takes the task as text.")
        fields = {
            "definition": {"name": definition} if isinstance(definition, str) else definition,
            "tools": tools,
            "output_schema": None if output_type is None else checked_schema(output_type, "output_type"),
        }
        delegation = parse(Delegation, checked_json(fields, "The delegation"), "delegation")
        delegation = delegation.model_copy(update={"output_type": refer_to(output_type)})
        content = (await self._call("delegate", {"task": checked_json(input, "input")}, delegation)).content
        if isinstance(content, dict):
            return TypeAdapter(Ending).validate_python(content)
        return failed("execution_failed", as_text(content))

    async def _call(self, name: str, args: dict[str, Any], delegation: Delegation | None) -> ToolResult:
        asked = delegation and delegation.model_dump(exclude_defaults=True, exclude={"output_type"})
        call_id = self._id("call", name, args, asked)
        request = CallTool(**self._visit.where, call_id=call_id, name=name, args=args, delegation=delegation)
        # Always a regular activity, which is in history before it runs. Were it local, a workflow task that ran
        # again might build other arguments, from workflow.now() say, and the effect would happen twice.
        plan = CallPlan(id=call_id, name=name, task_queue=self._queues.get(name))
        unheard = self._visit.stage.position.unheard
        earlier = [id for id, tool in unheard.items() if tool == name]
        try:
            settled = await self._visit.tool(request, plan)
        except asyncio.CancelledError:  # The call goes on, and the phase may take it for a failure and try again.
            unheard[call_id] = name
            raise
        assert settled and settled.result
        for id in earlier if settled.result.ok else ():  # If they had begun, a person has now seen that.
            unheard.pop(id, None)
        return settled.result

    def _id(self, prefix: str, *request: object) -> str:
        return f"{prefix}_{digest(self.run_id, self._visit.stage.stepper.name(self._visit.scope, prefix, *request))}"
