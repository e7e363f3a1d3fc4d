"""Compaction: a summary takes the place of the older messages in what the model sees. The store keeps them all.

One step summarises as much as fits in one request, and its summary is complete in itself. The workflow repeats it
until only the latest turns are left.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..domain.boundaries import Failure
from ..domain.change import Change, doubt_note
from ..domain.hooks import PhaseEvent
from ..domain.messages import ImagePart, Message, Part, TextPart, ToolCallPart, ToolResultPart
from ..domain.runs import RunRecord
from ..domain.steps import Compact, Faulted, InPhase, Overflow, Replied, Result
from ..domain.values import as_text
from ..providers import Endpoint, ModelError, ModelRequest, Turn
from ..resources import prompts
from ..resources.snapshot import Snapshot
from .asking import Postponed, ask_models
from .conversation import CHARS_PER_TOKEN, Shown, View
from .finishing import Answer, Problem, failure_of
from .step import Step
from .streaming import Exchange
from .trials import Question
from .workbench import Workbench, identity

SMALLEST_BUDGET = 128
LONGEST_SUMMARY = 8192
PINNED_STEERING = 5

T = TypeVar("T", bound=Turn)


@dataclass(frozen=True)
class Portion:
    """The oldest turns, as many as one request can hold."""

    turns: list[Shown]
    room: int
    """In characters."""
    limit: int
    is_last: bool
    conversation: list[Shown]

    @property
    def transcript(self) -> str:
        return _transcript(self.turns, self.room)


async def is_due(bench: Workbench, endpoint: Endpoint, size: int) -> bool:
    window = await bench.models.context_window(endpoint)
    return size > window - max(window // 5, min(endpoint.config.max_tokens or 0, window // 2))


def can_shrink(run: RunRecord, view: View) -> bool:
    return any(_is_spare(run, turn) for turn in view.turns)


def _is_spare(run: RunRecord, turn: Shown) -> bool:
    message = turn.message
    return message.kind != "summary" and message.id not in (*run.task, *run.instructions.values())


async def plan(bench: Workbench, run: RunRecord, snapshot: Snapshot, where: InPhase, budget: int | None) -> Portion:
    window = await bench.models.context_window((await bench.endpoints(run.pins, snapshot, "compact"))[0])
    limit = min(window, budget or window)
    view = await bench.conversations.view(run, where.branch, isolated=where.isolated)
    groups = _groups(view.turns)

    # On demand there is no pressure to measure by, so a quarter of what there is stays.
    count, room = len(groups), (limit if budget else min(limit, view.tokens)) // 4
    while count and (room := room - sum(turn.tokens for turn in groups[count - 1])) >= 0:
        count -= 1
    while count < len(groups) and not any(_is_spare(run, turn) for group in groups[:count] for turn in group):
        count += 1

    room = limit * 5 // 8 * CHARS_PER_TOKEN
    taken: list[Shown] = []
    size = 0
    for group in groups[:count]:
        size += len(_transcript(group, room))
        if size > room and any(_is_spare(run, turn) for turn in taken):
            return Portion(taken, room, limit, is_last=False, conversation=view.turns)
        taken += group
    return Portion(taken, room, limit, is_last=True, conversation=view.turns)


def _groups(turns: Sequence[T]) -> list[list[T]]:
    """A call stays with its results."""
    groups: list[list[T]] = []
    for turn in turns:
        groups[-1].append(turn) if turn.message.role == "tool" and groups else groups.append([turn])
    return groups


def _transcript(turns: Sequence[Turn], room: int) -> str:
    return "\n".join(
        _clip(_transcribe(turn.message), room * 2 // 3 // len(group)) for group in _groups(turns) for turn in group
    )


async def compact(step: Step, request: Compact) -> Result:
    bench = step.bench
    run, stored = await step.load()
    if stored:
        return stored
    snapshot = await bench.snapshot(run.pins)
    portion = await plan(bench, run, snapshot, request, request.budget)
    if not any(_is_spare(run, turn) for turn in portion.turns):
        return await step.commit(lambda _: Replied())

    summary, exchange = request.summary, Exchange(step, run, silent=True)
    if summary is None:
        event = PhaseEvent(**identity(run), phase="compact")
        await bench.extensions.tell("before_phase", event)
        exchange = Exchange(step, await step.authorise(run, steers=False), silent=True)
        endpoints = await bench.endpoints(run.pins, snapshot, "compact")
        request_for = functools.partial(_summary_request, run, snapshot, portion)
        question = Question(portion.turns, request_for, whole_conversation=portion.conversation)
        answer = await ask_models(exchange, endpoints, question, request.outage, "")
        if isinstance(answer, Postponed):
            return await exchange.commit(functools.partial(answer.record, exchange))
        if not isinstance(answer, Answer):
            return await exchange.commit(lambda _: _result_of_problem(answer, portion))
        summary = answer.text
        await bench.extensions.tell("after_phase", event)
    content, covers, doubts = await _summary_message(bench, run, request, portion, summary)

    def edit(change: Change) -> Result:
        change.run.code.pop(f"{request.branch}/compact", None)
        if request.summary is None:
            change.log("phase_entered", phase="compact", branch=request.branch)
        if not summary.strip():
            message = "The summary for compaction came back empty. The conversation is unchanged."
            return Faulted(failure=Failure(code="execution_failed", message=message))
        change.say("user", content, kind="summary", branch=request.branch, covers=covers, doubts=doubts)
        return Replied() if portion.is_last else Overflow(budget=portion.limit)

    return await exchange.commit(edit)


def _result_of_problem(problem: Problem, portion: Portion) -> Result:
    smaller = min(portion.limit, len(portion.transcript) // CHARS_PER_TOKEN * 8 // 5) // 2
    if isinstance(problem, ModelError) and problem.kind == "overflow" and smaller >= SMALLEST_BUDGET:
        return Overflow(budget=smaller)
    failure = failure_of(problem)
    message = f"The summary for compaction failed, and the conversation is unchanged. {failure.message}"
    return Faulted(failure=Failure(code=failure.code, message=message))


def _summary_request(run: RunRecord, snapshot: Snapshot, portion: Portion, turns: Sequence[Turn]) -> ModelRequest:
    instructions = snapshot.phases["compact"].resource.content
    text = prompts.paragraphs(prompts.element("transcript", _transcript(turns, portion.room)), instructions)
    return ModelRequest(
        system="You summarise conversations.",
        tools=(),
        turns=[Turn(Message(id="transcript", role="user", content=[TextPart(text=text)]))],
        cache_key=run.agent_id,
        allow_tools=False,
        max_tokens=min(portion.limit // 8, LONGEST_SUMMARY),
    )


async def _summary_message(
    bench: Workbench, run: RunRecord, request: Compact, portion: Portion, summary: str
) -> tuple[list[Part], int, dict[str, str]]:
    """The summary, then word for word what no summary may lose: unknown effects, the task and the phase."""
    covers = max(turn.message.seq for turn in portion.turns if turn.message.kind != "summary")
    doubts = {id: text for turn in portion.turns for id, text in turn.message.doubts.items()}
    doubts = {id: text for id, text in doubts.items() if text}
    opening = prompts.paragraphs(
        "The earlier conversation was summarised.",
        prompts.element("summary", summary),
        doubt_note(doubts) if doubts else "",
    )
    content: list[Part] = [TextPart(text=opening)]
    task = [] if request.isolated else [*run.task[:1], *run.task[1:][-PINNED_STEERING:]]
    ids = [*task, *filter(None, [run.instructions.get(request.branch)])]
    for message in sorted((await bench.records.messages.by_ids(ids)).values(), key=lambda message: message.seq):
        if message.seq <= covers:
            content += [
                TextPart(text="\n\n" if message.kind else "\n\nThe user wrote:\n"),
                *Shown(message).message.content,
            ]
    return content, covers, doubts


def _transcribe(message: Message) -> str:
    def line(part: Part) -> str:
        match part:
            case TextPart():
                return f"{message.role}: {part.text}"
            case ToolCallPart():
                return f"call {part.id}: {part.name}({as_text(part.args)})"
            case ToolResultPart():
                return f"{'result' if part.ok else 'error'} of {part.tool_call_id}: {as_text(part.content)}"
            case ImagePart():
                return f"{message.role}: [an image]"
        return ""

    # Only a summary's first part is its own. The rest is pinned again if it still applies.
    return "\n".join(filter(None, map(line, message.content[:1] if message.kind == "summary" else message.content)))


def _clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most * 3 // 4]} […] {text[len(text) - most // 4 :]}"
