"""Keeping what a server refused out of later requests, so that one message cannot end an Agent for good.

The store keeps every message whole. A later note names what is withheld, and the model sees a placeholder there.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from ..domain.change import Change, doubt_note
from ..domain.messages import ImagePart, Message, Part, TextPart, ToolCallPart, ToolResultPart, Withheld
from ..domain.values import as_text
from ..providers import Turn

_IMAGE = "[An image is left out here, because the model's server refused it.]"
_TEXT = "[This message is left out, because the model's server refused it.]"
_RESULT = "[The call {}. Its result is left out, because the model's server refused it.]"

T = TypeVar("T", bound=Turn)


def record(change: Change, withheld: dict[int, Withheld], branch: str, origin: str | None = None) -> None:
    """Images are kept only from the model that refused them, whose `origin` is given. Messages are kept from all."""
    if "all" in withheld.values():
        text = "The model's server refused some earlier messages. They are no longer sent to any model."
        change.note(text, branch=branch, withholds=withheld)
    elif withheld:
        text = "The model's server refused some earlier images. They are no longer sent to it."
        change.note(text, branch=branch, withholds=withheld, origin=origin)


def with_placeholders(message: Message, what: Withheld) -> Message:
    content = [shown for part in message.content for shown in _placeholder(part, what)]
    if what == "images":
        return message.model_copy(update={"content": content})
    if not content and message.stop != "refusal":
        doubts = f"\n{doubt_note(message.doubts)}" if message.kind == "summary" and message.doubts else ""
        content = [TextPart(text=_TEXT + doubts)]
    return message.model_copy(update={"content": content, "context": "", "origin": None})


def _placeholder(part: Part, what: Withheld) -> list[Part]:
    """Calls and results keep their place and their outcome, so that the model does not repeat an effect."""
    match part, what:
        case ToolResultPart(), "all":
            outcome = _RESULT.format("succeeded" if part.ok else "did not succeed")
            return [part.model_copy(update={"content": outcome, "images": []})]
        case ToolResultPart(images=[_, *_]), "images":
            return [part.model_copy(update={"content": f"{as_text(part.content)}\n{_IMAGE}", "images": []})]
        case ToolCallPart(), "all":
            return [part.model_copy(update={"args": {}})]
        case ImagePart(), "images":
            return [TextPart(text=_IMAGE)]
    return [] if what == "all" else [part]


def without(turns: Sequence[T], withheld: Mapping[int, Withheld]) -> list[T]:
    """The turns, with placeholders in those that are withheld."""
    if not withheld:
        return list(turns)
    return [
        type(turn)(with_placeholders(turn.message.model_copy(update={"context": ""}), what))
        if (what := withheld.get(turn.message.seq))
        else turn
        for turn in turns
    ]


def unanswered(turns: Sequence[Turn]) -> list[Message]:
    """The messages since the last reply that a server accepted. Whatever it now refuses is most likely among them."""
    messages = [turn.message for turn in turns]
    accepted = (
        at for at, message in reversed(list(enumerate(messages))) if message.origin and message.stop != "refusal"
    )
    return [message for message in messages[next(accepted, -1) + 1 :] if message.kind != "summary"]


def whole(messages: Iterable[Message]) -> dict[int, Withheld]:
    """The runtime's own words, such as a warning about an unknown effect, are never withheld."""
    return {
        message.seq: "all"
        for message in messages
        if message.seq and message.kind in (None, "summary") and not (message.doubts and message.role == "tool")
    }


def still_sent(messages: Iterable[Message]) -> list[Message]:
    """Those that have not given way to placeholders already."""
    return [message for message in messages if with_placeholders(message, "all").content != message.content]
