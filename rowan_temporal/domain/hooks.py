"""What extensions' hooks are given, and what they may answer."""

from dataclasses import dataclass
from typing import Any, Literal

from .boundaries import Ending
from .calls import ToolResult

HookName = Literal[
    "run_start", "run_end", "before_phase", "after_phase", "before_prompt", "before_tool_call", "after_tool_call"
]


@dataclass(frozen=True)
class Deny:
    reason: str = ""


@dataclass(frozen=True)
class Ask:
    prompt: str = ""


@dataclass(frozen=True, kw_only=True)
class HookEvent:
    agent_id: str
    run_id: str
    agent_metadata: dict[str, Any]
    run_metadata: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class RunEndEvent(HookEvent):
    boundary: Ending


@dataclass(frozen=True, kw_only=True)
class PhaseEvent(HookEvent):
    phase: str
    payload: Any = None


@dataclass(frozen=True, kw_only=True)
class PromptEvent(HookEvent):
    phase: str
    system_prompt: str


@dataclass(frozen=True, kw_only=True)
class ToolCallEvent(HookEvent):
    tool_call_id: str
    tool_name: str
    args: dict[str, Any]
    result: ToolResult | None = None
    """For `after_tool_call`."""
