"""Tool calls: their states, results and progress."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from .messages import ImagePart
from .records import Record, Strict

CallState = Literal["pending", "running", "suspended", "completed", "failed", "indeterminate"]

CALL_TRANSITIONS: dict[CallState, tuple[CallState, ...]] = {
    "pending": ("running", "failed"),
    "running": ("completed", "failed", "indeterminate", "suspended"),
    "suspended": ("running", "failed", "indeterminate"),
    "completed": (),
    "failed": (),
    "indeterminate": (),
}


class ToolError(Exception):
    """Raise it from a tool to say that the call failed and had no unknown effect. The model reads the message."""


class ToolResult(Strict):
    ok: bool = True
    content: Any = None
    images: list[ImagePart] = Field(default_factory=list)


class Presentation(Strict):
    """How to display a call, from a tool's `present` function."""

    title: str | None = None
    content: Any = None
    locations: list[Any] = Field(default_factory=list)


class Progress(Strict):
    model_config = ConfigDict(strict=True)

    progress: float
    total: float | None = None
    message: str | None = None
    meta: dict[str, Any] | None = Field(default=None, alias="_meta")


class ToolCall(Record):
    id: str
    name: str
    args: dict[str, Any]
    state: CallState
    result: ToolResult | None = None
    presentation: Presentation | None = None
