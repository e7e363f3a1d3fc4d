"""What a `ScriptedModel` can be told to answer."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from .model_calls import Call, ModelCall


@dataclass(frozen=True)
class Thinking:
    text: str


@dataclass(frozen=True)
class Pause:
    """Hold the stream until the event is set, or for some seconds."""

    until: threading.Event | float


@dataclass(frozen=True)
class Drop:
    """Cut the connection."""


@dataclass(frozen=True)
class Stop:
    """End the reply here, as one that reached its token limit or that the provider refused."""

    reason: Literal["length", "refusal"]

    def __post_init__(self) -> None:
        if self.reason not in ("length", "refusal"):
            raise ValueError(f'Stop takes "length" or "refusal", not {self.reason!r}.')


@dataclass(frozen=True)
class HttpError:
    status: int
    body: Any = None
    """Text or bytes as they are, and anything else as JSON."""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Raw:
    """A literal body of server-sent events."""

    body: bytes


Item: TypeAlias = str | Call | Thinking | Pause | Drop | Stop


class Stream:
    """A reply in which each string is exactly one delta."""

    def __init__(self, *items: Item) -> None:
        self.items = items


Step: TypeAlias = Item | Sequence[Item] | Stream | HttpError | Raw | Callable[[ModelCall], "Step"]
