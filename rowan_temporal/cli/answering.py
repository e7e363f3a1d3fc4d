"""`approve`, `deny`, `answer` and `resume`: taking a Run on from where it stands."""

import asyncio
from collections.abc import Callable

from ..client.run import Run
from ..client.runtime import AgentRuntime
from ..domain.interactions import Interaction
from ..domain.views import RunSnapshot
from .display import Display
from .exits import Exit, Refusal
from .following import ask, follow
from .keyboard import is_attended
from .questions import Reply, describe, has_warnings
from .report import open_questions, report
from .runtimes import find_run, loaded, thin
from .terminal import err, say, write_json
from .trust import require_trust
from .workspace import Workspace


async def respond(
    workspace: Workspace,
    prefix: str,
    reply: Callable[[Interaction], Reply],
    question_id: str | None,
    *,
    every: bool,
    json: bool,
) -> Exit:
    async with await thin(workspace) as runtime:
        run = await find_run(runtime, prefix)
        replies = [(asked, reply(asked)) for asked in _chosen(workspace, await run.snapshot(), question_id, every)]
        await require_trust_to_go_on(workspace, runtime)
        answered = []
        for asked, given in replies:
            # A question's id is printed only beside its warnings, so whoever names it has had them.
            if given.input is True and has_warnings(asked) and question_id is None:
                if await _ask_in_person(run, asked):
                    answered.append(asked)
                continue
            await given.send(run, asked)
            err.print(describe(asked))
            say(f"Answered: {given}")
            answered.append(asked)
        if not answered:
            await report(workspace, runtime, run, json=json)
            return Exit.WAITING
        return await go_on(workspace, runtime, run, json=json, seen=answered)


async def _ask_in_person(run: Run, question: Interaction) -> bool:
    if not is_attended():
        say("A question with a warning was left open. Read it, then approve it by its --id.", "yellow")
        return False
    with Display() as display:
        return await ask(run, question, display)


async def require_trust_to_go_on(workspace: Workspace, runtime: AgentRuntime) -> None:
    """Call it before recording an answer, so that a refused command can be repeated."""
    if runtime.ui_url is not None and not (await runtime.health()).workers:
        await require_trust(workspace)


async def go_on(workspace: Workspace, runtime: AgentRuntime, run: Run, *, json: bool, seen: list[Interaction]) -> Exit:
    """After an answer: execute the Run here if the embedded server has no worker, or else say who has it."""
    embedded = runtime.ui_url is not None
    answered = await run.snapshot()  # Before any worker of ours can move it, so that no event is missed.
    if answered.state == "input_required":
        return await report(workspace, runtime, run, json=json)
    if embedded and not await _is_taken_up(runtime, run):
        return await _execute(workspace, answered, json=json, seen=seen)
    if json:
        write_json(await run.snapshot())
    if not embedded and not (await runtime.health()).workers:
        say(f"No worker is up. Start `rowan worker`, or: {workspace.command('resume', run.id)}", "yellow")
    else:
        say(f"A worker has the Run. To follow it: {workspace.command('watch', run.id)}", "dim")
    return Exit.OK


async def resume(workspace: Workspace, prefix: str, *, json: bool) -> Exit:
    async with await thin(workspace) as runtime:
        run = await find_run(runtime, prefix)
        snapshot = await run.snapshot()
        if snapshot.finished_at:
            return await report(workspace, runtime, run, json=json)
        return await _execute(workspace, snapshot, json=json, seen=[])


async def _execute(workspace: Workspace, since: RunSnapshot, *, json: bool, seen: list[Interaction]) -> Exit:
    async with loaded(workspace) as runtime:
        return await follow(workspace, runtime, runtime.run(since.id), since=since, json=json, seen=seen)


async def _is_taken_up(runtime: AgentRuntime, run: Run) -> bool:
    """A killed worker counts as up until its lease runs out, so the Run must be seen to move."""
    while (await runtime.health()).workers:
        snapshot = await run.snapshot()
        if snapshot.state != "queued" or snapshot.blocked_on:
            return True
        await asyncio.sleep(0.1)
    return False


def _chosen(workspace: Workspace, run: RunSnapshot, question_id: str | None, every: bool) -> list[Interaction]:
    if not run.interactions:
        raise Refusal(f"{run.id} has no open question: it is {run.state}. See: {workspace.command('show', run.id)}")
    chosen = [question for question in run.interactions if question_id in (None, question.id)]
    if len(chosen) == 1 or (chosen and every):
        return chosen
    err.print(*open_questions(workspace, run), sep="\n")
    raise Refusal(
        f"{len(chosen)} questions are open. Choose one with --id." if chosen else f"{question_id} is not open."
    )
