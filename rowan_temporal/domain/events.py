"""Events. Durable ones commit with the change that they describe; transient ones may be lost."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from .boundaries import BoundaryFields, RunState
from .calls import Progress, ToolCall, ToolResult
from .errors import InvalidCursor
from .messages import Message
from .records import Record


class DurableEvent(Record):
    durability: Literal["durable"] = "durable"
    id: str
    cursor: str
    run_id: str
    agent_id: str
    metadata: dict[str, Any]
    """The Run's."""
    at: datetime


class MessageCommitted(DurableEvent):
    kind: Literal["message_committed"] = "message_committed"
    message: Message


class RunStateChanged(DurableEvent, BoundaryFields):
    kind: Literal["run_state_changed"] = "run_state_changed"
    from_state: RunState | None = None
    to_state: RunState


class ToolStateChanged(DurableEvent):
    kind: Literal["tool_state_changed"] = "tool_state_changed"
    tool_call: ToolCall
    progress: None = None


class PhaseEntered(DurableEvent):
    kind: Literal["phase_entered"] = "phase_entered"
    phase: str
    branch: str = ""


class InteractionResolved(DurableEvent):
    kind: Literal["interaction_resolved"] = "interaction_resolved"
    interaction_id: str
    input: Any = None
    cancelled: bool = False
    reason: str | None = None
    answer_metadata: dict[str, Any] = Field(default_factory=dict)


class ToolCallResolved(DurableEvent):
    """If it comes after its Run has ended, consumers get it and observers do not."""

    kind: Literal["tool_call_resolved"] = "tool_call_resolved"
    tool_call_id: str
    result: ToolResult
    answer_metadata: dict[str, Any] = Field(default_factory=dict)


class TransientEvent(Record):
    durability: Literal["transient"] = "transient"
    run_id: str


class Delta(TransientEvent):
    message_id: str
    offset: int
    text: str


class MessageDelta(Delta):
    kind: Literal["message_delta"] = "message_delta"


class ThinkingDelta(Delta):
    kind: Literal["thinking_delta"] = "thinking_delta"


class ModelRetry(TransientEvent):
    kind: Literal["model_retry"] = "model_retry"
    message_id: str
    attempt: int
    delay: float
    error: str


class ToolProgress(TransientEvent):
    kind: Literal["tool_state_changed"] = "tool_state_changed"
    tool_call: ToolCall
    progress: Progress


Durable = Annotated[
    MessageCommitted | RunStateChanged | ToolStateChanged | PhaseEntered | InteractionResolved | ToolCallResolved,
    Field(discriminator="kind"),
]
Transient = Annotated[MessageDelta | ThinkingDelta | ModelRetry | ToolProgress, Field(discriminator="kind")]
Event = Durable | Transient


def cursor_of(run_id: str, ordinal: int) -> str:
    return f"{run_id}.{ordinal:08d}"


def ordinal_of(cursor: str, run_id: str) -> int:
    run, _, ordinal = str(cursor).rpartition(".")
    if run != run_id or not ordinal.isdecimal():
        raise InvalidCursor(f"That is not a cursor of Run {run_id}. Pass the cursor of one of its events or snapshots.")
    return int(ordinal)
