"""Assembling a reply from a stream, within limits. Each protocol's reader builds on this."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import from_json

from ..domain.messages import Part, TextPart, ThinkingPart, ToolCallPart, Usage
from ..domain.values import MAX_MESSAGE_BYTES, as_text, checked_json, clean, new_id
from .errors import ModelError, ServerError

MAX_CALLS = 128
MAX_EVENTS = 1_000_000
_BLOCK_BYTES = 128
"""What a part costs beside its text, so that endless empty parts reach the limit too."""

Channel = Literal["text", "thinking"]
OnDelta = Callable[[Channel, str], None]
Stop = Literal["stop", "length", "refusal"]


@dataclass(frozen=True)
class Reply:
    content: list[Part]
    usage: Usage
    stop: Stop
    reason: str | None = None
    """The provider's own word or explanation, if it refused or filtered the reply."""


@dataclass(eq=False, slots=True)
class Block:
    kind: Literal["text", "thinking", "call"]
    pieces: list[str] = field(default_factory=list)
    name: str = ""
    opaque: dict[str, Any] | None = None
    held: str = ""
    """The first half of a surrogate pair, whose second half may be in the next delta."""


class Reader(ABC):
    """Takes one stream's events, and makes its reply."""

    def __init__(self, on_delta: OnDelta) -> None:
        self.stop: Stop | None = None
        """Set once the server has said that the reply is whole."""
        self.ended = False
        """Set once nothing more can follow, not even usage."""
        self.reason: str | None = None
        self.responded = False
        self.size = 0
        self._on_delta = on_delta
        self._blocks: list[Block] = []
        self._text: Block | None = None
        self._calls = 0
        self._events = 0
        self._usage: dict[str, Any] = {}

    @abstractmethod
    def event(self, event: dict[str, Any], name: str) -> None: ...

    @abstractmethod
    def whole(self, body: dict[str, Any]) -> None:
        """Read the answer of a server that did not stream."""

    @abstractmethod
    def usage(self, reported: dict[str, Any]) -> Usage: ...

    def feed(self, name: str, data: str) -> None:
        self._events += 1
        if self._events > MAX_EVENTS:
            raise ModelError("rejected", f"The reply passed the limit of {MAX_EVENTS:,} events. Set model.max_tokens.")
        if data.lstrip()[:1] == "{":
            event = loads(data)
            if name == "error" or event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise ServerError(event)
            self.event(event, name)
        elif name == "error":
            raise ServerError(data)
        elif data.startswith("[DONE]"):
            self.end()

    def end(self) -> None:
        self.stop = self.stop or "stop"
        self.ended = True

    def count(self, usage: Any) -> None:
        """The last value of each figure counts."""
        if isinstance(usage, dict):
            self._usage |= {name: value for name, value in usage.items() if value is not None and name in _FIGURES}

    def grow(self, size: int) -> None:
        self.size += size
        if self.size > MAX_MESSAGE_BYTES:
            raise ModelError("rejected", "The reply passed the limit of 16 MiB. Set model.max_tokens.")

    def open(self, kind: Literal["text", "thinking", "call"]) -> Block:
        self.grow(_BLOCK_BYTES)
        self._calls += kind == "call"
        if self._calls > MAX_CALLS:
            raise ModelError("rejected", f"The reply passed the limit of {MAX_CALLS} tool calls. Ask for less at once.")
        self._blocks.append(block := Block(kind))
        return block

    def say(self, text: str | None) -> None:
        """Text always goes to the end, so that its deltas join to the reply's text however blocks interleave."""
        if text:
            if self._text is None or self._text is not self._blocks[-1]:
                previous, self._text = self._text, self.open("text")
                if previous is not None:
                    self._text.held, previous.held = previous.held, ""
            self.add(self._text, text)

    def add(self, block: Block, text: str | None) -> None:
        if not text:
            return
        size = len(text)
        if block.held or not text.isascii():
            text, block.held = block.held + text, ""
            if "\ud800" <= text[-1] <= "\udbff":
                text, block.held = text[:-1], text[-1]
            text = clean(text)
            size = len(text.encode())
        self.grow(size)
        if text:
            block.pieces.append(text)
            if block.kind != "call":
                self._on_delta(block.kind, text)

    def keep(self, block: Block, fields: dict[str, Any]) -> None:
        """Hold fields that the server wants back."""
        self.grow(len(json.dumps(fields)))
        block.opaque = block.opaque or {}
        block.opaque.update(fields)

    def rename(self, block: Block, name: str | None) -> None:
        if name:
            block.name = clean(name[:256]).strip()

    def reply(self, token_limit: int | None) -> Reply:
        if self.stop is None:
            raise ModelError("transient", "The model's stream ended before its reply did.")
        usage, stop = self.usage(self._usage), self.stop
        if stop == "stop" and token_limit and (usage.output_tokens or 0) >= token_limit:
            stop = "length"  # llama.cpp's Responses reports a reply that was cut off as completed.
        content: list[Part] = []
        for block in self._blocks:
            if block.held:
                block.held = ""
                self.add(block, "\ufffd")
            text = "".join(block.pieces)
            opaque = block.opaque and checked_json(block.opaque, "A field of the reply")
            if block.kind == "call":
                args, invalid = _arguments(text, stop, block is self._blocks[-1])
                name = block.name or "unnamed"
                content.append(ToolCallPart(id=new_id("call"), name=name, args=args, invalid=invalid, opaque=opaque))
            elif block.kind == "thinking" and (text or opaque):
                content.append(ThinkingPart(text=text, opaque=opaque))
            elif text:
                content.append(TextPart(text=text))
        return Reply(content, usage, stop, self.reason if stop == "refusal" else None)


_FIGURES = {
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "prompt_tokens_details",
    "prompt_cache_hit_tokens",
    "input_tokens",
    "output_tokens",
    "input_tokens_details",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
}


def tokens(usage: Any, *path: str) -> int | None:
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return int(usage) if type(usage) in (int, float) and 0 <= usage < 1 << 31 else None


def argument_text(arguments: Any) -> str:
    """Some servers send arguments as an object, not as its JSON."""
    return "" if arguments is None else as_text(arguments)


def loads(data: str | bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # The quick parser refuses half a surrogate pair, which a delta may end in.
        return json.loads(data, strict=False)


def _arguments(text: str, stop: Stop, last: bool) -> tuple[dict[str, Any], str | None]:
    cut = "The call did not run: your reply reached its token limit inside the arguments. Send a shorter call."
    if stop == "refusal":
        return {}, "The call did not run: the provider stopped the reply that made it."
    if not text.strip():
        return {}, cut if stop == "length" and last else None
    try:
        value = json.loads(text, strict=False)
        if isinstance(value, str):
            value = json.loads(value or "{}", strict=False)
        if not isinstance(value, dict | None):
            return {}, "The call did not run: its arguments must be a JSON object. Send it again."
        return checked_json(value or {}, "They"), None
    except (ValueError, RecursionError) as error:
        if stop == "length" and last:
            return {}, cut
        return {}, f"The call did not run: its arguments were cut off or are not valid JSON ({error}). Send it again."
