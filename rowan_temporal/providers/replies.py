"""Assembling a reply from a stream, within limits. Each protocol's reader builds on this."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pydantic_core import from_json

from ..domain.config import Protocol
from ..domain.messages import Part, TextPart, ThinkingPart, ToolCallPart, Usage
from ..domain.numbers import loads_exact, marked_digits
from ..domain.values import MAX_MESSAGE_BYTES, as_text, checked_json, clean, new_id
from .call_ids import SERVER_ID
from .errors import ModelError, ServerError
from .stops import Stop, announces_call
from .think_tags import ThinkTags

MAX_CALLS = 128
MAX_EVENTS = 1_000_000
_BLOCK_BYTES = 128
"""What a part costs beside its text, so that endless empty parts reach the limit too."""
_MAX_COST = 1_000_000
_OBJECT_ARGUMENTS = re.compile(r'"(?:arguments|input)"\s*:\s*\{\s*"')

Channel = Literal["text", "thinking"]
OnDelta = Callable[[Channel, str], None]


@dataclass(frozen=True)
class Reply:
    """What a model said in one call, and how it ended."""

    content: list[Part]
    usage: Usage
    stop: Stop
    reason: str | None = None
    """The provider's own word or explanation, if it refused or filtered the reply. The model's is its text."""


@dataclass(eq=False, slots=True)
class Block:
    kind: Literal["text", "thinking", "call"]
    pieces: list[str] = field(default_factory=list)
    name: str = ""
    opaque: dict[str, Any] | None = None
    held: str = ""
    """The first half of a surrogate pair, whose second half may be in the next delta."""
    place: Any = None
    """A call's index in the stream, where that tells it from other calls."""


class Reader(ABC):
    """Takes one stream's events, and makes its reply."""

    protocol: ClassVar[Protocol]

    def __init__(self, on_delta: OnDelta) -> None:
        self.stop: Stop | None = None
        """Set once the server has said that the reply is whole."""
        self.ended = False
        """Set once nothing more can follow, not even usage."""
        self.reason: str | None = None
        self.responded = False
        self.server = self.fingerprint = ""
        """What the response's header, and its events, say of the program that sent them."""
        self.size = self.events = 0
        self._on_delta = on_delta
        self._blocks: list[Block] = []
        self._text: Block | None = None
        self._tags = ThinkTags()
        self._tagged_thinking: Block | None = None
        self._refused = False
        self._calls = 0
        self._spoken: set[Protocol | None] = set()
        self._usage: dict[str, Any] = {}

    @abstractmethod
    def event(self, event: dict[str, Any], name: str) -> None: ...

    @abstractmethod
    def whole(self, body: dict[str, Any]) -> None:
        """Read the answer of a server that did not stream."""

    @abstractmethod
    def usage(self, reported: dict[str, Any]) -> Usage: ...

    def feed(self, name: str, data: str) -> None:
        self.events += 1
        if self.events > MAX_EVENTS:
            raise ModelError("rejected", f"The reply passed the limit of {MAX_EVENTS:,} events. Set model.max_tokens.")
        if data.lstrip()[:1] == "{":
            event = loads(data)
            if name == "error" or event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise ServerError(event)
            if not self.size:
                self._spoken.add(_protocol_of(event, name))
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
        """Take a delta of the model's text, whose start may be thinking between tags."""
        if self._tags.answering:
            self._write("text", text)
        elif text:
            for channel, piece in self._tags.split(text):
                self._write(channel, piece)

    def refuse(self, text: str | None) -> None:
        """Take a delta of the explanation that a model gives in place of an answer."""
        self.say(text)
        self._refused = True

    def _write(self, channel: Channel, text: str | None) -> None:
        if not text:
            return
        if channel == "thinking":
            self._tagged_thinking = self._tagged_thinking or self.open("thinking")
            self.add(self._tagged_thinking, text)
            return
        # Text always goes to the end, so that its deltas join to the reply's text however blocks interleave.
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

    def identify(self, block: Block, server_id: Any) -> None:
        """Keep the first id that the server gave a call."""
        if server_id and isinstance(server_id, str) and SERVER_ID not in (block.opaque or ()):
            self.keep(block, {SERVER_ID: server_id})

    def reply(self, token_limit: int | None) -> Reply:
        self._check_protocol()
        if self.stop is None:
            raise ModelError("transient", "The model's stream ended before its reply did.")
        last = self._blocks[-1] if self._blocks else None
        self._write(*self._tags.rest())
        usage = self.usage(self._usage).model_copy(update={"cost": _reported_cost(self._usage)})
        stop = "refusal" if self._refused else self.stop
        if stop == "stop" and not self._calls and announces_call(self.reason or ""):
            said = f"The reply ended in order to call a tool ({self.reason}), but no call came."
            raise ModelError("bad_call", f"The model server lost the model's tool call. {said}", said=said)
        content: list[Part] = []
        calls: list[tuple[Block, ToolCallPart]] = []
        for block in self._blocks:
            if block.held:
                block.held = ""
                self.add(block, "\ufffd")
            text = "".join(block.pieces)
            opaque = block.opaque and checked_json(block.opaque, "A field of the reply")
            if block.kind == "call":
                args, invalid = _arguments(text, stop, block is last)
                name = block.name or "unnamed"
                call = ToolCallPart(id=new_id("call"), name=name, args=args, invalid=invalid, opaque=opaque)
                if not any(_is_repeat(block, call, *earlier) for earlier in calls):
                    calls.append((block, call))
                    content.append(call)
            elif block.kind == "thinking" and (text or opaque):
                content.append(ThinkingPart(text=text, opaque=opaque))
            elif text:
                content.append(TextPart(text=text))
        return Reply(content, usage, stop, self.reason if self.stop == "refusal" else None)

    def _check_protocol(self) -> None:
        if not self.size and self.protocol not in self._spoken and (other := next(filter(None, self._spoken), None)):
            advice = "Set model.protocol to that, or correct model.base_url."
            raise ModelError("config", f"The server does not answer in {self.protocol}, but in {other}. {advice}")


def _protocol_of(event: dict[str, Any], name: str) -> Protocol | None:
    kind = str(event.get("type") or name)
    if kind.startswith("response."):
        return "openai-responses"
    if kind.startswith(("message_", "content_block_")):
        return "anthropic-messages"
    return "openai-completions" if event.get("choices") else None


def _is_repeat(block: Block, call: ToolCallPart, earlier_block: Block, earlier: ToolCallPart) -> bool:
    """Gateways send a call again, whole or chunk by chunk. Equal calls are two only if the server tells them apart."""
    ids = [(each.opaque or {}).get(SERVER_ID) for each in (block, earlier_block)]
    if any(None not in pair and pair[0] != pair[1] for pair in (ids, [block.place, earlier_block.place])):
        return False
    return (call.name, call.args, call.invalid) == (earlier.name, earlier.args, earlier.invalid)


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
    "cost",
    "cost_details",
    "is_byok",
}


def _reported_cost(usage: dict[str, Any]) -> float | None:
    """US dollars, as a router reports them."""
    cost = _dollars(usage.get("cost"))
    if cost is not None and usage.get("is_byok") and isinstance(details := usage.get("cost_details"), dict):
        # With the user's own key, OpenRouter's cost is only its fee.
        cost += _dollars(details.get("upstream_inference_cost")) or 0
    return cost


def _dollars(value: Any) -> float | None:
    if digits := marked_digits(value):
        value = float(digits)
    elif isinstance(value, dict):
        value = value.get("total_cost")
    return float(value) if type(value) in (int, float) and 0 <= value < _MAX_COST else None


def tokens(usage: Any, *path: str) -> int | None:
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return int(usage) if type(usage) in (int, float) and 0 <= usage < 1 << 31 else None


def argument_text(arguments: Any) -> str:
    """Some servers send arguments as an object, not as its JSON."""
    return "" if arguments is None else as_text(arguments)


def loads(data: str) -> Any:
    if _OBJECT_ARGUMENTS.search(data):  # The quick parser would round their numbers.
        return loads_exact(data)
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
        value = loads_exact(text)
        if isinstance(value, str):
            value = loads_exact(value or "{}")
        if not isinstance(value, dict | None):
            return {}, "The call did not run: its arguments must be a JSON object. Send it again."
        return checked_json(value or {}, "They"), None
    except (ValueError, RecursionError) as error:
        if stop == "length" and last:
            return {}, cut
        return {}, f"The call did not run: its arguments were cut off or are not valid JSON ({error}). Send it again."
