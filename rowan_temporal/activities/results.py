"""From what a tool returned to what is stored."""

from typing import NamedTuple

from ..domain.calls import ToolResult
from ..domain.hooks import ToolCallEvent
from ..domain.messages import ToolCallPart
from ..domain.runs import RunRecord
from ..domain.values import MAX_MESSAGE_BYTES, as_text
from .workbench import Workbench, identity


class Reviewed(NamedTuple):
    """A result without credentials, as hooks want it, and within the size limit."""

    result: ToolResult
    redacted: bool


def call_event(run: RunRecord, part: ToolCallPart, result: ToolResult | None = None) -> ToolCallEvent:
    return ToolCallEvent(**identity(run), tool_call_id=part.id, tool_name=part.name, args=part.args, result=result)


async def review(bench: Workbench, run: RunRecord, part: ToolCallPart, result: ToolResult) -> Reviewed:
    content = bench.credentials.redact(result.content)
    redacted = content != result.content
    if bench.extensions.hooks["after_tool_call"]:
        result = await bench.extensions.review(call_event(run, part, result.model_copy(update={"content": content})))
        content = bench.credentials.redact(result.content)
        redacted |= content != result.content
    data, images = as_text(content).encode(), result.images
    if len(data) + sum(len(image.data) for image in images) > MAX_MESSAGE_BYTES:
        note = f"[The call ran, but its result was over {MAX_MESSAGE_BYTES:,} bytes. Only its start was kept.]\n"
        content, images = note + data[: MAX_MESSAGE_BYTES - 1000].decode(errors="ignore"), []
    return Reviewed(ToolResult(ok=result.ok, content=content, images=images), redacted)
