"""Opening a workspace's runtime, and finding a Run in it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..client.run import Run
from ..client.runtime import AgentRuntime
from .exits import Refusal
from .terminal import say
from .trust import require_trust
from .workspace import Workspace

# This worker may have taken a step of another Run, whose tool would be left indeterminate if it were cut short.
GRACE = 3600
QUIET_CLOSE = 3


async def prepare(workspace: Workspace) -> None:
    """What comes before loading a workspace."""
    await require_trust(workspace)
    if workspace.owns_store and not workspace.has_store:
        workspace.ignore_store()


@asynccontextmanager
async def loaded(workspace: Workspace, *, worker: bool = True) -> AsyncIterator[AgentRuntime]:
    """A runtime with the workspace's resources."""
    await prepare(workspace)
    runtime = await AgentRuntime.init(
        store=workspace.store,
        task_queue=workspace.task_queue,
        worker={"grace": GRACE} if worker else False,
        bootstrap=workspace.load,
    )
    try:
        yield runtime
    finally:
        notice = "Letting the tools that run in this process finish. Ctrl-C stops them, with their effect unknown."
        timer = asyncio.get_running_loop().call_later(QUIET_CLOSE, say, notice, "dim")
        await runtime.close()
        timer.cancel()


async def thin(workspace: Workspace) -> AgentRuntime:
    """A runtime that executes nothing, on a store that exists."""
    if not workspace.has_store:
        raise Refusal(f"There is no store at {workspace.store_file}. Go to the Run's folder, or give --store.")
    return await AgentRuntime.init(store=workspace.store, task_queue=workspace.task_queue, worker=False)


async def find_run(runtime: AgentRuntime, prefix: str) -> Run:
    if not prefix.removeprefix("run_"):
        raise Refusal("Give a Run's id, or the start of one. `rowan runs` lists them.")
    found = (await runtime.list_runs(id_prefix=f"run_{prefix.removeprefix('run_')}", limit=5)).items
    if not found:
        raise Refusal(f"No Run's id starts with {prefix!r}. `rowan runs` lists them.")
    if len(found) > 1:
        raise Refusal(f"{prefix!r} fits several Runs, such as {', '.join(run.id for run in found)}. Give more of it.")
    return runtime.run(found[0].id)
