"""Agents' configurations. Their secrets stay in the process that was given them, or in the host's own provider."""

import json
from typing import Any, NamedTuple, Protocol

from ..domain.callables import call
from ..domain.config import AgentConfig, ModelConfig
from ..domain.errors import InvalidArgument
from ..domain.lru import Lru
from ..domain.records import parse
from ..domain.secrecy import WITHHELD
from ..domain.values import checked_json, checked_key, digest, dumps, new_id
from ..store.blobs import Blobs, blob_row
from .credentials import Credentials

_SECRET_FIELDS = ("api_key", "headers", "base_url", "extra_body")
"""The settings of a model that may hold a credential."""


class ConfigProvider(Protocol):
    """Keeps immutable configurations. Its methods may be plain or async."""

    def put(self, config: AgentConfig) -> Any:
        """Keep a configuration, and return its token: a string of up to 256 bytes."""

    def resolve(self, token: str) -> Any:
        """The configuration, or `None`. It is called on the worker."""


class InMemoryConfigProvider:
    def __init__(self) -> None:
        self._configs: dict[str, AgentConfig] = {}

    async def put(self, config: AgentConfig) -> str:
        token = new_id("config")
        self._configs[token] = config
        return token

    async def resolve(self, token: str) -> AgentConfig | None:
        return self._configs.get(token)


class ConfigMissing(Exception):
    """This process cannot get a configuration or its secrets. The message says how to supply them."""


class Filed(NamedTuple):
    token: str
    blob: dict[str, Any] | None


def _plain_models(plain: dict[str, Any]) -> list[dict[str, Any]]:
    given = plain.get("model", [])
    return given if isinstance(given, list) else [given]


def public_form(config: AgentConfig) -> dict[str, Any]:
    """The configuration as JSON, with a marker in place of each secret."""
    plain = config.model_dump(exclude_defaults=True)
    for model, fields in zip(config.models, _plain_models(plain), strict=True):
        if model.api_key is not None:
            fields["api_key"] = WITHHELD
        if model.headers:
            fields["headers"] = dict.fromkeys(model.headers, WITHHELD)
        fields |= model.withheld_fields
    return dict(checked_json(plain, "The configuration"))


def content_hash(config: AgentConfig) -> str:
    """`api_key` and `headers` do not count. All of `base_url` and `extra_body` does, as stored hashes depend on it."""
    plain = config.model_dump(exclude_defaults=True)
    for fields in _plain_models(plain):
        fields.pop("api_key", None)
        fields.pop("headers", None)
        if fields.get("max_retries") == 4:  # Stored hashes leave it out, from when that was the default.
            del fields["max_retries"]
    return digest(checked_json(plain, "The configuration"))


def _has_secrets(config: AgentConfig) -> bool:
    return any(model.has_secrets for model in config.models)


def _lacks_secrets(stored: ModelConfig) -> bool:
    """Whether a stored model has markers. One that was stored with a key in its URL is whole."""
    in_body = bool(stored.extra_body) and WITHHELD in dumps(stored.extra_body)
    return stored.api_key is not None or bool(stored.headers) or WITHHELD in (stored.base_url or "") or in_body


class Configs:
    def __init__(self, blobs: Blobs, provider: ConfigProvider | None, credentials: Credentials) -> None:
        self._blobs, self._provider, self._credentials = blobs, provider, credentials
        self._stored: Lru[str, AgentConfig] = Lru(32 << 20)
        self._held: dict[str, dict[str, Any]] = {}
        """By Agent, then token: what was given here and nowhere else."""

    async def file(self, agent_id: str, config: AgentConfig, *, thin: bool) -> Filed:
        built_in = self._provider is None or type(self._provider) is InMemoryConfigProvider
        if thin and built_in and _has_secrets(config):
            raise InvalidArgument(
                "A thin client cannot pass model.api_key, model.headers, or a key in model.base_url or "
                "model.extra_body, since no worker could get them. Use model.api_key_env, the provider's URL "
                "variable, or a ConfigProvider that the workers share."
            )
        if self._provider is not None:
            return Filed(checked_key(await call(self._provider.put, config), "The ConfigProvider's token"), None)
        blob = blob_row(agent_id, dumps(public_form(config)))
        return Filed(blob["digest"], blob)

    def hold(self, agent_id: str, token: str, config: AgentConfig) -> None:
        """Keep what a restart loses. A repeated request supplies it again, under the token of the first."""
        for model in config.models:
            self._credentials.learn(model)
        in_memory = type(self._provider) is InMemoryConfigProvider
        if in_memory or (self._provider is None and _has_secrets(config)):
            self._held.setdefault(agent_id, {})[token] = config

    def copy(self, source_id: str, agent_id: str) -> None:
        if source_id in self._held:
            self._held[agent_id] = dict(self._held[source_id])

    def forget(self, agent_id: str) -> None:
        self._held.pop(agent_id, None)

    async def resolve(self, agent_id: str, token: str) -> AgentConfig:
        """Without its secrets, unless a provider keeps it."""
        if self._provider is not None:
            try:
                found = self._held.get(agent_id, {}).get(token) or await call(self._provider.resolve, token)
            except Exception as error:
                raise ConfigMissing(f"The ConfigProvider raised {type(error).__name__}.") from None
            if found is None:
                raise ConfigMissing("The ConfigProvider does not know this Agent's configuration. Supply it again.")
            return parse(AgentConfig, found, "configuration")
        if config := self._stored.get(token):
            return config
        text = await self._blobs.get(agent_id, token)
        if text is None:
            raise ConfigMissing(
                "This Agent's configuration is in a ConfigProvider. Pass it to the worker as `configs`."
            )
        return self._stored.put(token, AgentConfig.model_validate(json.loads(text)), len(text) + 5000)

    async def with_secrets(self, agent_id: str, token: str, model: ModelConfig, index: int) -> ModelConfig:
        """`index` is the model's place among those of its configuration."""
        held = self._held.get(agent_id, {}).get(token)
        if held is None and self._provider is None and _lacks_secrets(model):
            raise ConfigMissing(
                "This worker lacks the Agent's literal model.api_key or headers, or the key in its base_url or "
                "extra_body. Repeat create_agent() or update_agent_config() here with the same idempotency_key, or "
                "use model.api_key_env."
            )
        if held is None and self._provider is not None and model.has_secrets:
            held = await self.resolve(agent_id, token)
        if held and held.model:
            model = model.model_copy(update={name: getattr(held.models[index], name) for name in _SECRET_FIELDS})
        self._credentials.learn(model)
        return model
