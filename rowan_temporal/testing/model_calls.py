"""A request that a `ScriptedModel` received, read the same way on every protocol."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, Literal, Self

from ..domain.config import Protocol


@dataclass(init=False)
class Call:
    """A tool call: `Call("read", path="a.txt")` or `Call("read", {"path": "a.txt"})`."""

    name: str
    args: dict[str, Any]
    id: str = field(default="", compare=False, repr=False)
    """Set on the calls of a received request."""
    literal: str | None = field(default=None, compare=False, repr=False)
    """The arguments' own JSON text, if the call was made with `raw` or received as text."""

    def __init__(self, name: str, args: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        self.name = name
        self.args = {**(args or {}), **named}

    @classmethod
    def raw(cls, name: str, arguments: str) -> Self:
        """A call whose arguments are sent as exactly this text, whether or not it is valid JSON."""
        call = cls(name)
        call.literal = arguments
        with suppress(ValueError, TypeError):
            call.args = dict(json.loads(arguments))
        return call

    @property
    def arguments(self) -> str:
        return json.dumps(self.args) if self.literal is None else self.literal


@dataclass
class SentMessage:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    call_id: str | None = None
    """The call that a tool message answers."""
    images: int = 0


@dataclass
class ModelCall:
    protocol: Protocol
    raw: bytes = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    """With names in lower case."""

    @cached_property
    def body(self) -> dict[str, Any]:
        return dict(json.loads(self.raw))

    @property
    def system(self) -> str:
        given = [m["content"] for m in self._items if m.get("role") in ("system", "developer")]
        return "\n".join(map(_text, filter(None, [self.body.get("system"), self.body.get("instructions"), *given])))

    @property
    def tools(self) -> list[str]:
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @cached_property
    def messages(self) -> list[SentMessage]:
        messages: list[SentMessage] = []
        for message in (message for item in self._items for message in _read(item, self.protocol)):
            # Responses spreads one reply over several items.
            if self.protocol == "openai-responses" and messages and messages[-1].role == message.role == "assistant":
                messages[-1].text += message.text
                messages[-1].calls += message.calls
            else:
                messages.append(message)
        return messages

    @property
    def results(self) -> list[str]:
        return [message.text for message in self.messages if message.role == "tool"]

    @property
    def last(self) -> str:
        return self.messages[-1].text

    @property
    def text(self) -> str:
        return "\n".join([self.system, *(message.text for message in self.messages)])

    @property
    def _items(self) -> list[dict[str, Any]]:
        items = self.body["input" if self.protocol == "openai-responses" else "messages"]
        return [{"role": "user", "content": items}] if isinstance(items, str) else list(items)

    def problem(self, *, strict: bool = False) -> str | None:
        """Why a real provider would refuse this conversation."""
        try:
            return next(self._problems(), None) or (self._misorder() if strict else None)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return f"the request is malformed: {error!r}"

    def _problems(self) -> Iterator[str]:
        if not self.messages:
            yield "there are no messages"
        for item in self._items:
            content = item.get("content")
            if isinstance(content, list) and any("text" in block and not block["text"].strip() for block in content):
                yield "a text block is empty"
        seen: set[str] = set()
        waiting: set[str] = set()
        for message in self.messages:
            if message.role == "tool":
                if message.call_id not in waiting:
                    yield f"the result for {message.call_id} answers no open call"
                waiting -= {message.call_id}
                continue
            if waiting:
                break
            if not (message.text.strip() or message.calls or message.images):
                yield f"a message of the {message.role} is empty"
            for call in message.calls:
                if not call.id or call.id in seen:
                    yield f"the call id {call.id!r} is empty or used twice"
                if not (0 < len(call.name) <= 64 and call.name.isascii() and call.name.translate(_DASHES).isalnum()):
                    yield f"the tool name {call.name!r} is not valid"
                seen.add(call.id)
                waiting.add(call.id)
        if waiting:
            yield f"the call {min(waiting)} has no result right after it"

    def _misorder(self) -> str | None:
        """Why a server that checks the order of roles would refuse this conversation."""
        turns = [(message.role, bool(message.calls)) for message in self.messages]
        if self.protocol == "anthropic-messages":  # Each block of a user message was read as a message.
            if any(before["role"] == after["role"] for before, after in pairwise(self._items)):
                return "roles must alternate between user and assistant"
            turns = [turn for turn, _ in groupby(turns)]
        roles = [role for role, _ in turns]
        if roles[0] != "user" or roles[-1] == "assistant":
            return "the first message must be the user's, and the last must not be the assistant's"
        for before, after in pairwise(roles):
            if before == after != "tool" or (before, after) == ("tool", "user"):
                return f"unexpected role {after!r} after role {before!r}"
        # Mistral's templates pass over calls and results, and want the rest to alternate.
        spoken = [role for role, calls in turns if role != "tool" and not calls]
        if len(list(groupby(spoken))) < len(spoken):
            return "conversation roles must alternate between user and assistant"
        return None


_DASHES = str.maketrans("_-", "aa")


def _read(item: dict[str, Any], protocol: Protocol) -> Iterator[SentMessage]:
    role, content = item.get("role"), item.get("content")
    blocks = content if isinstance(content, list) else []
    if item.get("type") == "function_call":
        yield SentMessage("assistant", calls=[_call(item["call_id"], item["name"], item["arguments"])])
    elif item.get("type") == "function_call_output":
        yield _message("tool", item["output"], item["call_id"])
    elif role == "tool":
        yield _message("tool", content, item["tool_call_id"])
    elif role == "assistant":
        calls = [_call(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
        for call in item.get("tool_calls", ()):
            calls.append(_call(call["id"], call["function"]["name"], call["function"]["arguments"]))
        yield SentMessage("assistant", _text(content, ""), calls)
    elif role == "user" and blocks and protocol == "anthropic-messages":
        for block in blocks:  # This protocol merges messages, so each block is read as one.
            if block["type"] == "tool_result":
                yield _message("tool", block.get("content"), block["tool_use_id"])
            else:
                yield _message("user", [block])
    elif role == "user":
        yield _message("user", content)


def _message(role: Literal["user", "tool"], content: Any, call_id: str | None = None) -> SentMessage:
    images = sum("image" in block["type"] for block in content) if isinstance(content, list) else 0
    return SentMessage(role, _text(content), call_id=call_id, images=images)


def _text(content: Any, separator: str = "\n\n") -> str:
    return content if isinstance(content, str) else separator.join(b["text"] for b in content or () if "text" in b)


def _call(id: str, name: str, args: str | dict[str, Any]) -> Call:
    call = Call(name, json.loads(args) if isinstance(args, str) else args)
    call.literal = args if isinstance(args, str) else None
    call.id = id
    return call
