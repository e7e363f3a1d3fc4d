"""From stored messages to the messages of a request, in an order that every server takes.

The chat templates of Mistral, Gemma and others want the user and the assistant to take turns, and refuse a user's
message right after a tool's result. Which template a server applies cannot be known, so every request obeys them.
Each repair depends only on earlier messages, so a request stays a prefix of the next, up to its last user message.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from ..domain.messages import ImagePart, Message, Part, TextPart, ThinkingPart, ToolCallPart, ToolResultPart
from . import requests
from .call_ids import SERVER_ID, CallIds, preferred_id
from .endpoints import Endpoint
from .requests import ModelRequest

_CONTINUE = "Continue."
_RECEIVED = "I have the tool results."
_RUNTIME_ID = re.compile(r"\bcall_[0-9a-f]{24}\b")

Encoder = Callable[[str, list[Part], Endpoint], bytes]
"""Gives a message of a role as JSON values joined by commas."""


class Wire(NamedTuple):
    """A message as its protocol's encoder wrote it."""

    role: str
    data: bytes


@dataclass(eq=False, slots=True)
class _Outgoing:
    """What one server is sent of one message. Its `Turn` keeps it, so that it is encoded once."""

    role: str
    parts: list[Part]
    calls: tuple[tuple[str, str, str | None], ...] = ()
    """The runtime's id, the name and the preferred id of each of its calls."""
    mentions: tuple[str, ...] = ()
    """The runtime's ids of calls that its text speaks of."""
    images: "_Outgoing | None" = None
    """The images of a tool's result as a user's message, where the result itself cannot hold them."""
    wire: Wire | None = None
    written_for: Any = None
    """The ids, or the neighbouring messages, that `wire` was written with."""


def conversation(request: ModelRequest, endpoint: Endpoint, write: Encoder, *, result_images: bool) -> list[Wire]:
    """The turns in wire form. `result_images` says whether the protocol lets a tool's result hold images."""
    ids = CallIds(endpoint.row.call_ids)
    prompt = Wire("user", write("user", [TextPart(text=_CONTINUE)], endpoint))
    receipt = Wire("assistant", write("assistant", [TextPart(text=_RECEIVED)], endpoint))
    wires: list[Wire] = []
    last = "assistant"
    for role, group in groupby(_outgoing(request, endpoint, result_images), attrgetter("role")):
        if role == "user":
            if last == "tool":
                wires.append(receipt)
            wires.append(_merged(list(group), ids, endpoint, write))
            last = role
            continue
        for message in group:
            if role == last == "assistant":
                wires.append(prompt)
            wires.append(_with_ids(message, ids, endpoint, write))
            last = role
    if last == "assistant":  # Servers refuse it, or take it for the start of their reply.
        wires.append(prompt)
    return wires


def _outgoing(request: ModelRequest, endpoint: Endpoint, result_images: bool) -> Iterator[_Outgoing]:
    """The messages that have something to send. Results' images follow the last result of their reply."""
    thinks = requests.effort(endpoint) != "none"
    form = f"{endpoint.origin} {endpoint.row.name} {thinks}"
    images: list[_Outgoing] = []
    for turn in request.turns:
        message: _Outgoing | None = turn.forms.get(form)
        if message is None:
            message = turn.forms[form] = _prepare(turn.message, endpoint, thinks, result_images)
        if not message.parts:
            continue
        if images and message.role != "tool":
            yield from images
            images = []
        yield message
        if message.images:
            images.append(message.images)
    yield from images


def _prepare(message: Message, endpoint: Endpoint, thinks: bool, result_images: bool) -> _Outgoing:
    native = message.origin == endpoint.origin
    outgoing = _Outgoing(message.role, [])
    for part in message.content:
        match part:
            case TextPart() if part.text.strip():
                outgoing.parts.append(part)
                outgoing.mentions += tuple(_RUNTIME_ID.findall(part.text))
            case ThinkingPart() if native and thinks and part.opaque:
                outgoing.parts.append(part)
            case ImagePart():
                outgoing.parts.append(requests.viewable(part))
            case ToolCallPart():
                name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name[:64]) or "unnamed"
                opaque = dict(part.opaque or {}) if native else {}
                preferred = preferred_id(endpoint.row.call_ids, part.id, opaque.pop(SERVER_ID, None))
                outgoing.calls += ((part.id, name, preferred),)
                outgoing.parts.append(part.model_copy(update={"name": name, "opaque": opaque if native else None}))
            case ToolResultPart():
                outgoing.parts.append(part)
                if part.images and not result_images:
                    label = TextPart(text=f"Images from the result of {part.name}:")
                    outgoing.images = _Outgoing("user", [label, *requests.attachments(part)])
    if all(isinstance(part, ThinkingPart) for part in outgoing.parts):
        outgoing.parts = []
    return outgoing


def _merged(messages: list[_Outgoing], ids: CallIds, endpoint: Endpoint, write: Encoder) -> Wire:
    """User messages that follow each other, as one. The first keeps the encoding, so there is only ever one copy."""
    first, others = messages[0], messages[1:]
    # A note may say that a call took effect. The model must know which, and has seen it only under another id.
    aliases = {id: ids.of(id) for message in messages for id in message.mentions if ids.of(id) != id}
    if first.wire is None or first.written_for != (others, aliases):
        parts = [part for message in messages for part in message.parts]
        parts += [TextPart(text=f"(Tool call {id} has the id {shown} above.)") for id, shown in aliases.items()]
        first.wire, first.written_for = Wire("user", write("user", parts, endpoint)), (others, aliases)
    return first.wire


def _with_ids(message: _Outgoing, ids: CallIds, endpoint: Endpoint, write: Encoder) -> Wire:
    first = message.parts[0]
    if isinstance(first, ToolResultPart):
        shown = [ids.of(first.tool_call_id)]
    else:
        shown = [ids.assign(*call) for call in message.calls]
    if message.wire is None or message.written_for != shown:
        message.wire = Wire(message.role, write(message.role, list(_renamed(message.parts, shown)), endpoint))
        message.written_for = shown
    return message.wire


def _renamed(parts: Iterable[Part], shown: list[str]) -> Iterator[Part]:
    remaining = iter(shown)
    for part in parts:
        if isinstance(part, ToolCallPart):
            yield part.model_copy(update={"id": next(remaining)})
        elif isinstance(part, ToolResultPart):
            yield part.model_copy(update={"tool_call_id": next(remaining)})
        else:
            yield part
