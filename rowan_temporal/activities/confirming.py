"""A call that may have had its effect gave no result. Its tool may still find one; if not, it is indeterminate."""

import asyncio
import contextlib
import logging
from typing import Any

from ..domain.calls import Presentation
from ..domain.change import Change
from ..domain.config import AgentConfig
from ..domain.interactions import Interaction
from ..domain.messages import Message, ToolCallPart
from ..domain.runs import OpenCall, RunRecord
from ..resources.registry import missing_code
from ..resources.snapshot import Unresolvable
from ..tools import Tool, ToolContext
from .approvals import describe_args, question_id
from .results import Reviewed, review
from .workbench import Lacking, Workbench, identity

log = logging.getLogger("rowan_temporal")

CONFIRM_SECONDS = 15.0
_RESOLUTION_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}, "content": {}, "images": {"type": "array"}},
    "required": ["ok"],
    "additionalProperties": False,
}


async def confirm(bench: Workbench, run: RunRecord, call: OpenCall, seconds: float | None = None) -> Reviewed | None:
    """What the tool's `confirm` finds in the other system. Raises `Lacking` if only another worker can look."""
    snapshot = await bench.snapshot(run.pins)
    found = snapshot.tools.get(call.name)
    if found is None or found.source is None:
        return None
    tool = bench.registry.tool(found.source, call.name, found.revision)
    if tool is None and found.resource.confirms:
        raise Lacking(missing_code("tool", call.name, found.source))
    if tool is None or tool.confirm is None:
        return None

    part, config = await bench.records.messages.call(call), snapshot.config
    workspace = bench.workspaces.for_call(run, config, config.cwd, (), may_leave_sandbox=False)
    ctx = ToolContext(**identity(run), tool_call_id=call.id, cwd=config.cwd, workspace=workspace)
    seconds = seconds or CONFIRM_SECONDS
    looking = asyncio.create_task(_look(bench, run, tool, part, ctx))
    try:
        # Not `wait_for`, which would wait for a function that ignores its cancellation.
        if (await asyncio.wait([looking], timeout=seconds))[0]:
            return looking.result()
    finally:
        looking.cancel()
    log.warning("The confirm function of tool %s gave no answer in %g s for call %s.", tool.name, seconds, call.id)
    return None


async def _look(bench: Workbench, run: RunRecord, tool: Tool, part: ToolCallPart, ctx: ToolContext) -> Reviewed | None:
    try:
        result = await tool.confirmed(part.args, ctx)
    except BaseException as error:  # Even SystemExit must not take the worker down.
        if not isinstance(error, asyncio.CancelledError):
            log.warning(
                "The confirm function of tool %s raised %s for call %s.", tool.name, type(error).__name__, part.id
            )
        return None
    if result and isinstance(result.content, dict) and result.content.get("ok") is False:  # A failure, as a dict.
        return None
    return None if result is None else await review(bench, run, part, result)


async def confirm_running(bench: Workbench, run: RunRecord, seconds: float | None = None) -> None:
    """Before a Run is ended over its running calls, complete those whose effect this worker can find."""

    async def complete(seen: OpenCall) -> None:
        with contextlib.suppress(Lacking, Unresolvable):
            if found := await confirm(bench, run, seen, seconds):
                await bench.runs.change_call(run.id, seen, lambda change, call: record_result(change, call, found))

    doubtful = [call for call in run.calls.values() if call.may_have_acted and not (call.child or call.resolution)]
    await asyncio.gather(*map(complete, doubtful))


def record_result(change: Change, call: OpenCall, reviewed: Reviewed, shown: Presentation | None = None) -> Message:
    """For what the tool itself reported, whatever a hook has made of it since."""
    return change.settle(call, reviewed.result, shown=shown, redacted=reviewed.redacted)


def record_no_result(
    change: Change, call: OpenCall, why: str, part: ToolCallPart, config: AgentConfig
) -> Message | None:
    """The call's result, or `None` if it now waits for a person to give it one."""
    if config.on_indeterminate == "fail" or change.run.ending or not call.may_have_acted:
        return change.abandon(call, why)
    question = Interaction(
        id=question_id("resolve", call.id),
        kind="resolution",
        prompt=f"Did {part.name} with {describe_args(part.args)} take effect? Its outcome is unknown: {why}.",
        payload={"tool_call_id": call.id, "tool_name": part.name, "args": part.args, "reason": why},
        answer_schema=_RESOLUTION_SCHEMA,
        tool_call_id=call.id,
    )
    change.ask_for_resolution(call, why, question)
    return None
