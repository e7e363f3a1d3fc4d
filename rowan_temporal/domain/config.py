"""An Agent's configuration."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from .records import Strict
from .resources import AgentDefinition, PathText
from .secrecy import secrets_in, secrets_in_json, withhold_from_json, withhold_from_url

Protocol = Literal["openai-responses", "openai-completions", "anthropic-messages"]
Placement = Literal["auto", "regular", "local"]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

EVERY_EFFECT = "*"
"""In `approve`, it stands for every tool that is not `read_only`."""


class ModelConfig(Strict):
    """A model and where to reach it. `"provider/id"` is accepted in its place."""

    provider: str = Field(min_length=1)
    id: str = Field(min_length=1)
    protocol: Protocol | None = None
    base_url: str | None = None
    api_key: SecretStr | None = None
    api_key_env: VariableName | None = None
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    context_window: int | None = Field(default=None, gt=0)
    """Default: the model's own if it is known, else 128,000."""
    max_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0)
    thinking: Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"] | bool | int | None = None
    """An effort level, on or off, or a budget in tokens. Default: whatever the provider does."""
    timeout: float = Field(default=300, gt=0)
    """Seconds of silence after which an attempt is given up."""
    max_retries: int | None = Field(default=None, ge=0)
    """The most attempts after a call's first. Default: as many as fit in `retry_for`."""
    retry_for: float = Field(default=3600, ge=0)
    """For how many seconds a Run waits out an outage or a rate limit."""
    extra_body: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        provider, _, model = value.strip().partition("/")
        if not model:
            raise ValueError('write a model as "provider/id", such as "openai/gpt-4o"')
        return {"provider": provider, "id": model}

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("must be a URL that starts with http:// or https://")
            if "@" in parts.netloc:
                raise ValueError("must not hold credentials, since it is stored; use api_key or headers")
        return url

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if self.api_key is not None and self.api_key_env is not None:
            raise ValueError("give api_key or api_key_env, not both")
        return self

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        yield from (dict(self) | self.withheld_fields).items()

    @property
    def withheld_fields(self) -> dict[str, Any]:
        """`base_url` and `extra_body` as they may be stored and shown, if they hold a credential."""
        public = {
            "base_url": self.base_url and withhold_from_url(self.base_url),
            "extra_body": withhold_from_json(self.extra_body),
        }
        return {name: value for name, value in public.items() if value != getattr(self, name)}

    @property
    def has_secrets(self) -> bool:
        """Whether some of it must stay out of the store."""
        return self.api_key is not None or bool(self.headers) or bool(self.withheld_fields)

    @property
    def secrets(self) -> set[str]:
        """The values in it that must be removed from other text."""
        found = secrets_in_json(self.extra_body) | secrets_in("base_url", self.base_url or "")
        for name, secret in [("api_key", self.api_key), *self.headers.items()]:
            if secret is not None:
                found |= secrets_in(name, secret.get_secret_value())
        return found


MAX_MODELS = 8
_MODELS: TypeAdapter[list[ModelConfig]] = TypeAdapter(
    Annotated[list[ModelConfig], Field(min_length=1, max_length=MAX_MODELS)], config={"defer_build": True}
)


class Limits(Strict):
    max_steps: int = Field(default=500, gt=0)
    """Model calls. It also bounds how many phases may follow each other without one."""
    max_tokens: int | None = Field(default=None, gt=0)
    max_cost: float | None = Field(default=None, gt=0)
    max_duration: float | None = Field(default=None, gt=0)
    """Seconds, not counting time spent waiting for people."""
    max_repeats: int = Field(default=20, gt=0)
    """How often in a row a model may make the same calls and get the same results, unless they are `read_only`."""


class Context(Strict):
    name: str = Field(min_length=1)
    value: Any


class ResourceView(Strict):
    """The ids of the sources that an Agent sees."""

    agents: list[str] = Field(default_factory=list)
    tools: list[str] = Field(default_factory=list)
    skills: list[str] = Field(default_factory=list)
    phases: list[str] = Field(default_factory=list)


class Sandbox(Strict):
    """What the core tools get beyond the default, which is `cwd` and the machine's programs."""

    read: list[PathText] = Field(default_factory=list)
    """Files and folders that they may read."""
    write: list[PathText] = Field(default_factory=list)
    """Files and folders that they may also change."""
    env: list[VariableName] = Field(default_factory=list)
    """The names of the worker's variables that a command gets."""
    network: bool = False


class AgentConfig(Strict):
    model: ModelConfig | list[ModelConfig] | None = None
    """One model, or several to fall back on in order. May be left out when the definition names one."""
    identity: str | None = None
    definition: (
        Annotated[AgentDefinition, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)] | None
    ) = None
    """A name to look up in the view. Any other field that is set overrides the one found."""
    resource_view: ResourceView = ResourceView()
    contexts: list[Context] = Field(default_factory=list)
    additional_contexts: list[Context] = Field(default_factory=list)
    cwd: PathText | None = None
    sandbox: Sandbox | Literal["none"] = Sandbox()
    approve: list[str] = Field(default_factory=list)
    approval_timeout: float | None = Field(default=None, gt=0)
    on_indeterminate: Literal["fail", "ask"] = "fail"
    """Whether a call with an unknown effect fails its Run, or makes it wait until a person has resolved the call."""
    limits: Limits = Limits()
    task_queue: str | None = Field(default=None, min_length=1)

    @field_validator("model", mode="wrap")
    @classmethod
    def _one_or_several(cls, value: Any, _: ValidatorFunctionWrapHandler) -> Any:
        """Left to the union, an error would be reported once for each of its forms."""
        if isinstance(value, list | tuple):
            return _MODELS.validate_python(value)
        return None if value is None else ModelConfig.model_validate(value)

    @property
    def models(self) -> list[ModelConfig]:
        return self.model if isinstance(self.model, list) else [self.model] if self.model else []

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.model is None and self.definition is None:
            raise ValueError('model is required, such as "openai/gpt-4o"')
        names = [context.name for context in self.contexts]
        if len(set(names)) != len(names):
            raise ValueError("contexts must have distinct names")
        return self
