"""`approve`, `deny`, `answer` and `resume`: taking a Run on from where it stands."""

import asyncio
from collections.abc import Callable

from ..client.run import Run
from ..client.runtime import AgentRuntime
from ..domain.interactions import Interaction
from ..domain.views import RunSnapshot
from .exits import Exit, Refusal
from .following import follow
from .questions import Reply, describe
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
        embedded = runtime.ui_url is not None
        if embedded and not (await runtime.health()).workers:
            await require_trust(workspace)  # First, so that a refused command can be repeated.
        for asked, given in replies:
            await given.send(run, asked)
            err.print(describe(asked))
            say(f"Answered: {given}")
        # Before any worker of ours can move it, so that no event is missed.
        answered = await run.snapshot()
        if answered.state == "input_required":
            return await report(workspace, run, json=json)
        if embedded and not await _is_taken_up(runtime, run):
            return await _execute(workspace, answered, json=json, seen=[asked for asked, _ in replies])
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
            return await report(workspace, run, json=json)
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
