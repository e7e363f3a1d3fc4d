"""Recording what a person found out about an indeterminate tool call."""

import contextlib
from typing import Any

from ..domain.calls import ToolResult
from ..domain.change import Change, resolution_key
from ..domain.errors import InteractionConflict, InvalidArgument, RunNotFound, RunStateConflict
from ..domain.events import ToolStateChanged
from ..domain.holds import Finding
from ..domain.runs import RunRecord, child_run_id
from ..domain.steps import SignalledAnswer
from ..domain.values import digest
from ..store.records import Records
from .commands import Commands


async def resolve_tool_call(
    records: Records, commands: Commands, call_id: str, result: ToolResult, metadata: dict[str, Any]
) -> None:
    """It may take several transactions. Repeating it completes what a crash left undone."""
    event = await records.events.by_key(call_id)
    if not isinstance(event, ToolStateChanged):
        return await _resolve_orphaned(records, call_id, result)
    if event.tool_call.state != "indeterminate":
        raise RunStateConflict(f"Tool call {call_id} is {event.tool_call.state}, not indeterminate.")
    run = await records.runs.get(event.run_id)
    if (call := run.calls.get(call_id)) and call.resolution:
        answer = SignalledAnswer(interaction_id=call.resolution, input=result.model_dump(), metadata=metadata)
        with contextlib.suppress(InteractionConflict):  # It was resolved, or its Run has ended, in the meantime.
            return await commands.respond(await _topmost_asker(records, run, call.resolution), answer)

    inner = await _inner_doubts(records, call_id)
    finding = Finding(tool_call_id=call_id, tool_name=event.tool_call.name, result=result, inner_calls=list(inner))
    key = resolution_key(call_id)

    def record(change: Change) -> RunRecord:
        if earlier := change.known.get(key):
            if digest(earlier["result"]) != digest(result.model_dump()):
                raise RunStateConflict(f"Tool call {call_id} was already resolved differently, and that stands.")
        elif not change.run.finished:
            raise RunStateConflict(f"The Run of tool call {call_id} is ending. Resolve the call once it has ended.")
        else:
            change.resolve(finding, metadata)
        return change.run

    run = await records.runs.change(run.id, record, keys=[key])
    for inner_id, inner_run in reversed(inner.items()):  # Deepest first, so that a repeat can find the rest.
        await _forget(records, inner_run, inner_id)
    await _clear_parents(records, run)
    return None


async def _resolve_orphaned(records: Records, call_id: str, result: ToolResult) -> None:
    held = await records.holds.caused_by(call_id)
    if not held:
        raise InvalidArgument(f"There is no finished tool call {call_id!r}. Use an id from snapshot().unresolved.")
    await records.holds.resolve_orphaned(Finding(tool_call_id=call_id, tool_name=held[0].tool_name, result=result))


async def _topmost_asker(records: Records, run: RunRecord, interaction_id: str) -> str:
    """A sub-agent's question is answered through the Runs above it, so that none of them goes on showing it."""
    while run.parent and interaction_id in (parent := await records.runs.get(run.parent)).interactions:
        run = parent
    return run.id


async def _inner_doubts(records: Records, call_id: str) -> dict[str, str]:
    """If the call started a sub-agent: that one's unresolved calls, at any depth, each with the id of its Run."""
    try:
        child = await records.runs.get(child_run_id(call_id))
    except RunNotFound:
        return {}
    found: dict[str, str] = {}
    for inner_id in child.doubts if child.finished else ():
        found |= {inner_id: child.id, **await _inner_doubts(records, inner_id)}
    return found


async def _clear_parents(records: Records, run: RunRecord) -> None:
    """A call that started a sub-agent is no longer in doubt once none of that sub-agent's calls is.

    It stays listed if it holds other tools, which took effect in the sub-agent.
    """
    with contextlib.suppress(RunNotFound):  # A parent without doubts may have been pruned.
        while run.parent and not run.doubts:
            parent = await records.runs.get(run.parent)
            delegating = next((call_id for call_id in parent.doubts if child_run_id(call_id) == run.id), None)
            if delegating is None or not parent.finished or await records.holds.caused_by(delegating):
                return
            run = await _forget(records, parent.id, delegating)


async def _forget(records: Records, run_id: str, call_id: str) -> RunRecord:
    def edit(change: Change) -> RunRecord:
        change.forget_doubt(call_id)
        return change.run

    return await records.runs.change(run_id, edit)
