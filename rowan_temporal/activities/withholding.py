"""Keeping what a server refused out of later requests, so that one message cannot end an Agent for good.

The store keeps every message whole. A later note names what is withheld, and the model sees a placeholder there.
Servers word their refusals in many ways, so the cause is found by trying without it, and not from the error's text.
"""

from collections.abc import Iterable, Mapping, Sequence

from ..domain.change import Change
from ..domain.messages import ImagePart, Message, Part, TextPart, ToolCallPart, ToolResultPart, Withheld
from ..domain.runs import RunRecord
from ..domain.values import as_text
from ..providers import Turn

_IMAGE = "[An image is left out here, because the model's server refused it.]"
_TEXT = "[This message is left out, because the model's server refused it.]"
_RESULT = "[The call {}. Its result is left out, because the model's server refused it.]"


def record(change: Change, withheld: dict[int, Withheld], branch: str) -> None:
    if withheld:
        what = "images" if set(withheld.values()) == {"images"} else "messages"
        text = f"The model's server refused some earlier {what}. They are no longer sent to it."
        change.note(text, branch=branch, withholds=withheld)


def with_placeholders(message: Message, what: Withheld) -> Message:
    content = [shown for part in message.content for shown in _placeholder(part, what)]
    if what == "images":
        return message.model_copy(update={"content": content})
    if not content and message.stop != "refusal":
        content = [TextPart(text=_TEXT)]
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


def without(turns: Sequence[Turn], withheld: Mapping[int, Withheld]) -> list[Turn]:
    return [
        Turn(with_placeholders(turn.message, what)) if (what := withheld.get(turn.message.seq)) else turn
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


def trials(turns: Sequence[Turn], run: RunRecord, *, by_server: bool) -> list[dict[int, Withheld]]:
    """What to try leaving out, from least to most. `by_server` is false if the model itself declined to answer.

    Text is left out only of Runs that have ended, and only if the last of them got no answer either.
    """
    messages, recent = [turn.message for turn in turns], unanswered(turns)
    steps = [_images(recent), _images(messages)] if by_server else []
    if leftovers := [message for message in recent if 0 < message.seq <= run.first_seq]:
        earlier = [message for message in messages if message.seq <= run.first_seq or message.kind == "summary"]
        steps.append(whole(still_sent(leftovers)))
        if by_server:
            answered = [message for message in earlier if message.origin]
            runs = {message.run_id for message in (*answered[-1:], *leftovers)}
            steps += [whole(message for message in earlier if message.run_id in runs), whole(earlier)]
    distinct: list[dict[int, Withheld]] = []
    for step in steps:
        if step and step not in distinct:
            distinct.append(step)
    return distinct


def _images(messages: Iterable[Message]) -> dict[int, Withheld]:
    def has_image(part: Part) -> bool:
        return isinstance(part, ImagePart) or (isinstance(part, ToolResultPart) and bool(part.images))

    return {message.seq: "images" for message in messages if any(map(has_image, message.content))}


def still_sent(messages: Iterable[Message]) -> list[Message]:
    """Those that have not given way to placeholders already."""
    return [message for message in messages if with_placeholders(message, "all").content != message.content]
