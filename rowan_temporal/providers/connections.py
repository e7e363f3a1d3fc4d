"""The HTTP client that the providers' SDKs are given. It sends with aiohttp, which costs less a call and a chunk."""

import asyncio
import functools
import io
from collections.abc import AsyncIterator
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import aiohttp
import httpx2
from yarl import URL

from ..domain.proxies import proxy_for
from .errors import ModelError

CONNECT_TIMEOUT = 5
MAX_HEADER_BYTES = 64 << 10

request_headers: ContextVar[dict[str, str]] = ContextVar("request_headers")
"""The SDKs add credentials from the environment whatever the URL, and log their options. So they never see the real
headers, and theirs are never sent."""
request_query: ContextVar[str] = ContextVar("request_query")
"""They log URLs too, so they never see the query, which may hold a key."""


class Http(httpx2.AsyncClient):
    """Every endpoint shares it, as it holds no credentials and no cookies. It follows no redirect."""

    def __init__(self) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._ssl = httpx2.create_ssl_context()
        self._session: aiohttp.ClientSession | None = None
        self._route = functools.lru_cache(1024)(_route)

    def build_request(self, method: str, url: httpx2.URL | str, **fields: Any) -> httpx2.Request:
        return httpx2.Request(method, url, content=fields["content"], extensions={"patience": fields["timeout"]})

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        """A server may close an idle connection just as it is taken again, as llama.cpp does after each stream.

        That is no outage, so the request goes out again. It ends, since each such connection leaves the pool.
        """
        while True:
            connection = SimpleNamespace(reused=False)
            try:
                return await self._send(request, connection)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
                if not connection.reused:
                    raise

    async def _send(self, request: httpx2.Request, connection: SimpleNamespace) -> httpx2.Response:
        self._session = self._session or self._open_session()
        query, patience = request_query.get(), request.extensions["patience"]
        url, proxy = self._route(f"{request.url}?{query}" if query else str(request.url))
        connecting = min(patience, CONNECT_TIMEOUT)
        # aiohttp would wait for ever on a server that reads nothing.
        async with asyncio.timeout(connecting + patience):
            response = await self._session.request(
                request.method,
                url,
                data=io.BytesIO(request.content) if request.content else None,
                headers=request_headers.get(),
                proxy=proxy,
                allow_redirects=False,
                trace_request_ctx=connection,
                timeout=aiohttp.ClientTimeout(connect=connecting, sock_read=patience),
            )
        return httpx2.Response(response.status, headers=response.raw_headers, stream=_Stream(response), request=request)

    def _open_session(self) -> aiohttp.ClientSession:
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_mark_reused)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._ssl, limit=0, keepalive_timeout=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_field_size=MAX_HEADER_BYTES,
            trace_configs=[tracing],
        )

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()


async def _mark_reused(_session: aiohttp.ClientSession, context: SimpleNamespace, _event: object) -> None:
    context.trace_request_ctx.reused = True


class _Stream(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.content.iter_any()

    async def aclose(self) -> None:
        self._response.release()


def _route(address: str) -> tuple[URL, str | None]:
    """The URL, and the proxy that the environment names for it. aiohttp's own choice knows no networks in NO_PROXY."""
    target = httpx2.URL(address)
    try:
        proxy = proxy_for(target)
    except ValueError as error:
        raise ModelError("config", str(error)) from None
    return URL(str(target), encoded=True), proxy
