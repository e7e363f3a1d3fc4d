"""The states of a Run, and the boundaries at which it stops for its caller."""

from typing import Annotated, Any, Literal

from pydantic import Field

from .interactions import Interaction
from .records import Record, tag

RunState = Literal["queued", "running", "input_required", "completed", "failed", "cancelled"]

RUN_TRANSITIONS: dict[RunState, tuple[RunState, ...]] = {
    "queued": ("running", "failed", "cancelled"),
    "running": ("input_required", "completed", "failed", "cancelled"),
    "input_required": ("queued", "failed", "cancelled"),
    "completed": (),
    "failed": (),
    "cancelled": (),
}

FailureCode = Literal[
    "configuration_unavailable",
    "tool_indeterminate",
    "execution_failed",
    "limit_exceeded",
    "model_refused",
    "runtime_interrupted",
]


class Outcome(Record):
    message: str = ""
    payload: Any = None


class Failure(Record):
    code: FailureCode
    message: str
    tool_call_ids: list[str] = Field(default_factory=list)


class Completed(Record):
    type: Literal["completed"] = tag("completed")
    outcome: Outcome


class InputRequired(Record):
    type: Literal["input_required"] = tag("input_required")
    interactions: list[Interaction]


class Failed(Record):
    type: Literal["failed"] = tag("failed")
    failure: Failure


class Cancelled(Record):
    type: Literal["cancelled"] = tag("cancelled")
    reason: str | None = None


Ending = Annotated[Completed | Failed | Cancelled, Field(discriminator="type")]
Boundary = Annotated[Completed | InputRequired | Failed | Cancelled, Field(discriminator="type")]


def failed(code: FailureCode, message: str) -> Failed:
    return Failed(failure=Failure(code=code, message=message))


class BoundaryFields(Record):
    """The fields of every kind of boundary, flat. Those of the other kinds are empty."""

    outcome: Outcome | None = None
    interactions: list[Interaction] = Field(default_factory=list)
    failure: Failure | None = None
    reason: str | None = None
