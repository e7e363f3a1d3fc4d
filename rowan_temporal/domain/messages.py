"""Messages, in one form for every provider."""

import secrets
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field

from .records import Record, Strict, tag
from .values import digest


class TextPart(Strict):
    type: Literal["text"] = tag("text")
    text: str


class ImagePart(Strict):
    type: Literal["image"] = tag("image")
    data: str = Field(repr=False, pattern=r"^[A-Za-z0-9+/]+={0,2}$")
    """Base64."""
    mime_type: str = Field(default="image/png", pattern=r"^image/[a-z0-9.+-]+$")


class ThinkingPart(Record):
    type: Literal["thinking"] = tag("thinking")
    text: str = ""
    opaque: dict[str, Any] | None = None
    """What the provider wants back unchanged. It goes only to the message's `origin`."""


class ToolCallPart(Record):
    type: Literal["tool_call"] = tag("tool_call")
    id: str
    name: str
    args: dict[str, Any] = Field(default_factory=dict)
    invalid: str | None = None
    """Why the call must not run, such as arguments that were cut off. `args` is then empty."""
    opaque: dict[str, Any] | None = None


class ToolResultPart(Record):
    type: Literal["tool_result"] = tag("tool_result")
    tool_call_id: str
    name: str
    ok: bool
    content: Any = None
    images: list[ImagePart] = Field(default_factory=list)


InputPart = Annotated[TextPart | ImagePart, Field(discriminator="type")]
Part = Annotated[TextPart | ImagePart | ThinkingPart | ToolCallPart | ToolResultPart, Field(discriminator="type")]


def acts(parts: Iterable[Part]) -> bool:
    """Whether a reply calls a tool, so that its text came before the outcome was known. Routing does not count."""
    return any(isinstance(part, ToolCallPart) and part.name != "route" for part in parts)


class Usage(Record):
    """Tokens and US dollars. `None` is unknown, which is not zero. Input counts cached tokens too."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost: float | None = None

    @property
    def total_tokens(self) -> int | None:
        total: int | None = _add(self.input_tokens, self.output_tokens)
        return total

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: _add(value, getattr(other, name)) for name, value in vars(self).items()})


def _add(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else a + b


Withheld = Literal["images", "all"]


_STEP_PREFIX = len("msg_") + 12


def new_reply_id(step_key: str) -> str:
    """The ids of one step's attempts begin alike, by which an observer can tell that one has replaced another."""
    return f"msg_{digest(step_key)[:12]}{secrets.token_hex(6)}"


def step_of_reply(message_id: str) -> str:
    return message_id[:_STEP_PREFIX]


class Message(Record):
    """A `tool` message holds exactly one result. An `assistant` message holds text, thinking and calls."""

    id: str
    role: Literal["user", "assistant", "tool"]
    content: list[Part]
    run_id: str = ""
    seq: int = 0
    """Its place among its Agent's messages."""
    branch: str = ""
    """Empty in the main conversation."""
    kind: Literal["phase", "note", "summary"] | None = None
    """Set on the user messages that the runtime writes itself."""
    context: str = ""
    """What accompanies a user message on its way to the model."""
    origin: str | None = None
    """The model and server that wrote it. On a note that withholds images, the one that refused them."""
    usage: Usage | None = None
    stop: Literal["stop", "length", "refusal"] | None = None
    """How a model's reply ended: by itself, at a token limit, or refused or filtered."""
    interrupted: bool = False
    redacted: bool = False
    """For a tool's result: a credential in it was replaced by a mark."""
    covers: int = 0
    """For a summary: it stands for the messages up to this `seq`."""
    doubts: dict[str, str] = Field(default_factory=dict)
    """Tool calls whose effect is unknown, by id. An empty description withdraws an earlier doubt."""
    withholds: dict[int, Withheld] = Field(default_factory=dict)
    """For a note that no model reads: by `seq`, what a server refused in earlier messages, and is no longer sent."""

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if isinstance(part, TextPart))

    @property
    def tool_calls(self) -> list[ToolCallPart]:
        return [part for part in self.content if isinstance(part, ToolCallPart)]
