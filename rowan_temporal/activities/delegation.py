"""Sub-agents. Delegating is a tool call whose execution is a Run on a fresh child Agent."""

from typing import Any

from ..domain.boundaries import Cancelled, Completed, Failed
from ..domain.calls import ToolResult
from ..domain.change import Change, effects_note
from ..domain.config import Limits
from ..domain.messages import TextPart
from ..domain.resources import PhaseSelection
from ..domain.runs import AgentRecord, OpenCall, Pins, RunRecord, child_run_id
from ..domain.steps import Result, Spawned
from ..domain.values import digest, now
from ..store.keys import Key
from .gate import Gate, Ready
from .step import Step

MAX_DEPTH = 3


async def advance(step: Step, run: RunRecord, call: OpenCall, gate: Gate, ready: Ready) -> Result | None:
    bench, child_id = step.bench, child_run_id(call.id)
    if call.state == "pending":
        await bench.runs.change(run.id, lambda change: _claim(change, call, child_id))
        return None
    child, agent = _child(run, child_id, gate, ready)
    admission = await bench.runs.admit(child, Key.of("delegate", call.id), None, agent)
    if not admission.is_head:  # It was admitted before, and its workflow may have been terminated since.
        await bench.services.dispatcher.soon(bench.services.dispatcher.attend(child_id))
        child = await bench.runs.get(child_id)
    if not child.finished:
        return Spawned(run_id=child_id, agent_id=agent.id, definition=agent.definition or "")
    await bench.runs.change(run.id, lambda change: _collect(change, call.id, child))
    return None


def _claim(change: Change, seen: OpenCall, child_id: str) -> None:
    run, call = change.run, change.run.calls.get(seen.id)
    if call is None or call != seen:
        return
    change.proceed()
    if run.pins and run.pins.depth >= MAX_DEPTH:
        change.refuse(call, f"Sub-agents may be nested at most {MAX_DEPTH} deep. Do this task yourself.")
    elif change.within_limits(spending=True):
        change.move_call(call, "running")
        call.child = child_id
        run.children.append(child_id)


def _child(run: RunRecord, child_id: str, gate: Gate, ready: Ready) -> tuple[RunRecord, AgentRecord]:
    assert run.pins and ready.delegation
    asked = ready.delegation
    twin = gate.snapshot.definition.model_copy(update={"phases": PhaseSelection(phase_ids=[])})
    wanted = None if asked.tools is None else {name.lower() for name in asked.tools}
    pins = Pins.model_validate(
        {
            **vars(run.pins),
            "definition": asked.definition or twin,
            "allowed": [name for name in gate.view.tools if wanted is None or name.lower() in wanted],
            "depth": run.pins.depth + 1,
        }
    )
    agent = AgentRecord(
        id=f"agent_{digest(child_id)}",
        identity=ready.spec.name,
        config_token=pins.config_token,
        metadata=run.agent_metadata,
        created_at=now(),
        definition=pins.definition.name if pins.definition else None,
        parent_id=pins.owner,
    )
    child = RunRecord(
        id=child_id,
        agent_id=agent.id,
        metadata=run.metadata,
        created_at=now(),
        input=[TextPart(text=ready.part.args["task"])],
        output_schema=asked.output_schema,
        output_type=asked.output_type,
        task_queue=run.task_queue,
        placement=run.placement,
        trace=run.trace,
        parent=run.id,
        pins=pins,
        limits=_share(run),
        copied_from=run.copied_from,
    )
    return child, agent


def _share(run: RunRecord) -> Limits:
    """What is left of the parent's budget, divided among the children that it has running."""
    limits, ways = run.limits, len(run.children) or 1

    def left(limit: Any, used: Any, least: float) -> Any:
        return None if limit is None else type(limit)(max((limit - (used or 0)) / ways, least))

    return Limits(
        max_steps=left(limits.max_steps, run.step_count, 1),
        max_tokens=left(limits.max_tokens, run.usage.total_tokens, 1),
        max_cost=left(limits.max_cost, run.usage.cost, 1e-9),
        max_repeats=limits.max_repeats,
        max_duration=limits.max_duration and max(limits.max_duration - run.elapsed(now()), 0.001),
    )


def _collect(change: Change, call_id: str, child: RunRecord) -> None:
    run, call, ending = change.run, change.run.calls.get(call_id), child.ending
    if call is None or ending is None:
        return
    change.withdraw([id for id, item in run.interactions.items() if item.child == child.id], "the sub-agent ended")
    if not run.ending:
        change.proceed()
    match ending:
        case _ if call.branch == call.id:  # A code phase gets the boundary itself.
            content: Any = ending.model_dump()
        case Completed():
            content = ending.outcome.message
        case Failed():
            content = f"The sub-agent failed ({ending.failure.code}): {ending.failure.message}"
        case Cancelled():
            content = f"The sub-agent was cancelled: {ending.reason}"
    if child.effects and isinstance(content, str) and not isinstance(ending, Completed):
        content += f"\n{effects_note(child.effects)}"
    result = ToolResult(ok=isinstance(ending, Completed), content=content)
    if child.doubts:
        doubts = "; ".join(f"in Run {child.id}, {id} ({text})" for id, text in child.doubts.items())
        change.settle_unknown(call, doubts, result)
    else:
        change.settle(call, result)
    change.collect(child, in_branch=bool(call.branch))
