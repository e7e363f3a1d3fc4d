"""`cancel` and `resolve`: a person's last word on a Run or a call."""

import getpass

from ..client.run import Run
from ..client.runtime import AgentRuntime
from ..domain.calls import ToolCall, ToolResult
from ..domain.views import RunSnapshot
from .answering import go_on, require_trust_to_go_on
from .exits import Exit, Refusal
from .questions import finding
from .report import report
from .runtimes import find_run, thin
from .terminal import say, write_json
from .unresolved import advice_on_running_calls, indeterminate_calls, unresolved_calls
from .wording import call_title
from .workspace import Workspace


async def cancel(workspace: Workspace, prefix: str, reason: str | None, *, json: bool) -> Exit:
    async with await thin(workspace) as runtime:
        run = await find_run(runtime, prefix)
        ending = await run.cancel(reason)
        await report(workspace, runtime, run, json=json)
    if ending.type != "cancelled":
        raise Refusal("The Run had ended already.")
    return Exit.OK


async def resolve(
    workspace: Workspace, prefix: str, call_id: str | None, *, happened: bool, note: str, json: bool
) -> Exit:
    async with await thin(workspace) as runtime:
        run = await find_run(runtime, prefix)
        call = await _chosen_call(workspace, runtime, run, call_id)
        root = await _root_of(runtime, run)
        questions = [question for question in root.interactions if question.tool_call_id == call.id]
        if questions:
            await require_trust_to_go_on(workspace, runtime)
        result = ToolResult(**finding(happened=happened, note=note))
        await runtime.resolve_tool_call(call.id, result, metadata={"by": getpass.getuser()})
        recorded = f"Recorded that {call_title(call)} {'took effect' if happened else 'failed'}."
        if questions:
            say(recorded)
            return await go_on(workspace, runtime, runtime.run(root.id), json=json, seen=questions)
    if json:
        write_json({"run_id": run.id, "tool_call_id": call.id, "result": result})
    say(f"{recorded} The model is told.")
    return Exit.OK


async def _chosen_call(workspace: Workspace, runtime: AgentRuntime, run: Run, call_id: str | None) -> ToolCall:
    """One that is resolved already can be chosen too, so that the command can be repeated."""
    own = await indeterminate_calls(run)
    offered = await unresolved_calls(runtime, await run.snapshot()) or own
    if not offered:
        elsewhere = f"To list the Runs that have one: {workspace.command('runs', '--unresolved')}"
        advice = await advice_on_running_calls(workspace, runtime, await run.snapshot())
        raise Refusal(f"{run.id} has no indeterminate tool call. {advice or elsewhere}")
    chosen = [call for call in (*offered, *own) if call.id == call_id][:1] if call_id else offered
    if len(chosen) != 1:
        raise Refusal("Choose with --call from:" + "".join(f"\n  {call.id}  {call_title(call)}" for call in offered))
    return chosen[0]


async def _root_of(runtime: AgentRuntime, run: Run) -> RunSnapshot:
    """A sub-agent's Run goes on as part of the unfinished Runs above it."""
    snapshot = await run.snapshot()
    while snapshot.parent_run_id and not snapshot.finished_at:
        snapshot = await runtime.run(snapshot.parent_run_id).snapshot()
    return snapshot
