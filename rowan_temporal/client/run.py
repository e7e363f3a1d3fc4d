"""A handle on a Run. It holds no state, so any process can make one."""

from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, overload

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypeVar

from ..control.commands import checked_input
from ..domain.boundaries import Boundary, Cancelled, Ending, Failed, Failure
from ..domain.errors import InteractionConflict, RunCancelled, RunFailed
from ..domain.events import Durable, Event
from ..domain.records import explain, parse
from ..domain.runs import RunRecord
from ..domain.schemas import checked_schema
from ..domain.steps import SignalledAnswer
from ..domain.values import checked_json, checked_key, dumps
from ..domain.views import RunSnapshot, RunStatus
from ..store.database import patiently
from .assembly import Assembly
from .observer import observe

T_co = TypeVar("T_co", covariant=True, default=str)
R = TypeVar("R")


class Run(Generic[T_co]):
    """One Run. Its type parameter is that of its `result()`."""

    def __init__(self, run_id: str, assembly: Callable[[], Assembly], output_type: Any = None) -> None:
        self.id = checked_key(run_id, "run_id")
        """Also the id of its workflow."""
        self._assembly, self._output_type = assembly, output_type

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    async def snapshot(self) -> RunSnapshot:
        """From the store, so it needs no worker."""
        return RunSnapshot.of(await self._assembly().services.records.runs.get(self.id))

    async def status(self) -> RunStatus:
        """From the workflow, or from the store when there is none or no worker answers in 2 s."""
        assembly = self._assembly()
        run = await assembly.services.records.runs.get(self.id)
        if run.began_at is not None and not run.finished:
            if status := await assembly.engine.status(self.id):
                return status
            run = await assembly.services.records.runs.get(self.id)
        return RunStatus(state=run.state, phase=run.phase, interaction_ids=list(run.interactions))

    async def wait(self) -> Boundary:
        """The next boundary. A failure is returned, not raised. Once it is waiting, it outlasts a store outage."""
        boundary = (await self._until(lambda run: run.boundary is not None)).boundary
        assert boundary
        return boundary

    @overload
    async def result(self) -> T_co: ...
    @overload
    async def result(self, output_type: type[R]) -> R: ...
    @overload
    async def result(self, output_type: Any) -> Any: ...
    async def result(self, output_type: Any = None) -> Any:
        """The Run's text, or its `output_type`. It waits through questions, which someone else must answer.

        Raises `RunFailed` or `RunCancelled`. A handle from `runtime.run(id)` has to be given the type.
        """
        output_type = self._output_type if output_type is None else output_type
        if output_type is not None:
            checked_schema(output_type, "output_type")
        ending = (await self._until(lambda run: run.finished)).ending
        if isinstance(ending, Failed):
            raise RunFailed(self.id, ending.failure)
        if isinstance(ending, Cancelled):
            raise RunCancelled(self.id, ending.reason)
        assert ending
        if output_type is None:
            return ending.outcome.message
        if isinstance(output_type, dict):
            return ending.outcome.payload
        try:
            return TypeAdapter(output_type).validate_json(dumps(ending.outcome.payload))
        except ValidationError as error:
            message = (
                f"Its result is not valid for that type ({explain(error)}). Start the Run with that output_type, and "
                "have its workers import the type, so that the model is told and answers again."
            )
            raise RunFailed(self.id, Failure(code="execution_failed", message=message)) from error

    async def _until(self, condition: Callable[[RunRecord], bool]) -> RunRecord:
        records = self._assembly().services.records
        with records.live.watch(self.id) as watch:
            run = await records.runs.get(self.id)
            while not condition(run):
                await watch.wait()
                run = await patiently(records.runs.get(self.id))
        return run

    def observe(self, after: str | None = None) -> AsyncIterator[Event]:
        """The Run's durable events after a cursor, then everything live, through its terminal event."""
        return observe(self._assembly().services.records, self.id, after)

    async def events(self) -> list[Durable]:
        """The Run's durable events so far. Unlike `observe`, it does not wait for more."""
        records, position = self._assembly().services.records, 0
        found: list[Durable] = []
        await records.runs.get(self.id)
        while entries := await records.events.of_run(self.id, position):
            position = entries[-1][0]
            found += [event for _, event in entries if event]
        return found

    async def respond_interaction(
        self,
        interaction_id: str,
        input: Any = None,
        *,
        cancel: bool = False,
        reason: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Answer a question, or with `cancel` decline it. Repeating an answer succeeds."""
        fields = {"input": input, "cancel": cancel, "reason": reason, "metadata": metadata}
        given = {"interaction_id": checked_key(interaction_id, "interaction_id"), **checked_json(fields, "The answer")}
        await self._assembly().services.commands.respond(self.id, parse(SignalledAnswer, given, "answer"))

    async def answer_code(self, interaction_id: str, *, declines: bool = False) -> str | None:
        """The `code` that a signal needs in order to answer this question on the embedded server. Elsewhere `None`.

        One that `declines` is for the answer `false` and for a cancel, and the other for any other answer.
        """
        services = self._assembly().services
        run = await services.records.runs.get(self.id)
        if checked_key(interaction_id, "interaction_id") not in run.interactions:
            raise InteractionConflict(f"Run {self.id} has no open interaction {interaction_id!r}.")
        return services.signer.answer_code(run, interaction_id, declines=declines) if services.signer else None

    async def steer(self, text: Any, *, idempotency_key: str | None = None) -> None:
        """Add a user message, which the model sees at the Run's next step. Raises if the Run has ended."""
        await self._assembly().services.commands.steer(self.id, checked_input(text), idempotency_key)

    async def cancel(self, reason: str | None = None) -> Ending:
        """End the Run, with or without a worker, and return its final boundary."""
        text = None if reason is None else checked_json(str(reason), "reason", 64 << 10)
        return await self._assembly().services.commands.cancel(self.id, text)
