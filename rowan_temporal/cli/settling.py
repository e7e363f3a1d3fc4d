"""`cancel` and `resolve`: a person's last word on a Run or a call."""

import getpass

from ..domain.calls import ToolResult
from ..domain.events import ToolStateChanged
from .exits import Exit, Refusal
from .report import report
from .runtimes import find_run, thin
from .terminal import say, write_json
from .wording import call_title
from .workspace import Workspace


async def cancel(workspace: Workspace, prefix: str, reason: str | None, *, json: bool) -> Exit:
    async with await thin(workspace) as runtime:
        run = await find_run(runtime, prefix)
        ending = await run.cancel(reason)
        await report(workspace, run, json=json)
    if ending.type != "cancelled":
        raise Refusal("The Run had ended already.")
    return Exit.OK


async def resolve(
    workspace: Workspace, prefix: str, call_id: str | None, *, happened: bool, note: str, json: bool
) -> Exit:
    async with await thin(workspace) as runtime:
        run = await find_run(runtime, prefix)
        snapshot = await run.snapshot()
        if not snapshot.finished_at:
            raise Refusal(f"{run.id} is {snapshot.state}. Only the calls of a Run that has ended can be resolved.")
        calls = [event.tool_call for event in await run.events() if isinstance(event, ToolStateChanged)]
        doubts = [call for call in calls if call.state == "indeterminate"]
        if not doubts:
            raise Refusal(f"{run.id} has no indeterminate tool call.")
        chosen = [call for call in doubts if call_id in (None, call.id)]
        if len(chosen) != 1:
            raise Refusal("Choose with --call from:" + "".join(f"\n  {c.id}  {call_title(c)}" for c in doubts))
        result = ToolResult(ok=happened, content=note)
        await runtime.resolve_tool_call(chosen[0].id, result, metadata={"by": getpass.getuser()})
    if json:
        write_json({"run_id": run.id, "tool_call_id": chosen[0].id, "result": result})
    say(f"Recorded that {call_title(chosen[0])} {'took effect' if happened else 'failed'}. The next Run is told.")
    return Exit.OK
