"""A model call: what is sent, and what the reply means for the Run."""

import dataclasses
import functools
from typing import Any

from ..domain.arguments import read_arguments
from ..domain.boundaries import Failure
from ..domain.callables import call
from ..domain.change import Change
from ..domain.conclusion import MAX_MISFITS, conclude, correction, read_typed, schema_instruction
from ..domain.hooks import PromptEvent
from ..domain.messages import Message, Part, TextPart, ToolCallPart
from ..domain.runs import RunRecord
from ..domain.steps import CallModel, Faulted, Overflow, PhaseEnd, Replied, Result, Value
from ..domain.values import clean, new_id
from ..providers import ModelError, ModelRequest
from ..resources import builtins
from ..resources.snapshot import PhaseView
from . import compaction, planning, withholding
from .asking import Postponed, ask_models
from .conversation import CHARS_PER_TOKEN, Shown, View
from .ending import check_answer, close
from .finishing import Answer, NoAnswer, Problem, failure_of, is_refusal
from .repeats import WARNING, Repeats
from .step import Step
from .streaming import Exchange
from .trials import Question
from .workbench import Workbench, identity

MAX_COMPACTIONS = 5


async def call_model(step: Step, request: CallModel) -> Result:
    bench = step.bench
    run, stored = await step.load()
    if stored:
        return stored
    snapshot = await bench.snapshot(run.pins)
    endpoints = await bench.endpoints(run.pins, snapshot, request.phase)
    run = await step.authorise(run, steers=not request.branch and not request.aside)
    shown = snapshot.view(request.phase, routes=not request.branch)
    view = await bench.conversations.view(run, request.branch, isolated=request.isolated or request.phase == "compact")
    repeats = Repeats(run.repeats.get(request.branch, {})).after(() if request.aside else view.turns)
    opening = _opening(request, repeats)
    try:
        sent = await _compose(bench, run, request, shown, view, opening)
    except _HookFailed as error:
        return Faulted(failure=Failure(code="execution_failed", message=str(error)))

    size = max(view.tokens + len(sent.system) // CHARS_PER_TOKEN, view.reported_size())
    is_due = not request.compacted and await compaction.is_due(bench, endpoints[0], size)
    if is_due and compaction.can_shrink(run, view):
        return await step.commit(lambda _: Overflow())

    exchange = Exchange(step, run)
    question = Question(sent.turns, lambda turns: dataclasses.replace(sent, turns=turns), view.refused_images)
    answer = await ask_models(exchange, endpoints, question, request.outage, request.aside or request.branch)
    if isinstance(answer, Postponed):
        return await exchange.commit(functools.partial(answer.record, exchange))
    if not isinstance(answer, Answer):
        return await exchange.commit(functools.partial(_record_problem, answer, request, view))

    if snapshot.has_own_model(request.phase):
        answer = answer.as_fallback()
    # Extensions hear of a phase's end before the Run's, which takes a step of its own.
    concludes = request.last and not answer.has_calls and not bench.extensions.loaded
    typed = await check_answer(bench, run, answer.text) if concludes else None

    def edit(change: Change) -> Result:
        withholding.record(change, answer.withheld, request.branch, answer.origin)
        if opening:
            fields = {"branch": opening.branch, "context": opening.context, "kind": opening.kind}
            change.say("user", opening.content, quiet=bool(request.aside), **fields)
        message = _say(change, answer, request, shown)
        if request.aside:
            return _answer_aside(change, message, request)
        if answer.has_calls:
            change.run.repeats[request.branch] = repeats.counts
            if planning.is_looping(change.run, message, repeats, shown):
                return planning.stop_loop(change, message)
            return planning.plan_calls(change, message, request, snapshot, shown, bench)
        if change.run.steering and not request.branch:
            return Replied()
        if typed is None or change.run.ending:
            return Replied(end=PhaseEnd(phase=request.phase, message_id=message.id))
        return close(change) if conclude(change, message.text, typed) else Replied()

    return await exchange.commit(edit)


def _record_problem(problem: Problem, request: CallModel, view: View, change: Change) -> Result:
    overflows = isinstance(problem, ModelError) and problem.kind == "overflow"
    if overflows and request.compacted < MAX_COMPACTIONS and compaction.can_shrink(change.run, view):
        return Overflow(budget=view.tokens * 3 // 4)
    partial = problem.partial if isinstance(problem, NoAnswer) else None
    said = [_say(change, partial, request)] if partial else []
    # A branch's or a code phase's own words may be the cause, and those end with it.
    if is_refusal(problem) and not request.branch and not request.aside:
        withholding.record(change, withholding.whole([*withholding.unanswered(view.turns), *said]), "")
    return Faulted(failure=failure_of(problem))


class _HookFailed(Exception):
    pass


def _opening(request: CallModel, repeats: Repeats) -> Message | None:
    """A message that goes with this call, and is stored with its reply: a code phase's prompt, or a warning."""
    if repeats.needs_warning:
        return Message(id="warning", role="user", content=[TextPart(text=WARNING)], branch=request.branch, kind="note")
    if request.prompt is None:
        return None
    context = "" if request.output_schema is None else schema_instruction(request.output_schema)
    content: list[Part] = [TextPart(text=request.prompt)]
    return Message(id=new_id("msg"), role="user", content=content, branch=request.aside or "", context=context)


async def _compose(
    bench: Workbench, run: RunRecord, request: CallModel, shown: PhaseView, view: View, opening: Message | None
) -> ModelRequest:
    tools, turns = shown.offered, view.turns
    if view.has_cut and not any(tool.name == "read" for tool in tools):
        tools = [*tools, builtins.LIMITED_READ]
    if request.aside and request.turn:
        turns = [*turns, *map(Shown, await bench.records.messages.of(run.agent_id, request.aside, run.first_seq))]
    if opening:
        turns = [*turns, Shown(opening)]
    sent = ModelRequest(
        system=await system_prompt(bench, run, request.phase, shown.system),
        tools=tools,
        turns=turns,
        cache_key=run.agent_id,
        output_schema=run.output_schema if request.last else request.output_schema,
    )
    if request.aside:  # Some servers ignore tool_choice, and a code phase could do nothing with a call.
        return dataclasses.replace(sent, tools=(), allow_tools=False)
    return dataclasses.replace(sent, allow_tools=False) if request.closing else sent


async def system_prompt(bench: Workbench, run: RunRecord, phase: str, system: str) -> str:
    for handler in bench.extensions.hooks["before_prompt"]:
        try:
            answer: Any = await call(handler, PromptEvent(**identity(run), phase=phase, system_prompt=system))
        except (Exception, SystemExit) as error:  # It may be what keeps something out of the prompt.
            raise _HookFailed(bench.credentials.redact(clean(f"A before_prompt hook raised {error!r}"))) from None
        system = clean(answer) if isinstance(answer, str) else system
    return system


def _say(change: Change, answer: Answer, request: CallModel, shown: PhaseView | None = None) -> Message:
    """Arguments are read by their schema before they are stored, so that hooks, people and the tool see the same."""

    def as_read(part: Part) -> Part:
        if isinstance(part, ToolCallPart) and shown and (tool := shown.tools.get(part.name)):
            return part.model_copy(update={"args": read_arguments(tool.resource.parameters, part.args)})
        return part

    reply, branch = answer.reply, request.aside or request.branch
    fields: dict[str, Any] = {
        "id": answer.message_id,
        "origin": answer.origin,
        "usage": reply.usage,
        "stop": reply.stop,
    }
    return change.say("assistant", [as_read(part) for part in reply.content], branch=branch, **fields)


def _answer_aside(change: Change, message: Message, request: CallModel) -> Result:
    if request.output_schema is None:
        return Value(value=message.text)
    value, problem = read_typed(message.text, request.output_schema, for_pydantic=request.for_pydantic)
    if problem is None:
        return Value(value=value)
    if request.turn >= MAX_MISFITS:
        return Faulted(failure=Failure(code="execution_failed", message=f"The reply never fit output_type: {problem}."))
    change.note(correction(problem), branch=message.branch, quiet=True)
    return Replied()
