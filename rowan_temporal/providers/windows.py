"""The context window of a server that people run themselves. It is set at the server's start, so it must be asked."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ..domain.lru import Lru
from .endpoints import Endpoint
from .errors import ModelError
from .replies import tokens
from .table import PROVIDERS, ProviderRow

OLLAMA_DEFAULT = 4096
FRESH_SECONDS = 300
RETRY_SECONDS = 1
_MAX_SERVERS = 1024

Fetch = Callable[[Endpoint, str, dict[str, Any] | None], Awaitable[Any]]
"""Gets a URL, or posts to it. It gives the JSON, `None` for a refusal, and raises `ModelError` in an outage."""


@dataclass
class _Server:
    """What is known of one model on one server."""

    source: str | None
    window: int | None = None
    fresh_until: float = 0
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class Windows:
    """The windows that servers have reported to this worker."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._servers: Lru[str, _Server] = Lru(_MAX_SERVERS)

    async def ask(self, endpoint: Endpoint) -> int | None:
        server = self._server(endpoint)
        if server.source is None:
            return None
        async with server.asking:
            if server.fresh_until <= time.monotonic():
                try:
                    server.window = await _SOURCES[server.source](self._fetch, endpoint)
                    server.fresh_until = time.monotonic() + FRESH_SECONDS
                except ModelError:  # The model call that follows reports the outage.
                    server.fresh_until = time.monotonic() + RETRY_SECONDS
        return server.window

    def known(self, endpoint: Endpoint) -> int | None:
        return self._server(endpoint).window

    def notice(self, endpoint: Endpoint, signature: str) -> None:
        """Learn from a response which program serves an endpoint that was not configured under its name."""
        server = self._server(endpoint)
        if server.source is None and signature:
            rows = (row for row in PROVIDERS.values() if row.signature and row.signature in signature)
            server.source = next((row.window_source for row in rows), None)

    def _server(self, endpoint: Endpoint) -> _Server:
        key = f"{endpoint.row.name} {endpoint.origin}"
        return self._servers.get(key) or self._servers.put(key, _Server(_row_of(endpoint).window_source))


def _row_of(endpoint: Endpoint) -> ProviderRow:
    """Ollama truncates in silence, so it is known by its port even before its first response."""
    ollama = PROVIDERS["ollama"]
    return ollama if urlsplit(endpoint.address).port == urlsplit(ollama.base_url or "").port else endpoint.row


def _root(endpoint: Endpoint) -> str:
    return endpoint.address.rstrip("/").removesuffix("/v1")


def _entries(document: Any, name: str) -> list[dict[str, Any]]:
    entries = document.get(name) if isinstance(document, dict) else None
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


async def _from_model_list(fetch: Fetch, endpoint: Endpoint) -> int | None:
    """vLLM and llama.cpp list it with their models. llama.cpp serves its one model under any name."""
    models = _entries(await fetch(endpoint, f"{_root(endpoint)}/v1/models", None), "data")
    for model in models:
        if len(models) == 1 or model.get("id") == endpoint.config.id:
            return tokens(model, "max_model_len") or tokens(model, "meta", "n_ctx")
    return None


async def _from_ollama(fetch: Fetch, endpoint: Endpoint) -> int:
    """The window of the loaded model. What the model was trained for says nothing, as Ollama allots far less."""
    api, model = f"{_root(endpoint)}/api", endpoint.config.id

    async def loaded() -> int | None:
        for entry in _entries(await fetch(endpoint, f"{api}/ps", None), "models"):
            if str(entry.get("name") or entry.get("model")).lower() in (model.lower(), f"{model.lower()}:latest"):
                return tokens(entry, "context_length")
        return None

    if window := await loaded():
        return window
    shown = await fetch(endpoint, f"{api}/show", {"model": model})
    if not isinstance(shown, dict):
        return OLLAMA_DEFAULT
    facts = shown["model_info"] if isinstance(shown.get("model_info"), dict) else {}
    trained = next((tokens(facts, name) for name in facts if name.endswith(".context_length")), None)
    if trained and (shown.get("remote_host") or model.endswith((":cloud", "-cloud"))):
        return trained
    setting = re.search(r"^num_ctx\s+([1-9]\d{0,8})\s*$", str(shown.get("parameters")), re.MULTILINE)
    if setting:
        window = int(setting[1])
    else:
        await fetch(endpoint, f"{api}/generate", {"model": model, "stream": False})  # No prompt: it only loads.
        window = await loaded() or OLLAMA_DEFAULT
    return min(window, trained or window)


_SOURCES: dict[str, Callable[[Fetch, Endpoint], Awaitable[int | None]]] = {
    "models": _from_model_list,
    "ollama": _from_ollama,
}
