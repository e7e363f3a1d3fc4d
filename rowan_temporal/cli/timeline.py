"""`show`: a Run's transcript and timeline, as one list."""

from rich.text import Text

from ..domain import events
from ..domain.messages import ImagePart, Message, ThinkingPart
from ..domain.views import RunSnapshot
from .exits import Exit
from .questions import Reply, describe
from .report import standing
from .runtimes import find_run, thin
from .signals import answer_signals, describe_signals
from .terminal import out, styled, write_json
from .wording import RESULT_LINES, STATE_STYLES, block, call_ending, call_title
from .workspace import Workspace


async def show(workspace: Workspace, prefix: str, *, full: bool, json: bool) -> Exit:
    async with await thin(workspace) as runtime:
        run = await find_run(runtime, prefix)
        snapshot = await run.snapshot()
        past = await run.events()
        ending = await standing(workspace, runtime, snapshot)
        signals = await answer_signals(runtime, snapshot)
        if signals:
            ending = Text("\n").join([ending, describe_signals(runtime, snapshot, signals)])
    if json:
        write_json({**snapshot.model_dump(), "events": past, "signals": [signal._asdict() for signal in signals]})
        return Exit.OK
    began = f"{snapshot.created_at.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    out.print(styled(f"{snapshot.id} of {snapshot.agent_id}, started {began}", "bold"))
    for event in past:
        if entry := _entry(event, snapshot, full):
            seconds = (event.at - snapshot.created_at).total_seconds()
            out.print(Text.assemble((f"+{seconds:.1f}s ", "dim"), entry))
    out.print(ending)
    return Exit.OK


def _entry(event: events.Durable, run: RunSnapshot, full: bool) -> Text | None:
    match event:
        case events.MessageCommitted() if event.message.role != "tool":
            return _message(event.message, full)
        case events.ToolStateChanged(tool_call=call) if call.result:
            return call_ending(call, full=full)
        case events.ToolStateChanged(tool_call=call) if call.state != "pending":
            return styled(f"{call.state}: {call_title(call)}", "dim")
        case events.PhaseEntered():
            return styled(f"▸ phase {event.phase}", "cyan")
        case events.InteractionResolved():
            who = event.answer_metadata.get("by")
            return styled(f"answered{f' by {who}' if who else ''}: {Reply.of(event)}")
        case events.ToolCallResolved(result=result):
            finding = "took effect" if result.ok else "failed"
            return styled(f"resolved: {event.tool_call_id} {finding}. {result.content or ''}")
        case events.RunStateChanged():
            closed = [question for question in event.interactions if question not in run.interactions]
            return Text("\n").join(
                [styled(event.to_state, STATE_STYLES.get(event.to_state, "dim")), *map(describe, closed)]
            )
    return None


def _message(message: Message, full: bool) -> Text | None:
    if message.kind == "phase" and not full:
        return None
    thinking = "".join(part.text for part in message.content if isinstance(part, ThinkingPart))
    images = [f"[{part.mime_type}]" for part in message.content if isinstance(part, ImagePart)]
    body = [block(text) for text in (message.text, *images) if text]
    if thinking:
        body.insert(0, block(f"(thinking) {thinking}", lines=None if full else RESULT_LINES))
    notes = "".join(f" ({note})" for note in (message.branch, message.interrupted and "interrupted") if note)
    who = f"runtime {message.kind}" if message.kind else message.role
    return Text("\n").join([styled(who + notes, "bold"), *body]) if body else None
