"""What one source holds: as the store records it, and with its code as this process loaded it."""

import inspect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from ..domain.errors import InvalidArgument, ResourceCollision
from ..domain.records import Record, parse
from ..domain.resources import AgentDefinition, Phase, Skill, ToolSpec
from ..domain.routing import RESERVED_PHASES
from ..domain.values import checked_json
from ..tools import McpConnection, Tool
from .fingerprint import fingerprint

MAX_SOURCE_BYTES = 64 << 20


class Contents(Record):
    agents: list[AgentDefinition] = Field(default_factory=list)
    tools: list[ToolSpec] = Field(default_factory=list)
    skills: list[Skill] = Field(default_factory=list)
    phases: list[Phase] = Field(default_factory=list)
    extensions: list[str] = Field(default_factory=list)

    def names(self) -> list[str]:
        resources: Iterable[Any] = (*self.agents, *self.tools, *self.skills, *self.phases)
        return self.extensions or [resource.name for resource in resources]

    def checked(self, source_id: str) -> "Contents":
        """Refuse duplicate and reserved names, and what cannot be stored."""
        for kind, reserved in (("agents", ()), ("tools", ("route",)), ("skills", ()), ("phases", RESERVED_PHASES)):
            counts = Counter(resource.name for resource in getattr(self, kind))
            if names := [name for name, count in counts.items() if count > 1 or name in reserved]:
                raise ResourceCollision(
                    f"Source {source_id!r} was not loaded: among its {kind}, {', '.join(names)} is "
                    f"{'reserved' if names[0] in reserved else 'used twice'}. Rename it.",
                    names=names,
                )
        plain = checked_json(self.model_dump(exclude_defaults=True), f"Source {source_id!r}", MAX_SOURCE_BYTES)
        return Contents.model_validate(plain)


@dataclass
class Code:
    """One load of a source."""

    tools: dict[str, Tool] = field(default_factory=dict)
    phases: dict[str, Phase] = field(default_factory=dict)
    connections: Sequence[McpConnection] = ()
    revision: int = 0
    replaced_at: float | None = None


def as_phase(value: Any) -> Phase:
    phase = parse(Phase, value, "phase")
    if phase.run is None:
        return phase.model_copy(update={"fingerprint": None})
    if not any(map(inspect.iscoroutinefunction, (phase.run, inspect.unwrap(phase.run), type(phase.run).__call__))):
        raise InvalidArgument(f"run of phase {phase.name} must be an `async def` function.")
    stands_for = f"version {phase.version}" if phase.version else f"source {fingerprint(phase.run)}"
    return phase.model_copy(update={"fingerprint": stands_for})
