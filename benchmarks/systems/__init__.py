"""The systems under test. Each module has `serve(setting)`, a context manager that yields a `RunAgent`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class System:
    module: str
    temporal: bool
    peer: bool = True
    tuned: bool = False
    """A variant with an option that is not the system's default."""


SYSTEMS = {
    "rowan": System("rowan", temporal=True, peer=False),
    "rowan-local": System("rowan", temporal=True, peer=False, tuned=True),
    "skeleton": System("skeleton", temporal=True, peer=False),
    "openai-agents": System("openai_agents", temporal=True),
    "openai-agents-local": System("openai_agents", temporal=True, tuned=True),
    "pydantic-ai": System("pydantic_ai_temporal", temporal=True),
    "pydantic-ai-dbos": System("pydantic_ai_dbos", temporal=False),
    "langgraph": System("langgraph_sqlite", temporal=False),
    "langgraph-delta": System("langgraph_sqlite", temporal=False, tuned=True),
}


@dataclass(frozen=True)
class Setting:
    model_url: str
    temporal: str
    database: Path
    """Where the system's own SQLite file goes, if it has one."""
    tuned: bool


@dataclass(frozen=True)
class Finished:
    answer: str | None
    """`None` if Temporal terminated the workflow at its history limit."""
    workflow_id: str | None = None


RunAgent = Callable[[str], Awaitable[Finished]]
"""Runs one prompt to its end, in a new conversation."""
