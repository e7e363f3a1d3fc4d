"""The runtime's own credentials, which must reach neither a tool's result nor a command's environment."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from ..domain.config import ModelConfig
from ..domain.values import dumps, redact
from ..providers import ProviderRow, credential_variables

SHORTEST = 8
"""Anything shorter would be found in innocent text."""
MANY = 300
"""With more keys than this, one slow pass over a text costs less than a quick pass for each key."""

_VARIABLES = ("TEMPORAL_API_KEY", "TEMPORAL_CODEC_AUTH", "TEMPORAL_TLS_CLIENT_KEY_DATA", "PGPASSWORD")
_WITHHELD_PREFIXES = ("TEMPORAL_TLS_", "TEMPORAL_GRPC_META_", "TEMPORAL_CONFIG_FILE", "ROWAN_STORE", "PGPASSFILE")


class Credentials:
    def __init__(self) -> None:
        self.variables = {*credential_variables(), *_VARIABLES}
        self.more: Callable[[], Iterable[str]] = tuple
        self._literals: set[str] = set()
        self._by_ending: dict[str, set[str]] = {}
        """The literals, by how they end when written as JSON."""

    def add(self, *values: str | None) -> None:
        for value in filter(None, values):
            scheme, _, token = value.strip().partition(" ")
            literal = token if scheme.lower() in ("bearer", "basic") else value.strip()
            if literal not in self._literals:
                self._literals.add(literal)
                self._by_ending.setdefault(dumps(literal)[:-1][-SHORTEST:], set()).add(literal)

    def learn(self, model: ModelConfig | None) -> None:
        if model:
            self.add(*(s.get_secret_value() for s in (model.api_key, *model.headers.values()) if s is not None))
            if model.api_key_env:
                self.variables.add(model.api_key_env)

    def learn_providers(self, rows: Iterable[ProviderRow]) -> None:
        self.variables |= credential_variables(rows)

    def redact(self, value: Any) -> Any:
        return redact(value, self._values(value))

    def environment(self) -> dict[str, str]:
        environ = dict(os.environ)
        values = self._values(environ)
        return {
            name: value
            for name, value in environ.items()
            if name not in self.variables
            and not name.startswith(_WITHHELD_PREFIXES)
            and (name == "PATH" or not any(secret in value for secret in values))
        }

    def _values(self, within: Any) -> list[str]:
        """Longest first, and at least those that are `within` this JSON value."""
        literals: Iterable[str] = self._literals
        if len(self._literals) > MANY:
            text = dumps(within)
            endings = self._by_ending.keys() & (text[at : at + SHORTEST] for at in range(len(text)))
            literals = (literal for ending in endings for literal in self._by_ending[ending])
        values = {*literals, *self.more(), *(os.environ.get(name, "").strip() for name in self.variables)}
        return sorted((value for value in values if len(value) >= SHORTEST), key=len, reverse=True)
