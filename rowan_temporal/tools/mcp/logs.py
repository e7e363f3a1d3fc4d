"""Keeping a server's credentials out of what libraries log: its URL, its messages, and errors that quote them."""

import contextlib
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

import httpx2

from ...domain.values import redact

if TYPE_CHECKING:
    from .server import McpServer

# A logger's filters do not apply to its children, so each is named. "client" is the SDK's session.
_LOGGERS = (
    *("httpx2", "httpcore2.http11", "httpcore2.http2", "client"),
    *("mcp.client.client", "mcp.client.stdio", "mcp.client.streamable_http"),
    *("mcp.shared.dispatcher", "mcp.shared.jsonrpc_dispatcher"),
)


class _Redactor(logging.Filter):
    """Rewrites the records that hold one of these strings, and leaves all others as they are."""

    def __init__(self, hidden: list[str]) -> None:
        super().__init__()
        self._hidden = hidden

    def filter(self, record: logging.LogRecord) -> bool:
        text = logging.Formatter().format(record)
        if (redacted := redact(text, self._hidden)) != text:
            record.msg, record.args, record.exc_info, record.exc_text = redacted, (), None, None
        return True


@contextlib.contextmanager
def redacting_logs(server: "McpServer") -> Iterator[None]:
    hidden = set(server.secrets)
    with contextlib.suppress(httpx2.InvalidURL):  # Connecting reports it.
        url = httpx2.URL(server.url or "")
        # A log has no use for these parts, so even a weak or oddly named key in them goes.
        hidden |= {f"?{url.query.decode()}", f"{url.userinfo.decode()}@"} - {"?", "@"}
    redactor = _Redactor(sorted(hidden, key=len, reverse=True))
    loggers = [logging.getLogger(name) for name in _LOGGERS] if hidden else []
    for logger in loggers:
        logger.addFilter(redactor)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(redactor)
