"""One attempt at a model call. Retrying is the caller's job, so that retries have one owner."""

import asyncio
import importlib
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..domain.config import Protocol
from ..domain.values import clean
from . import completions, messages, responses
from .classification import classify
from .concessions import NO_NATIVE_OUTPUT, REMEMBERED_SECONDS, SUSPECTED_SECONDS, Concession, Concessions, candidates
from .endpoints import Endpoint
from .errors import ModelError, ServerError
from .output_schemas import native_output
from .replies import OnDelta, Reader, Reply
from .requests import ModelRequest, token_limit
from .windows import Windows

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


def _changes_request(concession: Concession, endpoint: Endpoint, request: ModelRequest) -> bool:
    write = _ADAPTERS[endpoint.protocol][1]
    return write(concession.applied_to(endpoint), request) != write(endpoint, request)


def _shown(text: str, endpoint: Endpoint) -> str:
    return clean(endpoint.redact(text)[:_MAX_ERROR_CHARS])


class Models:
    """A worker's connections to model servers."""

    def __init__(self) -> None:
        self._transports: dict[str, Transport] = {}
        self._listings: dict[tuple[str, str], Listing | None] = {}
        self._loading = asyncio.Lock()
        self._concessions = Concessions()
        self._windows = Windows(self._fetch)

    async def stream(self, endpoint: Endpoint, request: ModelRequest, on_delta: OnDelta) -> Reply:
        """If the server refuses a field that the call can do without, the request is sent again without it."""
        endpoint = self._concessions.apply(endpoint, request)
        made: list[Concession] = []
        while True:
            reader = _ADAPTERS[endpoint.protocol][2](on_delta)
            outcome = await self._exchange(endpoint, request, reader)
            if isinstance(outcome, Reply):
                for helped in made:
                    self._concessions.remember(helped, endpoint, request, REMEMBERED_SECONDS)
                return outcome

            untried = (each for each in candidates(outcome, began=reader.size > 0) if each not in made)
            concession = next((each for each in untried if _changes_request(each, endpoint, request)), None)
            if concession is None:
                if outcome.status in (500, 501):  # It may have broken on the schema, so the caller's retry has none.
                    self._concessions.remember(NO_NATIVE_OUTPUT, endpoint, request, SUSPECTED_SECONDS)
                raise outcome
            if reader.size:  # Deltas have gone out, so only the caller can begin again.
                self._concessions.remember(concession, endpoint, request, SUSPECTED_SECONDS)
                outcome.kind = "malformed"
                raise outcome
            made.append(concession)
            endpoint = concession.applied_to(endpoint)

    def asks_for_native_output(self, endpoint: Endpoint, request: ModelRequest) -> bool:
        return native_output(request, self._concessions.apply(endpoint, request)) is not None

    async def context_window(self, endpoint: Endpoint) -> int:
        if window := endpoint.config.context_window or await self.served_window(endpoint):
            return window
        listing = await self._listing(endpoint)
        return (listing.model.context_window if listing else None) or DEFAULT_CONTEXT_WINDOW

    async def served_window(self, endpoint: Endpoint) -> int | None:
        """The window that the server itself reports, if it is of a kind that does."""
        return await self._windows.ask(endpoint)

    async def aclose(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()

    async def _exchange(self, endpoint: Endpoint, request: ModelRequest, reader: Reader) -> Reply | ModelError:
        transport, listing = await self._transport(endpoint.protocol), await self._listing(endpoint)
        path, headers, body = _ADAPTERS[endpoint.protocol][1](endpoint, request)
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
            self._windows.notice(endpoint, f"{reader.server} {reader.fingerprint}")
            return self._completed(reply, endpoint, listing)
        # Made anew outside the handlers, so that nothing which saw a key is chained to it.
        return ModelError(
            failure.kind,
            f"{endpoint.config.provider}/{endpoint.config.id}: {_shown(str(failure), endpoint)}",
            failure.retry_after,
            said=_shown(failure.said, endpoint),
            responded=failure.responded or reader.responded,
            status=failure.status,
        )

    def _completed(self, reply: Reply, endpoint: Endpoint, listing: "Listing | None") -> Reply:
        """The reply, with what its stream did not say."""
        usage, stop = reply.usage, reply.stop
        if usage.cost is None and listing:
            usage = usage.model_copy(update={"cost": listing.cost(usage)})
        if stop == "stop" and usage.total_tokens and usage.total_tokens == self._windows.known(endpoint):
            stop = "length"  # llama.cpp's Responses reports a reply that filled the window as completed.
        return replace(reply, usage=usage, stop=stop, reason=reply.reason and _shown(reply.reason, endpoint))

    async def _fetch(self, endpoint: Endpoint, url: str, body: dict[str, Any] | None) -> Any:
        return await (await self._transport(endpoint.protocol)).fetch(endpoint, url, body)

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
