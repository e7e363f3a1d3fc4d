"""Why an attempt failed, classed by who can act on it."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from ..domain.values import as_text

Kind = Literal["transient", "unreachable", "config", "overflow", "rejected"]


class MissingCredential(Exception):
    """This worker lacks something that the model needs. The message names it."""


class ModelError(Exception):
    def __init__(self, kind: Kind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind: Kind = kind
        self.retry_after = retry_after


class ServerError(Exception):
    """An error as the server sent it. Its body may echo a key, so it never leaves this package."""

    def __init__(self, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.body = body
        self.status = status
        self.headers = headers or {}


_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|context_window_exceeded|request_too_large"
    r"|(prompt|input) (is )?too long|maximum (context|prompt|model) length|too large for model"
    r"|exceed\w* (\w+ ){0,4}context|context (length|window|size) (\w+ ){0,3}exceed|greater than the context length"
    r"|input token count.{0,40}exceeds|reduce the length of the messages|exceeded model token limit"
    r"|prompt token count of \d+ exceeds|range of input length",
    re.IGNORECASE,
)
_QUOTA = re.compile(r"insufficient[_ ](quota|balance|credits)|billing_error|credit balance is too low", re.IGNORECASE)
_KEY = re.compile(r"authentication_error|permission_error|invalid.api.key|api.key.(not valid|invalid)", re.IGNORECASE)
_MODEL = re.compile(
    r"model_not_found|not_found_error|DeploymentNotFound|model_decommissioned|(unknown|invalid|not a valid) model"
    r"|\bmodel( \S+)? (does not exist|not exist|not found|is not found)",
    re.IGNORECASE,
)
_PERMANENT = re.compile(r"invalid_(request|prompt|image|base64)|_policy|content_filter|bad_?request", re.IGNORECASE)


def classify(error: ServerError, key_setting: str) -> ModelError:
    body = error.body[0] if isinstance(error.body, list) and error.body else error.body  # Gemini sends a list.
    inner = body.get("error") or body if isinstance(body, dict) else body
    fields = inner if isinstance(inner, dict) else {}
    said = as_text(fields.get("message") or fields.get("detail") or inner or "no reason given")
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        said += f" ({as_text(metadata['raw'])})"  # A router's own message only says that its upstream failed.
    code = fields.get("code")
    status = error.status or (code if isinstance(code, int) and 400 <= code < 600 else None)
    clues = f"{code} {fields.get('type')} {said}"[:4000]

    def failure(kind: Kind, advice: str = "") -> ModelError:
        reason = f"HTTP {status}" if status else "an error in its stream"
        return ModelError(kind, f"The model server sent {reason}.{advice} It said: {said}", _retry_after(error.headers))

    if status == 402 or _QUOTA.search(clues):
        return failure("config", f" The account behind the key ({key_setting}) is out of credit; add some.")
    if status in (401, 403) or _KEY.search(clues):
        return failure("config", f" Put a valid key that may use this model in {key_setting}.")
    if status == 413 or (status != 429 and _OVERFLOW.search(clues)):
        return failure("overflow", " The conversation does not fit; check model.context_window.")
    if status and 300 <= status < 400:
        return failure("config", " Redirects are not followed; set model.base_url to the final address.")
    if status in (404, 405) or (status != 429 and _MODEL.search(clues)):
        return failure("config", " Check model.id, and that model.base_url serves model.protocol.")
    if error.headers.get("x-should-retry") in ("true", "false"):
        return failure("transient" if error.headers["x-should-retry"] == "true" else "rejected")
    if status is None:
        return failure("rejected" if _PERMANENT.search(clues) else "transient")
    return failure("transient" if status in (408, 409, 425, 429, 498) or status >= 500 else "rejected")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) / scale):
                return max(seconds, 0)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    return None
