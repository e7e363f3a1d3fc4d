"""The SDK's two transports, with the evidence that it discards: a child's stderr, and HTTP statuses."""

import contextlib
import os
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextvars import ContextVar
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, Any, TextIO

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import SecretStr

from ...domain.callables import call
from ...domain.proxies import proxy_for
from ...domain.values import MAX_MESSAGE_BYTES

if TYPE_CHECKING:
    from .server import McpServer

_STDERR_BYTES = 2_000
# The SDK sends each request in its caller's context, which is how a status finds its call.
_statuses = ContextVar[list[int]]("statuses")


class StderrTail:
    def __init__(self) -> None:
        self._kept = b""
        self._reader: threading.Thread | None = None

    def sink(self) -> TextIO:
        source, sink = os.pipe()
        self._reader = threading.Thread(target=self._drain, args=(source,), daemon=True)
        self._reader.start()
        return open(sink, "w")

    async def text(self) -> str:
        if self._reader is not None:
            await call(self._reader.join, 0.5)
        text = self._kept.decode(errors="replace")
        # A line that lost its start may begin inside a credential, which redaction would then miss.
        return (text.partition("\n")[2] if len(self._kept) == _STDERR_BYTES else text).strip()

    def _drain(self, source: int) -> None:
        while data := os.read(source, 1 << 16):
            self._kept = (self._kept + data)[-_STDERR_BYTES:]
        os.close(source)


@contextlib.contextmanager
def http_statuses() -> Iterator[list[int]]:
    """Collects the status of each POST that the block causes."""
    statuses: list[int] = []
    token = _statuses.set(statuses)
    try:
        yield statuses
    finally:
        _statuses.reset(token)


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _statuses.get([]).append(response.status_code)


@contextlib.asynccontextmanager
async def transport(server: "McpServer", stderr: StderrTail) -> AsyncIterator[Any]:
    if server.url is None:
        child = StdioServerParameters(command=server.label, args=server.args, env=_reveal(server.env), cwd=server.cwd)
        with stderr.sink() as sink:
            async with stdio_client(child, errlog=sink) as streams:
                yield streams
        return
    async with (
        httpx2.AsyncClient(
            headers=_reveal(server.headers),
            # As for a model's server: the same proxy and certificates, and no cookie carries over between callers.
            proxy=_proxy(server.url),
            verify=httpx2.create_ssl_context(),
            trust_env=False,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            # A silent tool is bounded by its own timeout, and no call should queue behind slow ones.
            timeout=httpx2.Timeout(30, connect=10, read=None),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [_note_status]},
        ) as http,
        streamable_http_client(
            server.url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=2 * MAX_MESSAGE_BYTES
        ) as streams,
    ):
        yield streams


def _proxy(url: str) -> httpx2.Proxy | None:
    address = proxy_for(httpx2.URL(url))
    try:
        return None if address is None else httpx2.Proxy(address)
    except (httpx2.InvalidURL, ValueError):  # Its text may quote the proxy's password.
        raise ValueError("The proxy that the environment names is not a valid HTTP URL.") from None


def _reveal(values: Mapping[str, SecretStr]) -> dict[str, str]:
    return {name: value.get_secret_value() for name, value in values.items()}
