"""What is sent to a model, and the parts of writing it that every protocol shares."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from ..domain.config import ModelConfig
from ..domain.messages import ImagePart, Message, Part, TextPart, ThinkingPart, ToolResultPart
from ..domain.resources import ToolSpec
from ..domain.values import clean, digest
from .endpoints import Endpoint

BUDGETS = {"minimal": 1024, "low": 4096, "medium": 10_000, "high": 20_000, "xhigh": 30_000, "max": 30_000}
_OFF_EFFORTS = {"disabled": "none", "between_tools": "none", "lowest": "low", "unsaid": None}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Turn:
    """A message and its wire forms. Keep it between steps, and it is encoded once."""

    __slots__ = ("forms", "message")

    def __init__(self, message: Message) -> None:
        self.message = message
        self.forms: dict[str, Any] = {}


@dataclass(frozen=True)
class ModelRequest:
    system: str
    tools: Sequence[ToolSpec]
    turns: Sequence[Turn]
    cache_key: str
    allow_tools: bool = True
    """False forbids calls, but keeps the tools in the request, since the prompt cache starts with them."""
    max_tokens: int | None = None
    output_schema: dict[str, Any] | None = None
    """The JSON Schema of the answer. The server is asked to enforce it where it can, so the prompt must give it too."""


def without_last_thoughts(parts: list[Part]) -> list[Part]:
    """Thinking that led to nothing was cut short, and servers that check it refuse it."""
    end = len(parts)
    while isinstance(parts[end - 1], ThinkingPart):
        end -= 1
    return parts[:end]


def viewable(image: ImagePart) -> ImagePart | TextPart:
    """One image of a type that servers refuse would fail every later request of its conversation."""
    if image.mime_type == "image/jpg":
        return image.model_copy(update={"mime_type": "image/jpeg"})
    if image.mime_type in _IMAGE_TYPES:
        return image
    return TextPart(text=f"[An image of type {image.mime_type}, which models cannot view.]")


def attachments(result: ToolResultPart) -> list[Part]:
    return [viewable(image) for image in result.images]


def data_url(image: ImagePart) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def effort(endpoint: Endpoint) -> str | None:
    """`thinking` as one of OpenAI's levels."""
    thinking = endpoint.config.thinking
    if thinking is None:
        return None
    if wants_no_thinking(endpoint.config):
        return _OFF_EFFORTS[endpoint.row.thinking_off]
    if isinstance(thinking, str):
        return thinking
    if thinking is True:
        return "medium"
    return next((level for level in ("low", "medium") if thinking <= BUDGETS[level]), "high")


def wants_no_thinking(config: ModelConfig) -> bool:
    return config.thinking in ("off", False)


def budget(config: ModelConfig) -> int | None:
    """`thinking`, if it is a number of tokens."""
    return config.thinking if type(config.thinking) is int and config.thinking else None


def token_limit(request: ModelRequest, config: ModelConfig) -> int | None:
    return min(filter(None, (request.max_tokens, config.max_tokens)), default=None)


def cache_key(request: ModelRequest) -> str | None:
    return digest(request.cache_key) if len(request.cache_key) > 64 else request.cache_key or None


def encode(*values: Any) -> bytes:
    """JSON values, joined by commas."""
    try:
        return to_json(values)[1:-1]
    except PydanticSerializationError:  # A lone surrogate.
        return clean(json.dumps(values, ensure_ascii=False, separators=(",", ":"))).encode()[1:-1]


def body(fields: dict[str, Any], config: ModelConfig, name: str, items: list[bytes]) -> bytes:
    """The conversation goes last, so one request is a prefix of the next. It is copied once."""
    head = encode(_overlay(fields, config.extra_body))
    items[0] = b'%b,"%b":[%b' % (head[:-1], name.encode(), items[0])
    items[-1] += b"]}"
    return b",".join(items)


def _overlay(fields: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Objects merge, and `None` removes a field."""
    merged = dict(fields)
    for name, value in extra.items():
        both = isinstance(value, dict) and isinstance(fields.get(name), dict)
        merged[name] = _overlay(fields[name], value) if both else value
    return {name: value for name, value in merged.items() if value is not None}
