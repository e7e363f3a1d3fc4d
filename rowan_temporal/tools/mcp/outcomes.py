"""Whether a server's error shows that a tool did not run. Any doubt leaves the call's effect unknown."""

import re

import httpx2
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from ...domain.values import dumps

_REFUSING_CODES = (
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)
_REPEAT_ELSEWHERE = {307, 308}
"""Redirects that ask for the same request again. After any other, the server may have acted."""
# Not every 4xx: a gateway that gave up on a call which it had passed on may send 408, 409, 424 or 499.
_REFUSING_STATUSES = {400, 401, 402, 403, 404, 405, 406, 407, 410, 411, 413, 414, 415, 421, 422, 426, 428, 429, 431}

# The official server SDKs report these as they do a refusal, with nothing but the text to tell them apart.
_AFTER_RUNNING = re.compile(
    r"(MCP error -?\d+: )*"
    r"(Output validation error|Invalid structured content|Invalid tools/call result|Tool \S+ has an output schema"
    r"|(Error executing tool \S+: )*Error executing tool [^\s:]+\Z)"  # With no reason, it means that the tool crashed.
)


def admits_it_ran(text: str) -> bool:
    """Whether an error says that the tool crashed, or that the server rejected what the tool returned."""
    return bool(_AFTER_RUNNING.match(text))


def proves_not_run(error: MCPError, statuses: list[int]) -> bool:
    """`statuses` are those of the call's HTTP requests. There are none on stdio."""
    if isinstance(error, ConnectionClosedError):
        return isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout) and not statuses
    if admits_it_ran(error.message):
        return False
    if not statuses:
        return error.code in (*_REFUSING_CODES, types.INVALID_REQUEST)
    if any(200 <= status < 300 for status in statuses):
        # Over HTTP the SDK also says INVALID_REQUEST of a reply that it cannot read.
        return error.code in _REFUSING_CODES
    return statuses[-1] in _REFUSING_STATUSES | _REPEAT_ELSEWHERE


def what_it_needs(error: MCPError) -> str:
    """What to add to an error's message: the pages that a person must visit, or what this client lacks."""
    data = error.data if isinstance(error.data, dict) else {}
    if error.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY and "requiredCapabilities" in data:
        return f"\nIt needs a client with {dumps(data['requiredCapabilities'])}."
    if error.code == types.URL_ELICITATION_REQUIRED and isinstance(pages := data.get("elicitations"), list):
        visits = [page for page in pages if isinstance(page, dict) and "url" in page]
        return "".join(
            f"\nThe user must first open {page['url']} {page.get('message', '')}".rstrip() for page in visits
        )
    return ""
