"""One attempt at a model call. Retrying is the caller's job, so that retries have one owner."""

import asyncio
import importlib
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ..domain.config import Protocol
from ..domain.values import clean
from . import completions, messages, responses
from .classification import classify
from .endpoints import Endpoint
from .errors import ModelError, ServerError
from .replies import OnDelta, Reader, Reply
from .requests import ModelRequest, token_limit

if TYPE_CHECKING:
    from .catalog import Listing
    from .transport import Transport

DEFAULT_CONTEXT_WINDOW = 128_000
_MAX_LISTINGS = 1024
_MAX_ERROR_CHARS = 1500

MALFORMED = (ValueError, TypeError, AttributeError, LookupError, RecursionError)
"""The readers index into whatever JSON arrives, and leave a wrong shape to one handler."""

Writer = Callable[[Endpoint, ModelRequest], tuple[str, dict[str, str], bytes]]
"""Gives a request's path, headers and body."""

_ADAPTERS: dict[Protocol, tuple[str, Writer, Callable[[OnDelta], Reader]]] = {
    "openai-completions": ("openai", completions.write, completions.CompletionsReader),
    "openai-responses": ("openai", responses.write, responses.ResponsesReader),
    "anthropic-messages": ("anthropic", messages.write, messages.MessagesReader),
}
# Two threads that import one package's modules in different orders can each see the other's half-made.
_importing = threading.Lock()


def preload(protocol: Protocol) -> None:
    """Import what a protocol needs. It blocks for a second or two, so call it in a thread."""
    with _importing:
        for module in (_ADAPTERS[protocol][0], ".transport", ".catalog"):
            importlib.import_module(module, __package__)


def _open_transport(protocol: Protocol) -> "Transport":
    preload(protocol)
    from .transport import Transport

    return Transport(_ADAPTERS[protocol][0])


def _find_listing(endpoint: Endpoint) -> "Listing | None":
    with _importing:
        from .catalog import find
    return find(endpoint)


def _shown(text: str, endpoint: Endpoint) -> str:
    return clean(endpoint.redact(text)[:_MAX_ERROR_CHARS])


class Models:
    """A worker's connections to model servers."""

    def __init__(self) -> None:
        self._transports: dict[str, Transport] = {}
        self._listings: dict[tuple[str, str], Listing | None] = {}
        self._loading = asyncio.Lock()

    async def stream(self, endpoint: Endpoint, request: ModelRequest, on_delta: OnDelta) -> Reply:
        _, write, read = _ADAPTERS[endpoint.protocol]
        transport, listing = await self._transport(endpoint.protocol), await self._listing(endpoint)
        path, headers, body = write(endpoint, request)
        reader = read(on_delta)
        try:
            await transport.exchange(endpoint, path, headers, body, reader)
            reply = reader.reply(token_limit(request, endpoint.config))
        except ServerError as error:
            failure = classify(error, endpoint.key_setting, endpoint.config.id)
        except ModelError as error:
            failure = error
        except MALFORMED as error:
            reason = f"{type(error).__name__}: {error}"
            failure = ModelError("malformed", f"The model's stream is not valid {endpoint.protocol} ({reason}).")
        else:
            cost = listing.cost(reply.usage) if listing else None
            return reply if cost is None else replace(reply, usage=reply.usage.model_copy(update={"cost": cost}))
        # Made anew outside the handlers, so that nothing which saw a key is chained to it.
        raise ModelError(
            failure.kind,
            f"{endpoint.config.provider}/{endpoint.config.id}: {_shown(str(failure), endpoint)}",
            failure.retry_after,
            said=_shown(failure.said, endpoint),
            responded=failure.responded or reader.responded,
        )

    async def context_window(self, endpoint: Endpoint) -> int:
        if endpoint.config.context_window:
            return endpoint.config.context_window
        listing = await self._listing(endpoint)
        return (listing.model.context_window if listing else None) or DEFAULT_CONTEXT_WINDOW

    async def aclose(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()

    async def _transport(self, protocol: Protocol) -> "Transport":
        package = _ADAPTERS[protocol][0]
        if package not in self._transports:
            async with self._loading:
                if package not in self._transports:
                    self._transports[package] = await asyncio.to_thread(_open_transport, protocol)
        return self._transports[package]

    async def _listing(self, endpoint: Endpoint) -> "Listing | None":
        key = (endpoint.config.provider, endpoint.origin)
        if key not in self._listings:
            async with self._loading:
                if key not in self._listings:
                    if len(self._listings) >= _MAX_LISTINGS:
                        del self._listings[next(iter(self._listings))]
                    self._listings[key] = await asyncio.to_thread(_find_listing, endpoint)
        return self._listings[key]
