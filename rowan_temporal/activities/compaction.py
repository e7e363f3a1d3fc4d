"""Compaction: a summary takes the place of the older messages in what the model sees. The store keeps them all.

One step summarises as much as fits in one request, and its summary is complete in itself. The workflow repeats it
until only the latest turns are left.
"""

import functools
from dataclasses import dataclass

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
from . import withholding
from .asking import Problem, Wait, ask_models, failure_of, is_refusal
from .conversation import CHARS_PER_TOKEN, Shown, View
from .finishing import Answer
from .step import Step
from .streaming import Exchange
from .workbench import Workbench, identity

SMALLEST_BUDGET = 128
LONGEST_SUMMARY = 8192
PINNED_STEERING = 5
SUMMARY_REFUSED = "A summary of the earlier conversation was asked for, and refused."


@dataclass(frozen=True)
class Portion:
    """The oldest turns, as many as one request can hold."""

    turns: list[Shown]
    transcript: str
    limit: int
    is_last: bool
    was_refused: bool
    """Whether a summary has been refused since the last one was made."""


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
    groups: list[list[Shown]] = []
    for turn in view.turns:  # A call stays with its results.
        groups[-1].append(turn) if turn.message.role == "tool" and groups else groups.append([turn])

    # On demand there is no pressure to measure by, so a quarter of what there is stays.
    count, room = len(groups), (limit if budget else min(limit, view.tokens)) // 4
    while count and (room := room - sum(turn.tokens for turn in groups[count - 1])) >= 0:
        count -= 1
    while count < len(groups) and not any(_is_spare(run, turn) for group in groups[:count] for turn in group):
        count += 1

    summarised = max((turn.message.seq for turn in view.turns if turn.message.kind == "summary"), default=0)
    notes = (turn.message for turn in view.turns if turn.message.kind == "note" and turn.message.seq > summarised)
    was_refused = any(note.text == SUMMARY_REFUSED for note in notes)

    room = limit * 5 // 8 * CHARS_PER_TOKEN
    taken: list[Shown] = []
    texts: list[str] = []
    for group in groups[:count]:
        text = "\n".join(_clip(_transcribe(turn.message), room * 2 // 3 // len(group)) for turn in group)
        if sum(map(len, texts)) + len(text) > room and any(_is_spare(run, turn) for turn in taken):
            return Portion(taken, "\n".join(texts), limit, is_last=False, was_refused=was_refused)
        taken += group
        texts.append(text)
    return Portion(taken, "\n".join(texts), limit, is_last=True, was_refused=was_refused)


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
        answer = await ask_models(exchange, endpoints, _summary_request(run, snapshot, portion), request.outage, "")
        if isinstance(answer, Wait):
            return await exchange.commit(answer.record)
        if not isinstance(answer, Answer):
            return await exchange.commit(functools.partial(_record_problem, answer, request, portion))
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


def _record_problem(problem: Problem, request: Compact, portion: Portion, change: Change) -> Result:
    smaller = min(portion.limit, len(portion.transcript) // CHARS_PER_TOKEN * 8 // 5) // 2
    if isinstance(problem, ModelError) and problem.kind == "overflow" and smaller >= SMALLEST_BUDGET:
        return Overflow(budget=smaller)
    if is_refusal(problem):
        # Once may be chance. But an Agent whose oldest messages can never be summarised could never go on.
        earlier = (turn.message for turn in portion.turns if turn.message.seq <= change.run.first_seq)
        withheld = withholding.whole(withholding.still_sent(earlier))
        if portion.was_refused and withheld:
            withholding.record(change, withheld, request.branch)
            return Overflow(budget=portion.limit)
        change.note(SUMMARY_REFUSED, branch=request.branch)
    failure = failure_of(problem)
    message = f"The summary for compaction failed, and the conversation is unchanged. {failure.message}"
    return Faulted(failure=Failure(code=failure.code, message=message))


def _summary_request(run: RunRecord, snapshot: Snapshot, portion: Portion) -> ModelRequest:
    instructions = snapshot.phases["compact"].resource.content
    text = prompts.paragraphs(prompts.element("transcript", portion.transcript), instructions)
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
