"""Single Runs: how soon things arrive, and how cost grows with size."""

import asyncio
import contextlib
import json
import statistics
import sys
import time
from functools import partial

from benchmarks.scale.rig import Rig, complete, median_ms, start, work
from rowan_temporal import AgentRuntime, Phase, Skill, tool

FIRST_TOKEN = """
import asyncio, json, sys
from rowan_temporal import AgentRuntime
async def main():
    async with await AgentRuntime.init() as runtime:
        run = await runtime.start(await runtime.create_agent({"model": json.loads(sys.argv[1])}), "go")
        async for event in run.observe():
            if event.kind == "message_delta":
                print(event.text, flush=True)
asyncio.run(main())
"""


async def deltas(rig: Rig) -> dict:
    """From the model server's write to the observer, for 1,000 chunks 5 ms apart."""
    figures = {}
    for name, kind, thin in (
        ("one process", "sqlite", False),
        ("sqlite", "sqlite", True),
        ("postgres", "postgres", True),
    ):
        store = rig.store(kind)
        async with (
            await rig.open(store, worker=not thin) as runtime,
            rig.worker(store) if thin else contextlib.nullcontext(),
        ):
            await complete(runtime, rig.config())
            delays = []
            async for event in (await start(runtime, rig.config(chunks=1000, gap_ms=5))).observe():
                if event.kind == "message_delta":
                    delays += [1000 * (time.time() - float(sent)) for sent in event.text.split()]
            cuts = statistics.quantiles(delays, n=100)
            figures[name] = {"p50 ms": round(cuts[49], 1), "p99 ms": round(cuts[98], 1)}
    return figures


async def thin(rig: Rig) -> dict:
    """A thin client on PostgreSQL, with the worker in another process."""
    store = rig.store("postgres")
    async with await rig.open(store, worker=False) as client, rig.worker(store):
        return {f"{n} steps ms": await median_ms(partial(complete, client, rig.config(steps=n))) for n in (0, 10)}


async def first_token(rig: Rig) -> dict:
    """A new process on an existing store, which starts the embedded server."""
    model = rig.config()["model"]
    flags = ["--model", "b/b", "--protocol", model["protocol"], "--base-url", model["base_url"]]
    commands = {
        "library s": ["-c", FIRST_TOKEN, json.dumps(model)],
        "command s": ["-m", "rowan_temporal", "run", "go", *flags],
    }

    async def once(arguments: list[str]) -> float:
        began = time.perf_counter()
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.DEVNULL}
        process = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=rig.folder, **pipes)
        assert await process.stdout.read(1) == b"w"
        seconds = time.perf_counter() - began
        await process.communicate()
        return seconds

    return {
        name: round(statistics.median([await once(each) for _ in range(6)][1:]), 2) for name, each in commands.items()
    }


async def sizes(rig: Rig) -> dict:
    """Milliseconds at a size, and at ten times it."""
    figures: dict[str, list[float]] = {}

    async def observed(runtime: AgentRuntime, chunks: int) -> None:
        run = await start(runtime, rig.config(chunks=chunks))
        assert sum([len(event.text) async for event in run.observe() if event.kind == "message_delta"]) == 5 * chunks

    async with await rig.open(rig.store("sqlite")) as runtime:
        for scale in (1, 10):
            tools = [work, *(tool(name=f"t{n}")(lambda text, count=1: None) for n in range(20 * scale - 1))]
            skills = [
                Skill(name=f"s{n}", description="Use it well. " * 10, content="x" * 2000) for n in range(100 * scale)
            ]
            loop = partial(complete, runtime, rig.config(steps=10))
            actions = {
                "reply of 10,000 chunks": partial(observed, runtime, 10_000 * scale),
                "load 20 tools": partial(runtime.load_tools, source_id="bench", values=tools),
                "10 steps with them": loop,
                "load 100 skills": partial(runtime.load_skills, source_id="bench", values=skills),
                "10 steps with both": loop,
            }
            for name, action in actions.items():
                figures.setdefault(name, []).append(await median_ms(action, 5))
            await runtime.load_skills(source_id="bench", values=[])
    return figures


async def steps(rig: Rig) -> dict:
    """Milliseconds that one more of each adds to a Run."""

    async def passes(ctx: object) -> str:
        return "text"

    async def approved(runtime: AgentRuntime, count: int) -> None:
        run = await start(runtime, rig.config(steps=count, approve=["work"]))
        while (boundary := await run.wait()).type == "input_required":
            await run.respond_interaction(boundary.interactions[0].id, True)

    def chain(length: int, kind: str) -> dict:
        phases = {"entry_phase_id": f"{kind}{10 - length}"}
        return rig.config(definition={"name": "assistant", "phases": phases}) | {"resource_view": {"phases": [kind]}}

    async with await rig.open(rig.store("sqlite")) as runtime:
        for kind in ("markdown", "mixed"):
            phases = [
                Phase(
                    name=f"{kind}{n}",
                    target=f"{kind}{n + 1}" if n < 10 else None,
                    run=passes if kind == "mixed" and n % 2 else None,
                )
                for n in range(11)
            ]
            await runtime.load_phases(source_id=kind, values=phases)
        actions = {
            "model call and tool call": lambda n: complete(runtime, rig.config(steps=n)),
            "the same, with an approval": lambda n: approved(runtime, n),
            "Markdown phase with its model call": lambda n: complete(runtime, chain(n, "markdown")),
            "half a code phase and half a Markdown phase": lambda n: complete(runtime, chain(n, "mixed")),
        }
        return {
            name: round((await median_ms(partial(action, 10), 5) - await median_ms(partial(action, 0), 5)) / 10, 1)
            for name, action in actions.items()
        }
