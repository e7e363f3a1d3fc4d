"""From the options of `run` and `chat` to an Agent's configuration."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from ..domain.config import EVERY_EFFECT, AgentConfig, ModelConfig, Sandbox
from ..domain.records import parse
from ..domain.resources import Skipped
from ..providers import PROVIDERS, MissingCredential, resolve_endpoint
from ..resources.builtins import DEFINITION
from ..resources.files import read_agents
from .exits import Refusal
from .keyboard import is_attended
from .workspace import Workspace

NO_MODEL = "No model is chosen. Give --model PROVIDER/ID, such as openai/gpt-4o, or set ROWAN_MODEL."

# The library's messages name its settings, which have other names here.
_WORDS = {
    "model.api_key, or a variable named by model.api_key_env": "a variable named by --api-key-env",
    "both model.protocol and model.base_url": "--base-url",
    "model.base_url": "--base-url",
    "model.context_window": "--context-window",
    "model.max_tokens": "--max-tokens",
    "model.timeout": "--timeout",
    "model.retry_for": "--retry-for",
    "model.protocol": "--protocol",
    "model.id": "--model",
    "model.provider": "The provider",
    " on the worker": "",
    " Find out what happened, and record it with resolve_tool_call().": "",  # The report gives the commands.
}


@dataclass(frozen=True)
class ModelChoice:
    """The options that choose a model. They are stored with a Run, under these names."""

    name: str | None = None
    base_url: str | None = None
    protocol: str | None = None
    api_key_env: str | None = None
    context_window: int | None = None
    max_tokens: int | None = None
    thinking: str | None = None
    timeout: float | None = None
    retry_for: float | None = None
    fallbacks: Sequence[str] = ()

    @classmethod
    def of(cls, names: list[str] | None, *options: Any) -> Self:
        """The variable is read here, as typer would split it at spaces, which an id may hold."""
        names = names or [name for name in os.environ.get("ROWAN_MODEL", "").split(",") if name.strip()]
        return replace(cls(names[0] if names else None, *options), fallbacks=tuple(names[1:]))

    def or_else(self, other: "ModelChoice") -> "ModelChoice":
        """The other choice with these settings, unless this one names a model, a server or a key."""
        if self.name or self.base_url or self.protocol or self.api_key_env:
            return self
        return replace(other, **{name: value for name, value in vars(self).items() if value not in (None, ())})

    def each(self) -> list["ModelChoice"]:
        """One choice for each model. A server's options go to one provider, so that no other gets its key."""
        if not (self.name and self.fallbacks):
            return [self]
        names = [self.name, *self.fallbacks]
        providers = [name.strip().partition("/")[0] for name in names]
        described = next((each for each in providers if self.base_url and each not in PROVIDERS), providers[0])
        plain = replace(self, base_url=None, protocol=None, api_key_env=None, context_window=None)
        return [
            replace(self if provider == described else plain, name=name, fallbacks=())
            for name, provider in zip(names, providers, strict=True)
        ]

    def config(self) -> ModelConfig:
        if not self.name:
            raise Refusal(NO_MODEL)
        named = parse(ModelConfig, self.name, "--model")
        usual = "openai-completions" if self.base_url and named.provider not in PROVIDERS else None
        fields = {**vars(self), "provider": named.provider, "id": named.id, "protocol": self.protocol or usual}
        del fields["name"], fields["fallbacks"]
        return parse(ModelConfig, {name: value for name, value in fields.items() if value is not None}, "option")


@dataclass(frozen=True)
class SandboxChoice:
    """What the options give the core tools beyond the workspace."""

    is_off: bool
    network: bool
    read: list[Path]
    write: list[Path]
    env: list[str]

    def config(self) -> Sandbox | Literal["none"]:
        if self.is_off and (self.network or self.read or self.write or self.env):
            raise Refusal("The --allow options widen the sandbox, and --no-sandbox removes it. Give one or the other.")
        if self.is_off:
            return "none"
        if not all(name.isascii() and name.isidentifier() for name in self.env):
            raise Refusal("--allow-env takes a variable's name alone, such as NPM_TOKEN. Export its value first.")
        return parse(
            Sandbox, {"network": self.network, "read": self.read, "write": self.write, "env": self.env}, "option"
        )


@dataclass(frozen=True)
class Choices:
    """The options of `run` and `chat`."""

    model: ModelChoice
    sandbox: SandboxChoice
    agent: str | None
    yes: bool
    on_indeterminate: str | None
    latest: bool
    resume: str | None
    worker: bool

    def config(self, workspace: Workspace) -> AgentConfig:
        """Approvals, the sandbox, the server and the key come from the options, never from the workspace's files."""
        name = self.agent or DEFINITION.name
        agents, skipped = read_agents(workspace.folder / "agents")
        definitions = {found.name: found for found in (DEFINITION, *agents)}
        if name not in definitions:
            raise Refusal(_why_missing(name, list(definitions), skipped))
        choice = self.model
        if "/" in (suggested := definitions[name].model or ""):
            choice = choice.or_else(ModelChoice(suggested))
        models = [each.config() for each in choice.each()]
        if self.worker and not (workspace.folder / "extensions").exists():  # An extension may add the provider.
            for model in models:
                describe_endpoint(model)
        fields = {
            "model": models if len(models) > 1 else models[0],
            "definition": name,
            "resource_view": workspace.view,
            "cwd": workspace.root,
            "sandbox": self.sandbox.config(),
            "approve": [] if self.yes else [EVERY_EFFECT],
            "on_indeterminate": self.on_indeterminate or ("ask" if is_attended() else "fail"),
        }
        return parse(AgentConfig, fields, "configuration")


def _why_missing(name: str, known: list[str], skipped: list[Skipped]) -> str:
    """A file may give its agent another name than its own, so any that did not load may be the one."""
    own = [file for file in skipped if name in (Path(file.path).stem, Path(file.path).parent.name)]
    reasons = "".join(f"\n{file.path}:{file.line}: {file.reason}" for file in own or skipped)
    if own:
        return f"The agent {name!r} could not be loaded.{reasons}"
    missing = f"There is no agent {name!r} in .rowan/agents/. Choose from: {', '.join(known)}."
    return f"{missing} These files could not be loaded:{reasons}" if skipped else missing


def describe_endpoint(model: ModelConfig) -> str:
    """Where this process would reach the model. It is refused if the URL or the key is missing."""
    try:
        endpoint = resolve_endpoint(model)
    except MissingCredential as error:
        raise Refusal(in_options(str(error))) from None
    key = f"the key in {endpoint.key_setting}" if endpoint.key else "no key"
    return f"{model.provider}/{model.id} at {endpoint.address}, with {key}"


def in_options(message: str) -> str:
    for setting, option in _WORDS.items():
        message = message.replace(setting, option)
    return message
