"""Following a Run to the boundary at which the command leaves it, asking its questions on the way."""

import asyncio
import time
from collections.abc import Sequence

from ..client.run import Run
from ..client.runtime import AgentRuntime
from ..domain.errors import InteractionConflict, InvalidArgument
from ..domain.events import RunStateChanged
from ..domain.interactions import Interaction
from ..domain.views import RunSnapshot
from .choices import in_options
from .display import Display
from .exits import Exit, Refusal
from .keyboard import Keyboard, is_attended
from .questions import describe, input_prompt, typed
from .report import report
from .tasks import first
from .terminal import say, styled
from .workspace import Workspace

INTERRUPTED = "Interrupted with Ctrl-C."
MODEL_WAIT = "the model"
LOOK_EVERY = 0.5
PATIENCE = 8
"""Seconds for which a Run may stay blocked, with no other worker to try it, before the command leaves it."""


async def follow(
    workspace: Workspace,
    runtime: AgentRuntime,
    run: Run,
    *,
    since: RunSnapshot | None = None,
    seen: Sequence[Interaction] = (),
    json: bool = False,
) -> Exit:
    """Ctrl-C, or a closed pipe, cancels the Run."""
    interrupted = False
    with Display(text=not json, after=since.cursor if since else None) as display:
        display.approved.update(question.tool_call_id for question in seen)
        try:
            await first(_to_boundary(run, display, since), mind(runtime, run, display))
        except asyncio.CancelledError:
            interrupted = True
            display.pause()
            await run.cancel(INTERRUPTED)
            await _to_boundary(run, display, None)  # What became of the tools that were running.
        except BrokenPipeError:
            await run.cancel("Its output was closed.")
            raise
    code = await report(workspace, runtime, run, json=json)
    return Exit.INTERRUPTED if interrupted else code


async def mind(runtime: AgentRuntime, run: Run, display: Display) -> None:
    """Say why a Run does not move. Return if only this process could move it, and cannot."""
    said, since = None, time.monotonic()
    while True:
        await asyncio.sleep(LOOK_EVERY)
        snapshot, health = await run.snapshot(), await runtime.health()
        why = None
        if snapshot.state in ("queued", "running"):
            why = snapshot.blocked_on if health.workers else "No worker is up. Start one with `rowan worker`."
        if health.workers and snapshot.retry_at:  # It goes on by itself, and each try may word the cause afresh.
            if said != MODEL_WAIT:
                display.note(styled(f"{in_options(why or '')} Ctrl-C cancels the Run.", "yellow"))
            said = MODEL_WAIT
            continue
        if why != said:
            said, since = why, time.monotonic()
            if why:
                display.note(styled(f"Held up: {in_options(why)}", "yellow"))
        if why and health.serving and health.workers == 1 and time.monotonic() - since > PATIENCE:
            return


async def ask(run: Run, question: Interaction, display: Display) -> bool:
    """Whether the question was settled, here or from elsewhere."""
    keyboard = Keyboard()
    keyboard.forget_typeahead()
    display.note(describe(question))
    display.approved.add(question.tool_call_id)

    async def settled_elsewhere() -> None:
        while question in (await run.snapshot()).interactions:
            await asyncio.sleep(LOOK_EVERY)

    while (text := await first(keyboard.read(input_prompt(question)), settled_elsewhere())) is not None:
        try:
            await typed(question, text).send(run, question)
            return True
        except (Refusal, InvalidArgument) as error:
            say(str(error), "red")
        except InteractionConflict:
            break
    if question in (await run.snapshot()).interactions:
        return False
    say("That was settled from elsewhere.", "dim")
    return True


async def _to_boundary(run: Run, display: Display, since: RunSnapshot | None) -> None:
    if since and not await _settle(run, since.interactions, display):
        return
    async for event in run.observe(display.cursor):
        display.show(event)
        if isinstance(event, RunStateChanged) and not await _settle(run, event.interactions, display):
            return


async def _settle(run: Run, questions: list[Interaction], display: Display) -> bool:
    """Whether the Run can go on."""
    for question in questions:
        snapshot = await run.snapshot()
        waits = snapshot.state == "input_required" and question in snapshot.interactions
        if waits and not (is_attended() and await ask(run, question, display)):
            return False
    return True
