"""`run` and `chat`."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from ..client.run import Run
from ..client.runtime import AgentRuntime
from ..domain.boundaries import RUN_TRANSITIONS
from ..domain.views import RunSnapshot
from .choices import Choices, ModelChoice
from .exits import Exit, Refusal
from .following import INTERRUPTED, follow
from .keyboard import Keyboard, is_attended
from .runtimes import find_run, loaded
from .terminal import say
from .unresolved import advice_on_running_calls
from .wording import brief
from .workspace import Workspace

CHAT_HELP = "Ctrl-C cancels a Run. /compact shortens the conversation. Ctrl-D or /exit leaves."


@dataclass(frozen=True)
class Conversation:
    workspace: Workspace
    runtime: AgentRuntime
    agent_id: str
    choices: Choices

    async def start(self, prompt: str) -> Run:
        # The choices are kept so that a later command can go on without them.
        model = self.choices.model
        chosen = {"model": vars(model) | {"fallbacks": list(model.fallbacks)}, "agent": self.choices.agent}
        metadata = {"source": self.workspace.source_id, "prompt": brief(prompt), "choices": chosen}
        starting = asyncio.create_task(self.runtime.start(self.agent_id, prompt, metadata=metadata))
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:  # Or the next command's worker would execute it, unseen.
            await (await starting).cancel(INTERRUPTED)
            raise

    async def unfinished(self) -> list[RunSnapshot]:
        states = [state for state, onward in RUN_TRANSITIONS.items() if onward]
        return (await self.runtime.list_runs(agent_id=self.agent_id, states=states)).items


async def run(workspace: Workspace, choices: Choices, prompt: str, *, json: bool) -> Exit:
    if prompt == "-":
        prompt = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode(errors="replace")
    if not prompt.strip():
        raise Refusal('Give a prompt, as in: rowan run "Summarize this folder"')
    async with _open(workspace, choices) as conversation:
        if earlier := await conversation.unfinished():
            raise Refusal(f"That conversation has an unfinished Run. See: {workspace.command('show', earlier[0].id)}")
        return await follow(workspace, conversation.runtime, await conversation.start(prompt), json=json)


async def chat(workspace: Workspace, choices: Choices) -> Exit:
    async with _open(workspace, choices) as conversation:
        runtime, last = conversation.runtime, None
        say(CHAT_HELP, "dim")
        for earlier in await conversation.unfinished():
            code = await follow(workspace, runtime, runtime.run(earlier.id), since=earlier)
            if code in (Exit.WAITING, Exit.BLOCKED):
                return code
        async for line in _lines():
            if line == "/compact":
                started = await runtime.compact(conversation.agent_id)
            else:
                started = last = await conversation.start(line)
            if (code := await follow(workspace, runtime, started)) in (Exit.WAITING, Exit.BLOCKED):
                return code
        if last:
            say(f"To go on: {workspace.command('chat', '--resume', last.id)}", "dim")
    return Exit.OK


async def _lines() -> AsyncIterator[str]:
    keyboard = Keyboard() if is_attended() else None
    while True:
        try:
            line = await keyboard.read("> ") if keyboard else await asyncio.to_thread(sys.stdin.readline) or None
        except asyncio.CancelledError:  # With no Run to cancel, Ctrl-C leaves.
            return
        if line is None or line.strip() in ("/exit", "/quit"):
            return
        if line.strip():
            yield line.strip()


@asynccontextmanager
async def _open(workspace: Workspace, choices: Choices) -> AsyncIterator[Conversation]:
    # A bad choice is refused before anything is started or written.
    config = None if choices.latest or choices.resume else choices.config(workspace)
    async with loaded(workspace, worker=choices.worker) as runtime:
        if config:
            await _mention_unresolved(workspace, runtime)
            agent_id = await runtime.create_agent(config)
        else:
            earlier = await _earlier_run(workspace, runtime, choices.resume)
            agent_id, chosen = earlier.agent_id, earlier.metadata["choices"]
            model = choices.model.or_else(ModelChoice(**chosen["model"]))
            choices = replace(choices, model=model, agent=choices.agent or chosen["agent"])
            # Neither --yes nor what was given to the sandbox is carried over.
            await runtime.update_agent_config(agent_id, choices.config(workspace))
            say(f"Going on from: {earlier.metadata['prompt']}", "dim")
        yield Conversation(workspace, runtime, agent_id, choices)


async def _mention_unresolved(workspace: Workspace, runtime: AgentRuntime) -> None:
    """A hold covers one conversation, so the person who begins another is shown the doubt here."""
    if (await runtime.list_runs(unresolved=True, metadata={"source": workspace.source_id}, limit=1)).items:
        listing = workspace.command("runs", "--unresolved")
        say(
            f"An earlier conversation has a call whose effect is unknown. This one is not told. See: {listing}",
            "yellow",
        )
    for run in (await runtime.list_runs(states=["running"], metadata={"source": workspace.source_id}, limit=10)).items:
        if advice := await advice_on_running_calls(workspace, runtime, run):
            say(advice, "yellow")


async def _earlier_run(workspace: Workspace, runtime: AgentRuntime, prefix: str | None) -> RunSnapshot:
    agent_id = (await (await find_run(runtime, prefix)).snapshot()).agent_id if prefix else None
    ours = {"source": workspace.source_id}
    found = (await runtime.list_runs(agent_id=agent_id, metadata=ours, newest_first=True, limit=1)).items
    if not found or "choices" not in found[0].metadata:
        raise Refusal("There is no such conversation of `rowan run` or `rowan chat` in this folder to go on with.")
    return found[0]
