"""A model call: what is sent, and what the reply means for the Run."""

import dataclasses
from typing import Any

from ..domain.boundaries import Failure
from ..domain.callables import call
from ..domain.calls import ToolResult
from ..domain.change import Change, Halt
from ..domain.conclusion import MAX_MISFITS, conclude, correction, read_typed, schema_instruction
from ..domain.errors import InvalidArgument
from ..domain.hooks import PromptEvent
from ..domain.messages import Message, Part, TextPart, ToolCallPart
from ..domain.records import Strict, parse
from ..domain.routing import bad_route
from ..domain.runs import OpenCall, RunRecord
from ..domain.steps import CallModel, CallPlan, Decision, Faulted, Overflow, PhaseEnd, Replied, Result, Value
from ..domain.values import clean, new_id
from ..providers import ModelError, ModelRequest
from ..resources import builtins
from ..resources.snapshot import PhaseView, Snapshot
from . import compaction
from .conversation import CHARS_PER_TOKEN, Shown, View
from .ending import close
from .step import Step
from .streaming import Exchange, Heard, failure_of
from .workbench import Workbench, identity

QUICK_SECONDS = 0.25
MAX_COMPACTIONS = 5


class _Route(Strict):
    decision: list[Decision]
    instruction: str | None = None


async def call_model(step: Step, request: CallModel) -> Result:
    bench = step.bench
    run, stored = await step.load()
    if stored:
        return stored
    snapshot = await bench.snapshot(run.pins)
    endpoint = await bench.endpoint(run.pins, snapshot, request.phase)
    run = await step.authorise(run, steers=not request.branch and not request.aside)
    shown = snapshot.view(request.phase, routes=not request.branch)
    view = await bench.conversations.view(run, request.branch, isolated=request.isolated or request.phase == "compact")
    prompt = _prompt(request)
    try:
        sent = await _compose(bench, run, request, shown, view, prompt)
    except _HookFailed as error:
        return Faulted(failure=Failure(code="execution_failed", message=str(error)))

    size = max(view.tokens + len(sent.system) // CHARS_PER_TOKEN, view.reported_size())
    if not request.compacted and await compaction.is_due(bench, endpoint, size) and compaction.can_shrink(run, view):
        return await step.commit(lambda _: Overflow())
    try:
        heard = await Exchange(step, run, endpoint).hear(sent, request.aside or request.branch)
    except ModelError as error:
        retries = error.kind == "overflow" and request.compacted < MAX_COMPACTIONS and compaction.can_shrink(run, view)
        outcome = Overflow(budget=view.tokens * 3 // 4) if retries else Faulted(failure=failure_of(error))
        return await step.commit(lambda _: outcome)

    plain = not sent.allow_tools or not any(isinstance(part, ToolCallPart) for part in heard.reply.content)
    earlier = (await bench.records.messages.get(run.last_text)).text if plain and request.last and run.last_text else ""

    def edit(change: Change) -> Result:
        if change.run.finished:
            raise Halt
        if prompt:
            change.say("user", prompt.content, branch=prompt.branch, context=prompt.context, quiet=True)
        message = _record(change, heard, request, endpoint.origin, with_calls=sent.allow_tools)
        if request.aside:
            return _answer_aside(change, message, request)
        if not plain:
            return _plan_calls(change, message, request, snapshot, shown, bench)
        if change.run.steering and not request.branch:
            return Replied()
        if not request.last or bench.extensions.loaded or change.run.ending:
            return Replied(end=PhaseEnd(phase=request.phase, message_id=message.id))
        return close(change) if conclude(change, message.text if message.text.strip() else earlier) else Replied()

    return await step.commit(edit)


class _HookFailed(Exception):
    pass


def _prompt(request: CallModel) -> Message | None:
    if request.prompt is None:
        return None
    context = "" if request.output_schema is None else schema_instruction(request.output_schema)
    content: list[Part] = [TextPart(text=request.prompt)]
    return Message(id=new_id("msg"), role="user", content=content, branch=request.aside or "", context=context)


async def _compose(
    bench: Workbench, run: RunRecord, request: CallModel, shown: PhaseView, view: View, prompt: Message | None
) -> ModelRequest:
    tools, turns = shown.offered, view.turns
    if view.has_cut and not any(tool.name == "read" for tool in tools):
        tools = [*tools, builtins.LIMITED_READ]
    if request.aside and request.turn:
        turns = [*turns, *map(Shown, await bench.records.messages.of(run.agent_id, request.aside, run.first_seq))]
    if prompt:
        turns = [*turns, Shown(prompt)]
    sent = ModelRequest(
        system=await system_prompt(bench, run, request.phase, shown.system),
        tools=tools,
        turns=turns,
        cache_key=run.agent_id,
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


def _record(change: Change, heard: Heard, request: CallModel, origin: str, *, with_calls: bool) -> Message:
    reply = heard.reply
    change.spend(reply.usage)
    content = [part for part in reply.content if with_calls or not isinstance(part, ToolCallPart)]
    branch = request.aside or request.branch
    return change.say("assistant", content, id=heard.message_id, branch=branch, origin=origin, usage=reply.usage)


def _answer_aside(change: Change, message: Message, request: CallModel) -> Result:
    if request.output_schema is None:
        return Value(value=message.text)
    value, problem = read_typed(message.text, request.output_schema)
    if problem is None:
        return Value(value=value)
    if request.turn >= MAX_MISFITS:
        return Faulted(failure=Failure(code="execution_failed", message=f"The reply never fit output_type: {problem}."))
    change.note(correction(problem), branch=message.branch, quiet=True)
    return Replied()


def _plan_calls(
    change: Change, message: Message, request: CallModel, snapshot: Snapshot, shown: PhaseView, bench: Workbench
) -> Result:
    run, calls, end = change.run, list[CallPlan](), None
    routes = snapshot.routable and not request.branch
    for part, open_call in zip(message.tool_calls, change.declare(message), strict=True):
        if part.invalid:
            change.refuse(open_call, part.invalid)
        elif part.name == "route" and routes:
            end = _route(change, open_call, part, request, snapshot, end) or end
        else:
            calls.append(_plan(part, snapshot, shown, bench))
    run.misfits = run.misfits + 1 if all(part.invalid for part in message.tool_calls) else 0
    if run.misfits > MAX_MISFITS:
        advice = "The model keeps making tool calls that are cut off or are not JSON. Raise model.max_tokens."
        return Faulted(failure=Failure(code="execution_failed", message=advice))
    if end and message.text.strip():
        end = end.model_copy(update={"message_id": message.id})
    return Replied(calls=calls, end=end)


def _route(
    change: Change, call: OpenCall, part: ToolCallPart, request: CallModel, snapshot: Snapshot, earlier: PhaseEnd | None
) -> PhaseEnd | None:
    try:
        route = parse(_Route, part.args, "route")
        problem = bad_route(route.decision, snapshot.phases) if route.decision else "`decision` is empty."
    except InvalidArgument as error:
        problem = str(error)
    if problem or earlier:
        change.refuse(call, problem or "Call route once. For parallel phases, give it several decisions.")
        return None
    change.move_call(call, "running")
    change.settle(call, ToolResult(content="Routed."))
    only = route.decision[0].payload if len(route.decision) == 1 else None
    return PhaseEnd(phase=request.phase, decisions=route.decision, instruction=route.instruction, payload=only)


def _plan(part: ToolCallPart, snapshot: Snapshot, shown: PhaseView, bench: Workbench) -> CallPlan:
    found = shown.tools.get(part.name)
    if found is None:  # It is refused, or is the read that opens only skills and results.
        return CallPlan(id=part.id, name=part.name[:64], local=True)
    spec = found.resource
    quick = spec.quick if spec.quick is not None else bench.slowest.get(spec.name, QUICK_SECONDS) < QUICK_SECONDS
    # Asking for approval and starting a sub-agent are bookkeeping. An approved call comes back as a regular activity.
    only_asks = spec.name in snapshot.delegates or snapshot.needs_approval(spec, delegates=False)
    local = (quick or only_asks) and not spec.task_queue
    return CallPlan(id=part.id, name=spec.name, read_only=spec.read_only, local=local, task_queue=spec.task_queue)
