"""A Markdown phase: the model and its tools take turns."""

import asyncio
import itertools

from ..domain.steps import CallPlan, CallTool, Ended, Replied
from .visit import Visit


async def run_markdown(visit: Visit) -> Ended | None:
    """Return with the strand's `end` set, or at a safe point without it, or with the Run's own end."""
    strand, stage = visit.strand, visit.stage
    plan = stage.plan
    while not stage.should_pause():
        if strand.calls:
            await _run_next_calls(visit)
        elif strand.routed:
            strand.end = strand.routed
            break
        else:
            target = None if strand.closing or strand.phase == "stop" else plan.phases[strand.phase].target or "stop"
            is_last = target is None or (target == "stop" and "stop" not in plan.phases)
            last = is_last and not strand.branch and stage.position.payload is None
            result = await visit.model(last=last, closing=strand.closing)
            if isinstance(result, Ended):
                return result
            assert isinstance(result, Replied)
            strand.turn += 1
            strand.calls, strand.routed = result.calls, result.end
    return None


async def _run_next_calls(visit: Visit) -> None:
    """The next call alone, or all its read-only neighbours together."""
    strand, placement = visit.strand, visit.stage.plan.placement
    batch = list(itertools.takewhile(lambda call: call.read_only, strand.calls)) or strand.calls[:1]

    async def run(call: CallPlan) -> None:
        stays_local = placement == "local" and not call.task_queue
        placed = call.model_copy(update={"local": stays_local or (call.local and placement == "auto")})
        request = CallTool(**visit.where, call_id=call.id, stays_local=stays_local)
        if await visit.tool(request, placed, visit.stage.should_pause):
            strand.calls = [other for other in strand.calls if other is not call]

    await (run(batch[0]) if len(batch) == 1 else asyncio.gather(*map(run, batch)))
