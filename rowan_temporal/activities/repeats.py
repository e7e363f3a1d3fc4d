"""Noticing a model that makes the same calls, and gets the same results, again and again."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ..domain.messages import Message, ToolCallPart, ToolResultPart
from ..domain.values import as_text, digest
from ..providers import Turn

TELL_AFTER = 3
LONGEST_CYCLE = 4
"""A loop may also take turns between several replies."""
WARNING = (
    f"You have made the same tool call {TELL_AFTER} times, and it gave the same result each time. Making it again "
    "will not help. Do something else, or tell the user where things stand."
)


@dataclass(frozen=True)
class Repeats:
    """How often each of a model's latest turns has come up. A turn is a reply's calls together with their results."""

    counts: dict[str, int]
    needs_warning: bool = False

    def after(self, turns: Sequence[Turn]) -> "Repeats":
        """With the turn at the end of this conversation counted."""
        messages = (turn.message for turn in reversed(turns))
        results = list(itertools.takewhile(lambda message: message.role == "tool", messages))
        if not results or len(results) == len(turns):
            was_summarised = bool(turns) and turns[-1].message.kind == "summary"
            return Repeats(self.counts if was_summarised else {})
        calls = turns[-1 - len(results)].message.tool_calls
        turn = f"{_signature(calls)} {digest(sorted(map(_outcome, results)))[:12]}"
        if turn not in self.counts:
            return Repeats(dict.fromkeys([*self.counts, turn][-LONGEST_CYCLE:], 1))
        counts = {**self.counts, turn: self.counts[turn] + 1}
        return Repeats(counts, needs_warning=counts[turn] == TELL_AFTER > max(self.counts.values()))

    def of(self, calls: Sequence[ToolCallPart]) -> int:
        """How often these calls have given one result."""
        signature = _signature(calls)
        return max((count for turn, count in self.counts.items() if turn.startswith(signature)), default=0)


def _signature(calls: Sequence[ToolCallPart]) -> str:
    return digest(sorted({digest(call.name, call.args) for call in calls}))[:12]


def _outcome(message: Message) -> str:
    result = message.content[0]
    assert isinstance(result, ToolResultPart)
    # A result that was cut names its own call.
    text = as_text(result.content).replace(result.tool_call_id, "")
    return digest(result.ok, text, [image.data for image in result.images])
