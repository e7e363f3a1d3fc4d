"""JSON values and text as the store keeps them, with their size limits."""

import hashlib
import json
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_json

from .conversion import Converter
from .errors import InvalidArgument

MAX_MESSAGE_BYTES = 16 << 20
MAX_METADATA_BYTES = 64 << 10
MAX_KEY_BYTES = 256
MAX_DEPTH = 100
REDACTED = "[redacted]"
"""What stands in place of a credential that was removed from a text."""


def new_id(prefix: str) -> str:
    """Random first, so that a short prefix names it."""
    return f"{prefix}_{secrets.token_hex(12)}"


def now() -> float:
    return time.time()


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:24]


def clean(text: str) -> str:
    """Replace lone surrogates, which no database or wire format can hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value)


def jsonable(value: Any) -> Any:
    """The nearest JSON to any Python value. It never raises, so no finished tool call is lost to its result."""
    if isinstance(value, str):
        return clean(str.__str__(value))
    plain = Converter(max_depth=MAX_DEPTH - 1, max_size=MAX_MESSAGE_BYTES).convert(value)
    return json.loads(clean(dumps(plain)))


def checked_json(value: Any, what: str, limit: int = MAX_MESSAGE_BYTES) -> Any:
    """A user's value as plain JSON, refused if it is not JSON or is too large."""
    try:
        text = clean(json.dumps(value, ensure_ascii=False, allow_nan=False, default=lambda v: json.loads(to_json(v))))
        check_size(text, what, limit)
        return _shallow(json.loads(text))
    except InvalidArgument:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"{what} must be JSON: {error}") from None


def _shallow(value: Any) -> Any:
    """What is stored must be readable again, and the JSON reader has a depth limit."""
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]
        if not nested:
            return value
        level = [item for items in nested for item in items]
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def check_size(text: str, what: str, limit: int) -> None:
    if len(text) > limit or len(text.encode(errors="replace")) > limit:
        raise InvalidArgument(f"{what} is over the limit of {limit:,} bytes. Send less.", limit=limit)


def checked_metadata(value: Any, what: str = "metadata") -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InvalidArgument(f"{what} must be a dict, not {type(value).__name__}.")
    return dict(checked_json(dict(value), what, MAX_METADATA_BYTES))


def checked_key(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value or "\0" in value or clean(value) != value:
        raise InvalidArgument(f"{what} must be a non-empty string of valid text.")
    check_size(value, what, MAX_KEY_BYTES)
    return value


def redact(value: Any, hidden: Iterable[str]) -> Any:
    """Remove credentials from every string in a JSON value. `hidden` must be re-iterable, longest first."""
    if isinstance(value, str):
        for secret in hidden:
            value = value.replace(secret, REDACTED)
        return value
    if isinstance(value, list):
        return [redact(item, hidden) for item in value]
    if isinstance(value, dict):
        return {redact(key, hidden): redact(item, hidden) for key, item in value.items()}
    return value
