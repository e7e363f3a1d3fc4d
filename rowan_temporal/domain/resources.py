"""Resources, as they are loaded and as the store records them. Code is recorded by name, never by content."""

import os
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from .records import Record, Strict

Kind = Literal["agents", "tools", "skills", "phases", "extensions"]
PathText = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]
Name = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f\x7f]+$")]


class PhaseSelection(Strict):
    entry_phase_id: str | None = None
    phase_ids: list[str] | None = None


class AgentDefinition(Strict):
    """Selects resources by name: `None` takes all, and `[]` none."""

    name: Name
    description: str = ""
    prompt: str = ""
    tools: list[str] | None = None
    skills: list[str] | None = None
    contexts: list[str] | None = None
    phases: PhaseSelection | None = None
    agents: list[str] | None = None
    """Definitions to offer to the model as sub-agents. Unlike the other lists, `None` takes none."""
    model: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class Skill(Strict):
    name: Name
    description: str = ""
    content: str = ""
    """The instructions, without frontmatter."""
    path: PathText | None = None
    """The absolute path of its SKILL.md, if it came from a file."""
    metadata: dict[str, Any] = Field(default_factory=dict)


class Phase(Strict):
    """A Markdown phase, or with `run` a code phase."""

    name: Name
    description: str = ""
    content: str = ""
    """The instructions of a Markdown phase."""
    tools: list[str] | None = None
    skills: list[str] | None = None
    target: str | None = None
    input: dict[str, Any] = Field(default_factory=dict)
    """Defaults for the payload."""
    model: str | None = None
    isolated: bool = False
    version: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    run: Callable[[Any], Awaitable[Any]] | None = Field(default=None, exclude=True, repr=False)
    fingerprint: str | None = None
    """Stands for the source of `run`. It is filled in on loading."""


class ToolSpec(Record):
    name: str
    description: str = ""
    parameters: dict[str, Any]
    read_only: bool = False
    idempotent: bool = False
    confirms: bool = False
    """Whether it has a `confirm` function."""
    quick: bool | None = None
    """Whether it may run as a local activity. `None` leaves that to what the worker has seen of it."""
    timeout: float = 3600
    task_queue: str | None = None


class Skipped(Record):
    path: str
    line: int
    reason: str


class LoadResult(Record):
    registered: list[str]
    skipped: list[Skipped]
