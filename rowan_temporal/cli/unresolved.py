"""Finding the tool calls of a Run, and of its sub-agents, whose effect nobody knows yet."""

from ..client.run import Run
from ..client.runtime import AgentRuntime
from ..domain.calls import ToolCall
from ..domain.errors import RunNotFound
from ..domain.events import ToolStateChanged
from ..domain.runs import child_run_id
from ..domain.views import RunSnapshot
from .wording import call_title
from .workspace import Workspace


async def indeterminate_calls(run: Run) -> list[ToolCall]:
    """The Run's own, whether or not they have been resolved since."""
    calls = [event.tool_call for event in await run.events() if isinstance(event, ToolStateChanged)]
    return [call for call in calls if call.state == "indeterminate"]


async def advice_on_running_calls(workspace: Workspace, runtime: AgentRuntime, run: RunSnapshot) -> str | None:
    """A call whose process was killed stays `running` until a worker takes its Run up."""
    if run.state != "running":
        return None
    events = await runtime.run(run.id).events()
    calls = {event.tool_call.id: event.tool_call for event in events if isinstance(event, ToolStateChanged)}
    titles = ", ".join(call_title(call) for call in calls.values() if call.state == "running")
    resume = workspace.command("resume", run.id)
    return (
        f"{run.id} has begun {titles}. If its process was killed, that may have taken effect. See: {resume}"
        if titles
        else None
    )


async def unresolved_calls(runtime: AgentRuntime, run: RunSnapshot) -> list[ToolCall]:
    """A call that started a sub-agent gives way to that one's unresolved calls, which a person can look up."""
    if not run.unresolved:
        return []
    # A question may be a sub-agent's, whose call is not among this Run's events.
    found = {
        question.tool_call_id: ToolCall(
            id=question.payload["tool_call_id"],
            name=question.payload["tool_name"],
            args=question.payload["args"],
            state="indeterminate",
        )
        for question in run.interactions
        if question.kind == "resolution"
    }
    for call in await indeterminate_calls(runtime.run(run.id)):
        if call.id in run.unresolved:
            found |= {inner.id: inner for inner in await _of_sub_agent(runtime, call) or [call]}
    return list(found.values())


async def _of_sub_agent(runtime: AgentRuntime, call: ToolCall) -> list[ToolCall]:
    try:
        child = await runtime.run(child_run_id(call.id)).snapshot()
    except RunNotFound:  # It is an ordinary call.
        return []
    return await unresolved_calls(runtime, child) if child.finished_at else []
