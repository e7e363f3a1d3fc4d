"""Each feature at a size and at ten times it, through the library, a thin client on PostgreSQL and the command."""

import asyncio
import os
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.scale.rig import Action, Rig, complete, median_ms, start, work
from rowan_temporal import AgentRuntime, Phase, PhaseOutput, Run, tool
from rowan_temporal.testing import Call, ModelCall, ScriptedModel


def reply(request: ModelCall) -> Any:
    """The prompt `TOOL COUNT KB` asks for so many calls in one reply, each with so large an argument."""
    name, *numbers = request.last.split()[:3]
    if request.results or name not in ("write", "look"):
        return "done"
    return [Call(name, text="x" * 1000 * int(numbers[1])) for _ in range(int(numbers[0]))]


async def fan_out(ctx: Any) -> PhaseOutput:
    return PhaseOutput(route=["branch"] * int(ctx.input))


async def delegates(ctx: Any) -> str:
    await asyncio.gather(*(ctx.delegate("go") for _ in range(int(ctx.input))))
    return "done"


async def calls_tools(ctx: Any) -> str:
    for _ in range(int(ctx.input)):
        await ctx.call_tool("work", {})
    return "done"


async def load(runtime: Any) -> None:
    tools = [work, tool(name="write")(lambda text: "ok"), tool(name="look", read_only=True)(lambda text: "ok")]
    phases = [Phase(name=code.__name__, run=code, target="stop") for code in (fan_out, delegates, calls_tools)]
    await runtime.load_tools(source_id="bench", values=tools)
    await runtime.load_phases(source_id="phases", values=[*phases, Phase(name="branch")])


@dataclass
class Desk:
    rig: Rig
    client: AgentRuntime
    worker: AgentRuntime
    store: str
    scripted: dict

    async def ask(self, text: str, entry: str | None = None, metadata: dict | None = None, **config: Any) -> Run:
        """Run to the end on the scripted model, approving whatever asks."""
        view = {"tools": ["bench"], "phases": ["phases"] if entry else []}
        definition = {"name": "assistant", "phases": {"entry_phase_id": entry}}
        config |= {"model": self.scripted, "resource_view": view, "definition": definition}
        run = await self.client.start(await self.client.create_agent(config), text, metadata=metadata)
        while (boundary := await run.wait()).type == "input_required":
            await asyncio.gather(*(run.respond_interaction(question.id, True) for question in boundary.interactions))
        assert boundary.type == "completed", boundary
        return run

    async def queue(self, count: int) -> None:
        agent = await self.client.create_agent(self.rig.config())
        runs = [await self.client.start(agent, "go") for _ in range(count)]
        assert (await runs[-1].wait()).type == "completed"

    async def observed(self, count: int) -> None:
        run = await start(self.client, self.rig.config(steps=10, chunks=20))
        await asyncio.gather(*(_drain(run) for _ in range(count)))

    async def among_keys(self, count: int) -> Action:
        config = self.rig.config()
        for _ in range(count):
            await self.worker.create_agent({"model": config["model"] | {"api_key": os.urandom(24).hex()}})
        return partial(complete, self.client, self.rig.config(steps=10))

    async def command(self, *arguments: str) -> None:
        environment = {**os.environ, "ROWAN_STORE": self.store, "TEMPORAL_ADDRESS": self.rig.temporal}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "rowan_temporal", *arguments),
            cwd=self.rig.folder,
            env=environment,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
        )
        assert await process.wait() == 0


async def _drain(run: Run) -> None:
    async for _ in run.observe():
        pass


def _runs(desk: Desk, scale: int) -> dict[str, Action]:
    return {
        "a reply of 12 calls": partial(desk.ask, f"write {12 * scale} 1"),
        "a reply of 12 read-only calls": partial(desk.ask, f"look {12 * scale} 1"),
        "a reply of 12 calls, each approved": partial(desk.ask, f"write {12 * scale} 1", approve=["write"]),
        "a reply of 3 calls of 100 KB": partial(desk.ask, f"write {3 * scale} 100"),
        "an input of 1 MB": partial(desk.ask, "go " + "x" * scale * 10**6),
        "12 calls, with 6 KB of metadata": partial(
            desk.ask, "write 12 0", metadata={"k": [{"n": n} for n in range(500 * scale)]}
        ),
        "3 parallel branches": partial(desk.ask, str(3 * scale), "fan_out"),
        "3 sub-agents": partial(desk.ask, str(3 * scale), "delegates"),
        "10 calls from a code phase": partial(desk.ask, str(10 * scale), "calls_tools"),
        "10 Runs queued on one Agent": partial(desk.queue, 10 * scale),
        "10 steps with 10 observers": partial(desk.observed, 10 * scale),
    }


async def _records(desk: Desk, scale: int) -> dict[str, Action]:
    client = desk.client
    run = await complete(client, desk.rig.config(steps=100 * scale, limits={"max_steps": 2000}))
    agent = (await run.snapshot()).agent_id
    forks = [await client.fork_agent(agent) for _ in range(4)]
    return {
        "history of 100 steps": partial(client.history, agent),
        "observe them": partial(_drain, run),
        "fork them": partial(client.fork_agent, agent),
        "delete them": lambda: client.delete_agent(forks.pop()),
        "rowan show": partial(desk.command, "show", run.id),
        "rowan watch": partial(desk.command, "watch", run.id),
        "rowan runs": partial(desk.command, "runs"),
    }


async def features(rig: Rig) -> dict:
    """Milliseconds. Most of the Runs use the scripted model, which shares the process and its time."""
    figures: dict[str, dict[str, list[float]]] = {}
    for kind in ("sqlite", "postgres"):
        store = rig.store(kind)
        with ScriptedModel(respond=reply, record=False) as model:
            async with await rig.open(store) as worker, await rig.open(store, worker=False) as thin:
                await load(worker)
                desk = Desk(
                    rig, worker if kind == "sqlite" else thin, worker, store, model.config(context_window=10**9)
                )
                for scale in (1, 10):
                    for name, action in (_runs(desk, scale) | await _records(desk, scale)).items():
                        figures.setdefault(name, {}).setdefault(kind, []).append(round(await median_ms(action, 3)))
                for count in (1000, 9000):
                    action = await desk.among_keys(count)
                    figures.setdefault("10 steps among 1,000 literal keys", {}).setdefault(kind, []).append(
                        round(await median_ms(action, 3))
                    )
    return figures
