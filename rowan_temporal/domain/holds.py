"""Holds: how a doubt about one call outlives its Run, and stops the next call of that tool until a person has seen it.

A hold belongs to a family: an Agent with all its sub-agents and forks. It is lifted when a person resolves the doubt,
or approves a call after being shown it.
"""

from typing import Any

from pydantic import Field

from .calls import ToolResult
from .records import Record
from .values import as_text

EVERY_TOOL = "*"
"""The tool of a hold that stands while a sub-agent is being stopped, when nobody knows yet which tools it has run."""


class Hold(Record):
    """An earlier call that took effect, or may have, without the model having learnt its result."""

    tool_call_id: str
    tool_name: str
    run_id: str
    reason: str
    """The end of a sentence about the call, such as "may already have taken effect: it timed out"."""
    cause: str = ""
    """The indeterminate call whose resolution lifts it: this one, or the call that started its sub-agent."""
    message_id: str | None = None
    args: dict[str, Any] = Field(default_factory=dict)
    """The store copies them from that message, which the hold may outlive."""


class Finding(Record):
    """What a person found out about an indeterminate call."""

    tool_call_id: str
    tool_name: str
    result: ToolResult
    inner_calls: list[str] = Field(default_factory=list)
    """For a call that started a sub-agent: the indeterminate calls of that sub-agent, which it also answers for."""
    is_told: bool = False
    """Whether the call's own Run goes on with the result, so that its model needs no note."""

    @property
    def outcome(self) -> str:
        return f"{'took effect' if self.result.ok else 'failed'}: {as_text(self.result.content)}"

    @property
    def note(self) -> str:
        call = f"{self.tool_call_id} ({self.tool_name})"
        return f"A person has checked tool call {call}, whose outcome was unknown. It {self.outcome}"
