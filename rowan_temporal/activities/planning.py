"""What becomes of the tool calls in a model's reply: each is planned, routed or refused."""

from ..domain.arguments import unusable_number
from ..domain.boundaries import Failure, failed
from ..domain.calls import ToolResult
from ..domain.change import Change
from ..domain.conclusion import MAX_MISFITS
from ..domain.errors import InvalidArgument
from ..domain.messages import Message, ToolCallPart, acts
from ..domain.records import Strict, parse
from ..domain.routing import bad_route
from ..domain.runs import OpenCall, RunRecord
from ..domain.steps import CallModel, CallPlan, Decision, Faulted, Halted, PhaseEnd, Replied, Result
from ..resources.snapshot import PhaseView, Snapshot
from .repeats import Repeats
from .workbench import Workbench

QUICK_SECONDS = 0.25


class _Route(Strict):
    decision: list[Decision]
    instruction: str | None = None


def plan_calls(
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
        if message.stop == "length":
            advice = "The model keeps making tool calls that the token limit cuts off. Raise model.max_tokens."
            return Faulted(failure=Failure(code="limit_exceeded", message=advice))
        advice = "The model keeps making tool calls that are cut off or are not JSON. Try raising model.max_tokens."
        return Faulted(failure=Failure(code="execution_failed", message=advice))
    if end and run.last_text == message.id:
        end = end.model_copy(update={"message_id": message.id})
    return Replied(calls=calls, end=end)


def _route(
    change: Change, call: OpenCall, part: ToolCallPart, request: CallModel, snapshot: Snapshot, earlier: PhaseEnd | None
) -> PhaseEnd | None:
    try:
        route = parse(_Route, part.args, "route")
        problem = bad_route(route.decision, snapshot.phases) if route.decision else "`decision` is empty."
        problem = problem or unusable_number({}, part.args)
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


def is_looping(run: RunRecord, message: Message, repeats: Repeats, shown: PhaseView) -> bool:
    if not acts(message.content) or not repeats.counts or max(repeats.counts.values()) < run.limits.max_repeats:
        return False
    tools = [shown.tools.get(call.name) for call in message.tool_calls]
    only_reads = all(tool and tool.resource.read_only for tool in tools)
    return not only_reads and repeats.of(message.tool_calls) >= run.limits.max_repeats


def stop_loop(change: Change, message: Message) -> Result:
    names, limit = ", ".join({call.name[:64]: None for call in message.tool_calls}), change.run.limits.max_repeats
    why = f"The model kept calling {names} with the same arguments and the same result (limits.max_repeats: {limit})."
    for open_call in change.declare(message):
        change.refuse(open_call, f"Not run. {why}")
    change.end(failed("limit_exceeded", why))
    return Halted()
