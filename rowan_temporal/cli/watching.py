"""`watch`."""

from ..client.run import Run
from ..domain.events import InteractionResolved, RunStateChanged
from .display import Display
from .exits import Exit
from .following import mind
from .questions import Reply, describe
from .report import open_questions, report
from .runtimes import find_run, thin
from .tasks import first
from .terminal import styled, write_json
from .workspace import Workspace


async def watch(workspace: Workspace, prefix: str, *, json: bool) -> Exit:
    """It only looks: Ctrl-C leaves the Run as it is."""
    async with await thin(workspace) as runtime:
        run = await find_run(runtime, prefix)
        if json:
            async for event in run.observe():
                write_json(event)
            return Exit.of((await run.snapshot()).state)
        with Display() as display:
            await first(_show(workspace, run, display), mind(runtime, run, display))
        return await report(workspace, runtime, run, json=False)


async def _show(workspace: Workspace, run: Run, display: Display) -> None:
    async for event in run.observe():
        display.show(event)
        if isinstance(event, InteractionResolved):
            display.note(styled(f"Answered: {Reply.of(event)}"))
        elif isinstance(event, RunStateChanged) and event.interactions:
            now = await run.snapshot()
            still_open = any(question in now.interactions for question in event.interactions)
            for text in open_questions(workspace, now) if still_open else map(describe, event.interactions):
                display.note(text)
