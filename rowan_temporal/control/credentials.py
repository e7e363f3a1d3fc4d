"""The runtime's own credentials, which must reach neither a tool's result nor a command's environment."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from ..domain.config import ModelConfig
from ..domain.values import redact
from ..providers import ProviderRow, credential_variables

SHORTEST = 8
"""Anything shorter would be found in innocent text."""

_VARIABLES = ("TEMPORAL_API_KEY", "TEMPORAL_CODEC_AUTH", "TEMPORAL_TLS_CLIENT_KEY_DATA", "PGPASSWORD")
_WITHHELD_PREFIXES = ("TEMPORAL_TLS_", "TEMPORAL_GRPC_META_", "TEMPORAL_CONFIG_FILE", "ROWAN_STORE", "PGPASSFILE")


class Credentials:
    def __init__(self) -> None:
        self.variables = {*credential_variables(), *_VARIABLES}
        self.more: Callable[[], Iterable[str]] = tuple
        self._literals: set[str] = set()

    def add(self, *values: str | None) -> None:
        for value in filter(None, values):
            scheme, _, token = value.strip().partition(" ")
            self._literals.add(token if scheme.lower() in ("bearer", "basic") else value.strip())

    def learn(self, model: ModelConfig | None) -> None:
        if model:
            self.add(*(s.get_secret_value() for s in (model.api_key, *model.headers.values()) if s is not None))
            if model.api_key_env:
                self.variables.add(model.api_key_env)

    def learn_providers(self, rows: Iterable[ProviderRow]) -> None:
        self.variables |= credential_variables(rows)

    def redact(self, value: Any) -> Any:
        return redact(value, self._values())

    def environment(self) -> dict[str, str]:
        values = self._values()
        return {
            name: value
            for name, value in os.environ.items()
            if name not in self.variables
            and not name.startswith(_WITHHELD_PREFIXES)
            and (name == "PATH" or not any(secret in value for secret in values))
        }

    def _values(self) -> list[str]:
        values = {*self._literals, *self.more(), *(os.environ.get(name, "").strip() for name in self.variables)}
        return sorted((value for value in values if len(value) >= SHORTEST), key=len, reverse=True)
