"""What is sent to a model, and the parts of writing it that every protocol shares."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from ..domain.config import ModelConfig
from ..domain.messages import ImagePart, Message, Part, TextPart, ThinkingPart, ToolCallPart, ToolResultPart
from ..domain.resources import ToolSpec
from ..domain.values import clean, digest
from .endpoints import Endpoint

BUDGETS = {"minimal": 1024, "low": 4096, "medium": 10_000, "high": 20_000, "xhigh": 30_000, "max": 30_000}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_CONTINUE = Message(id="continue", role="user", content=[TextPart(text="Continue.")])


class Wire(NamedTuple):
    """A message as JSON values joined by commas. It is empty if the message has nothing to send."""

    role: str
    data: bytes
    trailer: bytes = b""
    """What must wait until the last result of the same reply has been sent."""


class Turn:
    """A message and its wire forms. Keep it between steps, and it is encoded once."""

    __slots__ = ("_forms", "message")

    def __init__(self, message: Message) -> None:
        self.message = message
        self._forms: dict[str, Wire] = {}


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


Encoder = Callable[[str, list[Part], Endpoint], Wire]


def conversation(request: ModelRequest, endpoint: Endpoint, write: Encoder) -> list[Wire]:
    """The turns in wire form.

    A user's word is put wherever an assistant message would come first, last or after another. Servers refuse those,
    or take the message for the start of their reply.
    """
    thinks = effort(endpoint.config) != "none"
    form = f"{endpoint.origin} {endpoint.row.name} {thinks}"
    wires: list[Wire] = []
    last = "assistant"
    for turn in request.turns:
        wire = turn._forms.get(form)
        if wire is None:
            message = turn.message
            parts = _sendable(message, message.origin == endpoint.origin, thinks)
            wire = turn._forms[form] = write(message.role, parts, endpoint) if parts else Wire("", b"")
        role = wire.role
        if role:
            if role == last == "assistant":
                wires.append(write("user", _CONTINUE.content, endpoint))
            wires.append(wire)
            last = role
    if last == "assistant":
        wires.append(write("user", _CONTINUE.content, endpoint))
    return wires


def _sendable(message: Message, native: bool, thinks: bool) -> list[Part]:
    parts: list[Part] = []
    for part in message.content:
        if isinstance(part, TextPart) and not part.text.strip():
            continue
        if isinstance(part, ThinkingPart) and not (native and thinks and part.opaque):
            continue
        if isinstance(part, ToolCallPart):
            name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name[:64]) or "unnamed"
            part = part.model_copy(update={"name": name, "opaque": (part.opaque or {}) if native else None})
        parts.append(viewable(part) if isinstance(part, ImagePart) else part)
    return parts if any(not isinstance(part, ThinkingPart) for part in parts) else []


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


def object_schema(tool: ToolSpec) -> dict[str, Any]:
    """Servers want a plain object at the top. The runtime still checks arguments against the whole schema."""
    schema = dict(tool.parameters)
    properties = dict(schema.get("properties") or {})
    for keyword in ("allOf", "anyOf", "oneOf"):
        for branch in schema.pop(keyword, ()):
            if isinstance(branch, dict):
                target = schema.get("$defs", {}).get(branch.get("$ref", "").removeprefix("#/$defs/"))
                for name, value in (target if isinstance(target, dict) else branch).get("properties", {}).items():
                    known = properties.setdefault(name, value)
                    if known != value:
                        properties[name] = {"anyOf": [known, value]}
    for keyword in ("$schema", "enum", "not"):
        schema.pop(keyword, None)
    return {**schema, "type": "object", "properties": properties}


def effort(config: ModelConfig) -> str | None:
    """`thinking` as one of OpenAI's levels."""
    thinking = config.thinking
    if thinking is None:
        return None
    if not thinking or thinking == "off":
        return "none"
    if isinstance(thinking, str):
        return thinking
    if thinking is True:
        return "medium"
    return next((level for level in ("low", "medium") if thinking <= BUDGETS[level]), "high")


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
