"""What the client reports about Runs."""

from datetime import UTC, datetime
from typing import Any, Generic, Self, TypeVar

from pydantic import Field

from .boundaries import BoundaryFields, RunState
from .events import cursor_of
from .messages import Usage
from .records import Record
from .runs import RunRecord

T = TypeVar("T")


class Page(Record, Generic[T]):
    items: list[T]
    next: str | None = None
    """Pass it as `after` for the next page."""


class RunSnapshot(BoundaryFields):
    id: str
    agent_id: str
    parent_run_id: str | None
    metadata: dict[str, Any]
    state: RunState
    phase: str | None
    usage: Usage
    cursor: str
    blocked_on: str | None
    retry_at: datetime | None = None
    """If it is blocked on a model's outage or rate limit: when it tries again by itself."""
    unresolved: list[str]
    """The ids of its indeterminate tool calls that nobody has resolved."""
    step_count: int
    tool_call_count: int
    message_count: int
    created_at: datetime
    began_at: datetime | None
    updated_at: datetime
    finished_at: datetime | None

    @classmethod
    def of(cls, run: RunRecord) -> Self:
        times = {
            name: datetime.fromtimestamp(value, UTC)
            for name in ("created_at", "began_at", "updated_at", "finished_at", "retry_at")
            if (value := getattr(run, name)) is not None
        }
        return cls.model_validate(
            {
                **vars(run),
                **times,
                "parent_run_id": run.parent,
                "unresolved": run.unresolved,
                "cursor": cursor_of(run.id, run.version),
                "interactions": [item.interaction for item in run.interactions.values()],
                **vars(run.boundary or Record()),
            }
        )


class RunStatus(Record):
    state: RunState
    phase: str | None = None
    step: str | None = None
    """What is in flight, such as `tool refund`."""
    interaction_ids: list[str] = Field(default_factory=list)
