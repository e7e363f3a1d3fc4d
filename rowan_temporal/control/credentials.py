"""The credentials that this process knows of, which must not reach a tool's result or a stored error."""

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from ..domain.config import ModelConfig
from ..domain.secrecy import SHORTEST, searchable, secrets_in, secrets_in_variable
from ..domain.values import dumps, redact
from ..providers import ProviderRow, credential_variables

MANY = 300
"""With more keys than this, one slow pass over a text costs less than a quick pass for each key."""


class Credentials:
    """Collects secrets, and removes them from values. Any thread may use it."""

    def __init__(self) -> None:
        self.more: Callable[[], Iterable[str]] = tuple
        """Gives the secrets of the MCP servers that are loaded."""
        self._lock = threading.Lock()
        self._key_variables = credential_variables()
        self._literals: set[str] = set()
        self._by_ending: dict[str, set[str]] = {}
        """The literals, by how they end when written as JSON."""

    def add(self, *values: str | None) -> None:
        """Each is a key, or a URL that may hold one."""
        self._keep(secret for value in values if value for secret in secrets_in("key", value))

    def learn(self, model: ModelConfig | None) -> None:
        if model:
            self._keep(model.secrets)
            if model.api_key_env:
                with self._lock:
                    self._key_variables.add(model.api_key_env)

    def learn_providers(self, rows: Iterable[ProviderRow]) -> None:
        rows = list(rows)
        self.add(*(row.base_url for row in rows))
        with self._lock:
            self._key_variables |= credential_variables(rows)

    def redact(self, value: Any) -> Any:
        return redact(value, searchable({*self._literals_in(value), *self.more(), *self._in_environment()}))

    def _keep(self, secrets: Iterable[str]) -> None:
        with self._lock:
            for literal in searchable(set(secrets) - self._literals):
                self._literals.add(literal)
                self._by_ending.setdefault(dumps(literal)[:-1][-SHORTEST:], set()).add(literal)

    def _literals_in(self, value: Any) -> list[str]:
        """At least those that are in this JSON value."""
        with self._lock:
            if len(self._literals) <= MANY:
                return list(self._literals)
        text = dumps(value)
        pieces = (text[at : at + SHORTEST] for at in range(len(text)))
        endings = {piece for piece in pieces if piece in self._by_ending}
        with self._lock:
            return [literal for ending in endings for literal in self._by_ending[ending]]

    def _in_environment(self) -> set[str]:
        """Every variable is judged, since one may hold the key of an Agent that this worker has not met yet."""
        found: set[str] = set()
        for name in os.environ:
            value = os.environ.get(name, "")
            found |= secrets_in("key", value) if name in self._key_variables else secrets_in_variable(name, value)
        return found
