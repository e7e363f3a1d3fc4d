"""Noticing a model that makes the same calls, and gets the same results, again and again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..domain.messages import Message, ToolCallPart, ToolResultPart, acts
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
        newest_first = (turn.message for turn in reversed(turns) if turn.message.kind != "phase")
        results, before = list[Message](), next(newest_first, None)
        while before and before.role == "tool":
            results.append(before)
            before = next(newest_first, None)
        if not (results and before):
            return Repeats(self.counts if before and before.kind == "summary" else {})

        outcomes = {_result(message).tool_call_id: _outcome(message) for message in results}
        turn = f"{_signature(before.tool_calls)} {digest(sorted(set(outcomes.values())))[:12]}"
        alike = Counter(digest(call.name, call.args, outcomes.get(call.id)) for call in before.tool_calls)
        times = max(alike.values(), default=1)
        if turn not in self.counts:
            counts = dict.fromkeys([*self.counts][1 - LONGEST_CYCLE :], 1) | {turn: times}
            return Repeats(counts, needs_warning=times >= TELL_AFTER)
        if not acts(before.content):
            return Repeats(self.counts)
        counts = {**self.counts, turn: self.counts[turn] + times}
        return Repeats(counts, needs_warning=counts[turn] >= TELL_AFTER > max(self.counts.values()))

    def of(self, calls: Sequence[ToolCallPart]) -> int:
        """How often these calls have given one result."""
        signature = _signature(calls)
        return max((count for turn, count in self.counts.items() if turn.startswith(signature)), default=0)


def _signature(calls: Sequence[ToolCallPart]) -> str:
    return digest(sorted({digest(call.name, call.args) for call in calls}))[:12]


def _result(message: Message) -> ToolResultPart:
    result = message.content[0]
    assert isinstance(result, ToolResultPart)
    return result


def _outcome(message: Message) -> str:
    result = _result(message)
    # A result that was cut names its own call.
    text = as_text(result.content).replace(result.tool_call_id, "")
    return digest(result.ok, text, [image.data for image in result.images])
