"""What servers call the ways in which a reply ends. Gateways pass each other's words on, so all are read everywhere."""

import re
from typing import Any, Literal

from .errors import ModelError, ServerError

Stop = Literal["stop", "length", "refusal"]

_BAD_CALL = {"malformed_function_call", "function_call_filter", "unexpected_tool_call", "malformed_tool_use"}
_REFUSAL = {
    *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive", "error_toxic"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii", "language", "model_armor"),
    *("image_safety", "image_prohibited_content", "image_recitation"),
}
_LENGTH = {
    *("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "pause_turn",  # The server stopped a long turn, and the model goes on if it is asked again.
}
_INVALID = {"other", "repetition", "schema_enforcement_failed", "malformed_response", "malformed_model_output"}
_BROKEN = {
    *("error", "failed", "server_error", "engine_error", "insufficient_system_resource", "network_error"),
    *("abort", "aborted", "cancelled", "canceled", "interrupted", "timeout", "timed_out", "time_limit"),
}
_CALLING = {"tool_calls", "tool_call", "tool_use", "function_call"}


def read_stop(reason: str, error: Any = None) -> Stop:
    """The meaning of one or more of a server's words, such as "content_filter: RECITATION".

    It raises if they say that the reply is void. `error` is what the server sent beside them.
    """
    words = _words(reason)
    if words & _BAD_CALL:
        said = f"The tool call was not valid ({reason})."
        raise ModelError("bad_call", f"The model server refused the model's own tool call. {said}", said=said)
    if words & _REFUSAL:
        return "refusal"
    if words & _LENGTH:
        return "length"
    if words & _INVALID:
        raise ModelError("malformed", f"The model server gave up on its reply ({reason}).", said=reason)
    if words & _BROKEN:
        raise ServerError(error or f"finish_reason: {reason}")
    return "stop"


def announces_call(reason: str) -> bool:
    """Whether the server says that the model stopped in order to call a tool."""
    return bool(_words(reason) & _CALLING)


def _words(reason: str) -> set[str]:
    return set(re.findall(r"\w+", reason.lower()))
