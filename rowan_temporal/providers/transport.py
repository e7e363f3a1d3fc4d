"""One HTTP exchange through a provider's SDK. It is slow to import, so only a thread imports this module."""

import asyncio
import importlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, cast

import aiohttp
import httpx2

from ..domain.values import MAX_MESSAGE_BYTES
from .connections import CONNECT_TIMEOUT, Http, request_headers, request_query
from .endpoints import Endpoint
from .errors import ModelError, ServerError
from .replies import Reader, loads
from .requests import encode

MAX_ERROR_BYTES = 64 << 10
MAX_EVENT_BYTES = 2 * MAX_MESSAGE_BYTES
"""One event may repeat the whole reply, escaped."""
MAX_IDLE_EVENTS = 20_000
LOOKUP_TIMEOUT = 5
IDLE_TIMEOUTS = 6
"""Keep-alives hold a stream open for this many times `timeout`, since a model may think unseen for long."""

_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "accept-encoding": "identity",
    "user-agent": "rowan-temporal",
}


class _Body(httpx2.AsyncByteStream):
    """A response's bytes, cut off once too many, or too much time, have gone by without adding to the reply."""

    def __init__(self, response: httpx2.Response) -> None:
        self.progress: Callable[[], int] = lambda: 0
        self.patience = float(CONNECT_TIMEOUT)
        self.ending = b""
        self._stream = cast(httpx2.AsyncByteStream, response.stream)
        self._failed = not response.is_success

    @classmethod
    def install(cls, response: httpx2.Response) -> None:
        response.stream = response.extensions["rowan.body"] = cls(response)

    @staticmethod
    def of(response: httpx2.Response) -> "_Body":
        """It need not be `response.stream` any more, as Anthropic's SDK wraps that in a stream of its own."""
        return cast(_Body, response.extensions["rowan.body"])

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, idle, since = 0, 0, time.monotonic()
        async for chunk in self._stream:
            yield chunk
            idle += len(chunk)
            if self.progress() != size:
                size, idle, since = self.progress(), 0, time.monotonic()
            late = time.monotonic() - since > self.patience
            if self._failed and (late or idle > MAX_ERROR_BYTES):
                return
            if late or idle > MAX_EVENT_BYTES:
                raise _stalled()
        yield self.ending

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Http(Http):
    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        response = await super().send(request)
        _Body.install(response)  # Before the SDK reads an error's body.
        return response


class Transport:
    """The client of one SDK."""

    def __init__(self, package: str) -> None:
        self._sdk = sdk = importlib.import_module(package)
        self._http = _Http()
        options = {
            "api_key": "unused",
            "base_url": "http://unused.invalid",
            "max_retries": 0,
            "http_client": self._http,
        }
        self._client = (
            sdk.AsyncOpenAI(**options) if package == "openai" else sdk.AsyncAnthropic(**options, open_telemetry=False)
        )

    async def exchange(self, endpoint: Endpoint, path: str, extra: dict[str, str], body: bytes, reader: Reader) -> None:
        timeout = endpoint.config.timeout
        url = endpoint.address.rstrip("/") + path
        with self._calling(endpoint, extra):
            response = await self._client.post(
                url, content=body, cast_to=httpx2.Response, stream=True, options={"timeout": timeout}
            )
            reader.responded, reader.server = True, response.headers.get("server", "")
            try:
                await _read(response, reader, timeout)
            finally:
                await response.aclose()

    async def fetch(self, endpoint: Endpoint, url: str, body: dict[str, Any] | None) -> Any:
        """Get a document from the endpoint's server, or post one. It gives `None` if the server refuses."""
        # A post may have to wait for a model to load.
        method, content, patience = (
            ("POST", encode(body), endpoint.config.timeout) if body else ("GET", b"", LOOKUP_TIMEOUT)
        )
        with self._calling(endpoint, {}):
            request = self._http.build_request(
                method, url, content=content, timeout=min(patience, endpoint.config.timeout)
            )
            async with aclosing(await self._http.send(request)) as response:
                if response.status_code in (429, 502, 503, 504):
                    raise ModelError("transient", f"The model server sent HTTP {response.status_code}.")
                _Body.of(response).patience = patience
                return _document(await _read_bytes(response)) if response.is_success else None

    @contextmanager
    def _calling(self, endpoint: Endpoint, extra: dict[str, str]) -> Iterator[None]:
        """Give the requests inside the endpoint's credentials, and turn their errors into ours."""
        headers = _HEADERS | ({"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}) | extra
        headers_token = request_headers.set(headers | dict(endpoint.headers))
        query_token = request_query.set(endpoint.query)
        try:
            yield
        except self._sdk.APIStatusError as error:
            raise ServerError(_document(error.response.content), error.status_code, error.response.headers) from None
        except self._sdk.APIConnectionError as error:
            raise _failure(error.__cause__ or error, endpoint) from None
        except (aiohttp.ClientError, httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise _failure(error, endpoint) from None
        finally:
            request_headers.reset(headers_token)
            request_query.reset(query_token)

    async def aclose(self) -> None:
        await self._client.close()


def _failure(error: BaseException, endpoint: Endpoint) -> ModelError:
    """aiohttp's own words may quote a URL, and a proxy's holds its password."""

    def unreachable(reason: object) -> ModelError:
        advice = "Start the server, or correct model.base_url."
        return ModelError("unreachable", f"Cannot connect to {endpoint.address} ({reason}). {advice}")

    match error:
        case ModelError():
            return error
        case httpx2.InvalidURL() | aiohttp.InvalidURL():
            return ModelError("config", "model.base_url, or the proxy's URL, is not valid. Correct it.")
        case aiohttp.ClientConnectorError():
            return unreachable(error.os_error)
        case aiohttp.ClientHttpProxyError():
            return unreachable(f"the proxy sent HTTP {error.status}")
        case aiohttp.ConnectionTimeoutError():
            return unreachable("timed out")
        case TimeoutError():
            silence = f"The model server was silent for {endpoint.config.timeout:g} s."
            return ModelError("transient", f"{silence} If it is only slow, raise model.timeout.")
        case httpx2.SSEError():
            return ModelError("rejected", f"The reply passed the limit of 16 MiB. {error}")
    reason = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return ModelError("transient", f"The connection to the model server broke: {reason or type(error).__name__}")


async def _read(response: httpx2.Response, reader: Reader, timeout: float) -> None:
    body = _Body.of(response)
    body.progress, body.patience = lambda: reader.size, IDLE_TIMEOUTS * timeout
    content_type = response.headers.get("content-type", "").lower()
    if "json" in content_type or "html" in content_type:
        await _read_whole(response, reader)
    else:
        await _read_events(response, body, reader)
        if content_type and "event-stream" not in content_type and not reader.events:
            raise _not_a_model()


async def _read_events(response: httpx2.Response, body: _Body, reader: Reader) -> None:
    # The SDKs' own iterators hide the end marker, without which a whole reply looks like a dropped one, and put no
    # limit on an event. This is the parser of the HTTP library beneath them.
    response.headers["content-type"], response.encoding = "text/event-stream", "utf-8-sig"
    if "content-encoding" not in response.headers:
        body.ending = b"\n\n"  # Some servers leave their last event open.
    source = httpx2.EventSource(response, max_event_size=MAX_EVENT_BYTES)
    async with aclosing(cast(AsyncGenerator[httpx2.ServerSentEvent], aiter(source))) as events:
        size = idle = 0
        try:
            async for event in events:
                reader.feed(event.event, event.data)
                if reader.ended:
                    break
                idle = idle + 1 if reader.size == size else 0
                size = reader.size
                if idle > MAX_IDLE_EVENTS:
                    raise _stalled()
        except aiohttp.ClientError:
            if reader.stop is None:  # Otherwise only usage was still to come.
                raise
        # A connection is used again only if its response was read to the end.
        with suppress(TimeoutError, aiohttp.ClientError, httpx2.HTTPError, ModelError):
            async with asyncio.timeout(0.25):
                async for _ in events:
                    pass


async def _read_bytes(response: httpx2.Response) -> bytes:
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > MAX_EVENT_BYTES:  # Counted again here, as the body may be compressed.
            raise ModelError("rejected", "The reply passed the limit of 16 MiB. Set model.max_tokens.")
    return bytes(content)


async def _read_whole(response: httpx2.Response, reader: Reader) -> None:
    document = _document(await _read_bytes(response))
    if isinstance(document, dict):
        if document.get("error"):
            raise ServerError(document, response.status_code, response.headers)
        reader.whole(document)
    elif isinstance(document, str) and document.startswith(("data:", "event:")):  # A stream under the wrong label.
        headers = {"content-type": "text/event-stream; charset=utf-8"}
        for event in httpx2.EventSource(httpx2.Response(200, headers=headers, text=document, request=response.request)):
            reader.feed(event.event, event.data)
    if reader.stop is None:
        raise _not_a_model()


def _document(content: bytes) -> Any:
    text = content.decode("utf-8-sig", errors="replace")
    try:
        return loads(text)
    except (ValueError, RecursionError):
        return text


def _not_a_model() -> ModelError:
    return ModelError("config", "The server's answer is not a model's. Check model.base_url and model.protocol.")


def _stalled() -> ModelError:
    return ModelError("malformed", "The model's stream went on without adding to its reply.")
