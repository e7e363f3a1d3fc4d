"""Thinking that a model writes between tags at the start of its text, as many open models do."""

from collections.abc import Iterator
from typing import Literal

Piece = tuple[Literal["text", "thinking"], str]

_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_MAX_LEADING_SPACE = 256


class ThinkTags:
    """Splits the deltas of one reply. It holds back only what may yet turn out to be a tag."""

    def __init__(self) -> None:
        self.answering = False
        """Set once the answer has begun. From then on, tags are ordinary text."""
        self._held = ""
        self._closing: str | None = None
        self._has_thought = False

    def split(self, delta: str) -> Iterator[Piece]:
        self._held += delta
        while self._held and not self.answering:
            if self._closing is None:
                if not self._open():
                    break
            elif self._closing in self._held:
                thought, _, self._held = self._held.partition(self._closing)
                self._closing = None
                yield "thinking", thought
            else:
                certain = len(self._held) - _overlap(self._held, self._closing)
                thought, self._held = self._held[:certain], self._held[certain:]
                yield "thinking", thought
                break
        if self.answering:
            yield self.rest()

    def rest(self) -> Piece:
        """Give up what is held. A tag that was never closed leaves all after it as thinking."""
        held, self._held = self._held, ""
        return "thinking" if self._closing else "text", held

    def _open(self) -> bool:
        """Consume an opening tag, if one comes next."""
        start = self._held.lstrip()
        if self._has_thought:  # The blank lines after the closing tag are not part of the answer.
            self._held = start
        if len(self._held) - len(start) > _MAX_LEADING_SPACE:
            self.answering = True
            return False
        for opening, closing in _TAGS.items():
            if start.startswith(opening):
                self._held, self._closing, self._has_thought = start.removeprefix(opening), closing, True
                return True
        self.answering = not any(opening.startswith(start) for opening in _TAGS)
        return False


def _overlap(text: str, tag: str) -> int:
    """The length of the longest end of the text that begins the tag."""
    return next((size for size in range(len(tag) - 1, 0, -1) if text.endswith(tag[:size])), 0)
