"""From the options of `run` and `chat` to an Agent's configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..domain.config import EVERY_EFFECT, AgentConfig, ModelConfig, Sandbox
from ..domain.records import parse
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
    "model.protocol": "--protocol",
    "model.id": "--model",
    "model.provider": "The provider",
    " on the worker": "",
    " Find out what happened, and record it with resolve_tool_call().": "",  # The report gives the commands.
}


@dataclass(frozen=True)
class ModelChoice:
    name: str | None = None
    base_url: str | None = None
    protocol: str | None = None
    api_key_env: str | None = None
    context_window: int | None = None
    max_tokens: int | None = None
    thinking: str | None = None
    timeout: float | None = None

    def config(self) -> ModelConfig:
        if not self.name:
            raise Refusal(NO_MODEL)
        named = parse(ModelConfig, self.name, "--model")
        usual = "openai-completions" if self.base_url and named.provider not in PROVIDERS else None
        fields = {**vars(self), "provider": named.provider, "id": named.id, "protocol": self.protocol or usual}
        del fields["name"]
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
        definitions = {found.name: found for found in (DEFINITION, *read_agents(workspace.folder / "agents")[0])}
        if name not in definitions:
            raise Refusal(f"There is no agent {name!r} in .rowan/agents/. Choose from: {', '.join(definitions)}.")
        choice = self.model
        if choice == ModelChoice() and "/" in (suggested := definitions[name].model or ""):
            choice = ModelChoice(suggested)
        model = choice.config()
        if self.worker and not (workspace.folder / "extensions").exists():  # An extension may add the provider.
            describe_endpoint(model)
        fields = {
            "model": model,
            "definition": name,
            "resource_view": workspace.view,
            "cwd": workspace.root,
            "sandbox": self.sandbox.config(),
            "approve": [] if self.yes else [EVERY_EFFECT],
            "on_indeterminate": self.on_indeterminate or ("ask" if is_attended() else "fail"),
        }
        return parse(AgentConfig, fields, "configuration")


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
