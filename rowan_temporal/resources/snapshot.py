"""A snapshot: what a configuration's view and definition select from the sources that a Run pinned."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Generic, TypeVar

from ..domain.config import EVERY_EFFECT, AgentConfig, ModelConfig
from ..domain.errors import InvalidArgument
from ..domain.records import parse
from ..domain.resources import AgentDefinition, Phase, PhaseSelection, Skill, ToolSpec
from ..domain.routing import RESERVED_PHASES
from ..domain.runs import Pins, SourcePin
from ..tools import CORE_TOOLS
from . import builtins, prompts
from .contents import Contents
from .registry import origin

log = logging.getLogger("rowan_temporal")

T = TypeVar("T")
# What other agent tools write for "the caller's model", or for one that only they can name.
_MODEL_ALIASES = ("inherit", "default", "sonnet", "opus", "haiku")


class Unresolvable(Exception):
    """The configuration cannot work with these sources, so the Run fails at once."""


@dataclass(frozen=True)
class Sourced(Generic[T]):
    resource: T
    source: str | None = None
    """`None` for a built-in."""
    revision: int = 0


@dataclass(frozen=True)
class PhaseView:
    """What a phase may use, and what its model is shown."""

    tools: Mapping[str, Sourced[ToolSpec]]
    skills: Sequence[Skill]
    system: str
    offered: Sequence[ToolSpec]


class Snapshot:
    def __init__(self, config: AgentConfig, pins: Pins, sources: Sequence[tuple[SourcePin, Contents]]) -> None:
        """`config` holds no secrets: a snapshot is shared by the Agents that have the same one."""
        self.config = config
        self._sources = sources
        self._views: dict[tuple[str, bool], PhaseView] = {}
        self.extensions = {pin.source_id: contents.extensions for pin, contents in sources if contents.extensions}
        self.definitions: dict[str, Sourced[AgentDefinition]] = self._candidates("agents")
        definition = self.definition = self._definition(pins.definition or config.definition)
        self.models = config.models or [_definition_model(definition)]
        self.skills = _select(self._candidates("skills"), definition.skills, "skill")
        self.contexts = _select({context.name: context for context in config.contexts}, definition.contexts, "context")
        self._choose_tools(pins.allowed)
        # A sub-agent gets only the phases that it asks for, or it could enter the one that delegated to it.
        self._choose_phases(definition.phases or PhaseSelection(phase_ids=[] if pins.depth else None))

    def view(self, phase_name: str, *, routes: bool) -> PhaseView:
        if (phase_name, routes) not in self._views:
            phase = self.phases[phase_name].resource
            tools = _without(_select(self.tools, phase.tools, "tool"), phase.metadata)
            skills = [skill.resource for skill in _select(self.skills, phase.skills, "skill").values()]
            offered = [tool.resource for tool in tools.values()]
            if routes and self.routable:
                offered.append(builtins.route_tool(phase.resource for phase in self.phases.values()))
            if skills and "read" not in tools:
                offered.append(builtins.LIMITED_READ)
            system = prompts.system(self.definition.prompt, self.contexts.values(), skills)
            self._views[phase_name, routes] = PhaseView(tools, skills, system, offered)
        return self._views[phase_name, routes]

    def needs_approval(self, spec: ToolSpec, *, delegates: bool) -> bool:
        """Starting a sub-agent has no effect of its own: each of that one's calls is judged in its turn."""
        has_effect = not (spec.read_only or delegates)
        return spec.name.lower() in self._approve or (has_effect and EVERY_EFFECT in self._approve)

    def has_own_model(self, phase_name: str) -> bool:
        return self.model_for(phase_name, self.models[0]) is not self.models[0]

    def model_for(self, phase_name: str, model: ModelConfig) -> ModelConfig:
        """A phase's model keeps the Agent's server and key, unless it names another provider."""
        wanted = self.phases[phase_name].resource.model
        if not wanted or wanted.lower() in _MODEL_ALIASES:
            return model
        provider, _, model_id = wanted.partition("/")
        if model_id and provider != model.provider:
            return ModelConfig(provider=provider, id=model_id, retry_for=model.retry_for, max_retries=model.max_retries)
        return model.model_copy(update={"id": model_id or wanted})

    def _candidates(self, kind: str) -> dict[str, Any]:
        found: dict[str, Sourced[Any]] = {}
        for pin, contents in self._sources:
            source = origin(pin.kind, pin.source_id)
            for resource in getattr(contents, kind):
                if other := found.get(resource.name):
                    raise Unresolvable(
                        f"Resource collision: {resource.name!r} is in both {other.source} and {source}. "
                        "Rename one, or take a source out of resource_view."
                    )
                found[resource.name] = Sourced(resource, source, pin.revision)
        return dict(sorted(found.items()))

    def _definition(self, wanted: AgentDefinition | None) -> AgentDefinition:
        wanted = wanted or AgentDefinition(name=builtins.DEFINITION.name)
        overrides = {name: getattr(wanted, name) for name in wanted.model_dump(exclude_defaults=True)}
        if found := self.definitions.get(wanted.name):
            return found.resource.model_copy(update=overrides)
        if wanted.name == builtins.DEFINITION.name:
            return builtins.DEFINITION.model_copy(update=overrides)
        if wanted.prompt:  # Written in place.
            return wanted
        raise Unresolvable(
            f"There is no definition {wanted.name!r} in resource_view.agents, which has: "
            f"{', '.join(self.definitions) or 'none'}. Load it with load_agents(), or give it a prompt."
        )

    def _choose_tools(self, allowed: list[str] | None) -> None:
        definition, hosted = self.definition, self._candidates("tools")
        core = {name: Sourced(tool.spec) for name, tool in CORE_TOOLS.items()}
        candidates = {**core, **hosted} if self.config.cwd else hosted
        if needy := [name for name in definition.tools or () if name.lower() in core.keys() - candidates.keys()]:
            raise Unresolvable(f"The definition names the core tool {needy[0]}, which needs a workspace. Set `cwd`.")
        self.tools: dict[str, Sourced[ToolSpec]] = _select(candidates, definition.tools, "tool")
        self.delegates: dict[str, AgentDefinition] = {}
        for found in _select(self.definitions, definition.agents or [], "definition").values():
            spec = builtins.agent_tool(found.resource)
            if spec.name in (*candidates, *self.delegates, "route"):
                raise Unresolvable(f"Resource collision: the sub-agent {spec.name!r} has a tool's name. Rename one.")
            self.tools[spec.name], self.delegates[spec.name] = Sourced(spec), found.resource
        self.tools = _without(self.tools, definition.metadata)
        if allowed is not None:
            self.tools = {name: tool for name, tool in self.tools.items() if name in (*allowed, *self.delegates)}
        known = {name.lower() for name in (*core, *hosted, *self.definitions, *self.delegates, "delegate")}
        self._approve = {name.lower() for name in self.config.approve}
        if unknown := sorted(self._approve - known - {EVERY_EFFECT}):
            raise Unresolvable(f"`approve` names {unknown[0]!r}, which is no known tool. Fix the name.")

    def _choose_phases(self, selection: PhaseSelection) -> None:
        candidates = {**{name: Sourced(phase) for name, phase in builtins.PHASES.items()}, **self._candidates("phases")}
        self.entry = selection.entry_phase_id or "default"
        if self.entry not in candidates:
            raise Unresolvable(f"There is no entry phase {self.entry!r} in resource_view.phases. Load it, or fix it.")
        wanted = None if selection.phase_ids is None else [*selection.phase_ids, self.entry, *builtins.PHASES]
        self.phases: dict[str, Sourced[Phase]] = _select(candidates, wanted, "phase")
        self.routable = bool(self.phases.keys() - builtins.PHASES.keys())
        for name, phase in self.phases.items():
            if (target := phase.resource.target) and target not in (*self.phases, *RESERVED_PHASES):
                raise Unresolvable(f"Phase {name!r} has the target {target!r}, which is not among the Agent's phases.")


def _select(candidates: Mapping[str, T], names: Iterable[str] | None, what: str) -> dict[str, T]:
    """In the candidates' order, so that every phase's prompt starts the same way."""
    if names is None:
        return dict(candidates)
    folded = {name.lower(): name for name in candidates}
    chosen = {name: name if name in candidates else folded.get(name.lower()) for name in names}
    for name in (name for name, match in chosen.items() if match is None):
        log.warning("Skipped the %s %r, which is selected but not available.", what, name)
    matches = set(chosen.values())
    return {name: value for name, value in candidates.items() if name in matches}


def _without(tools: Mapping[str, T], metadata: Mapping[str, Any]) -> dict[str, T]:
    """A rule may have wildcards, and `mcp__server` stands for all of that server's tools."""
    rules = [str(rule).lower() for rule in metadata.get("disallowed_tools") or ()]
    rules += [f"{rule}__*" for rule in rules]
    return {name: tool for name, tool in tools.items() if not any(fnmatchcase(name.lower(), rule) for rule in rules)}


def _definition_model(definition: AgentDefinition) -> ModelConfig:
    try:
        return parse(ModelConfig, definition.model or "", "model")
    except InvalidArgument:
        raise Unresolvable(
            f'Neither the configuration nor the definition {definition.name!r} has a `model` such as "openai/gpt-4o".'
        ) from None
