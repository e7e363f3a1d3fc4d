"""Questions for people, their answers, and the driver through which tools and code phases ask."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, NoReturn

from pydantic import Field

from .errors import InvalidArgument
from .records import Record, parse
from .schemas import checked_schema
from .values import checked_json, checked_key, digest

InteractionKind = Literal["user_input", "permission", "confirmation", "elicitation", "resolution"]

SECRET_CHECKPOINT = "its checkpoint holds a credential, which must not be stored. Read that again on each entry."


class Interaction(Record):
    id: str
    kind: InteractionKind
    prompt: str
    payload: Any = None
    answer_schema: dict[str, Any] | None = None
    tool_call_id: str | None = None
    expires_at: float | None = None
    """Seconds since the epoch."""

    def redacted(self, redact: Callable[[Any], Any]) -> "Interaction":
        shown = {"prompt": self.prompt, "payload": self.payload, "answer_schema": self.answer_schema}
        return self.model_copy(update={name: redact(value) for name, value in shown.items()})


class Answer(Record):
    input: Any = None
    cancelled: bool = False
    reason: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class Suspension(BaseException):
    """Ends a function that called `suspend`. It is not an `Exception`, so that `except Exception` lets it by."""

    def __init__(self, checkpoint: Any, requests: list[Interaction]) -> None:
        self.checkpoint = checkpoint
        self.requests = requests


class RunInteractionDriver:
    """`ctx.interaction`, for one entry into a tool or code phase."""

    def __init__(self, checkpoint: Any = None, answers: dict[str, Any] | None = None) -> None:
        self._checkpoint = checkpoint
        self._answers = answers or {}
        self._requests: dict[str, Interaction] = {}
        self._occurrences = Counter[str]()

    def request(
        self,
        *,
        kind: InteractionKind = "user_input",
        prompt: str,
        id: str | None = None,
        payload: Any = None,
        schema: Any = None,
    ) -> Interaction:
        """Add a question, which the next `suspend` opens. The same request has the same id on every entry."""
        interaction = self._build(kind, prompt, id, payload, schema)
        self._requests[interaction.id] = interaction
        return interaction

    def pending(self) -> list[Interaction]:
        return [request for request in self._requests.values() if request.id not in self._answers]

    def answers(self) -> dict[str, Any]:
        """Every answer so far, by id. A cancelled or expired question has `None`."""
        return dict(self._answers)

    def checkpoint(self) -> Any:
        return self._checkpoint

    def suspend(self, checkpoint: Any = None) -> NoReturn:
        """End the function, to be entered again from the top once its questions are answered.

        If every request of this entry has an answer already, they are asked again. It raises at once, so it works
        with `await` and without, as in a plain function.
        """
        raise Suspension(checked_json(checkpoint, "checkpoint"), self.pending() or list(self._requests.values()))

    def _build(self, kind: InteractionKind, prompt: str, id: str | None, payload: Any, schema: Any) -> Interaction:
        if kind == "resolution":
            raise InvalidArgument('Only the runtime asks for a resolution. Use another kind, such as "confirmation".')
        if schema is not None:
            schema = checked_schema(schema, "schema")
        elif kind == "permission":
            schema = {"type": "boolean"}
        fields = checked_json({"kind": kind, "prompt": prompt, "payload": payload, "answer_schema": schema}, "request")
        if id is None:
            content = digest(fields)
            self._occurrences[content] += 1
            id = f"ask_{digest(content, self._occurrences[content])[:12]}"
        return parse(Interaction, {**fields, "id": checked_key(id, "id")}, "request")
