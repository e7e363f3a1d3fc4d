"""Many Runs at once, and one very long Run."""

import asyncio
import contextlib
import os
import statistics
import time
from functools import partial

import httpx

from benchmarks.scale.rig import Rig, complete, cpu_by_part, cpu_seconds, medians_ms, resident_mb, start
from rowan_temporal import AgentRuntime, Run
from tests.support import histories


async def throughput(rig: Rig, count: int = 200) -> dict:
    """Runs of ten steps, 20 at a time, from a thin client to a worker in another process."""
    figures = {}
    for kind in ("sqlite", "postgres"):
        store, room = rig.store(kind), asyncio.Semaphore(20)
        async with await rig.open(store, worker=False) as client, rig.worker(store) as pid:
            await complete(client, rig.config(steps=2))
            began, before = time.perf_counter(), cpu_by_part(pid, rig.temporal_pid)
            await asyncio.gather(*(_in_turn(room, client, rig.config(steps=10)) for _ in range(count)))
            figures[kind] = {
                "Runs a second": round(count / (time.perf_counter() - began), 1),
                "CPU ms a model call": {
                    part: round(1000 * seconds / count / 11, 1)
                    for part, seconds in (cpu_by_part(pid, rig.temporal_pid) - before).items()
                },
            }
    return figures


async def _in_turn(room: asyncio.Semaphore, runtime: AgentRuntime, config: dict) -> None:
    async with room:
        await complete(runtime, config)


async def streams(rig: Rig, count: int = 500) -> dict:
    """Each Run makes three model calls of 2 s and 20 chunks, and two tool calls."""
    figures = {}
    for kind in ("sqlite", "postgres"):
        async with await rig.open(rig.store(kind)) as runtime, httpx.AsyncClient() as http:
            await complete(runtime, rig.config(steps=2))
            calls = (await http.get(f"{rig.model}/count")).json()
            added, runs = zip(*await asyncio.gather(*(_timed(rig, runtime) for _ in range(count))), strict=True)
            events = [event for run in runs for event in (await histories(runtime, run))[0].events]
            figures[kind] = {
                "median added s": round(statistics.median(added), 1),
                "most added s": round(max(added), 1),
                "repeated model calls": (await http.get(f"{rig.model}/count")).json() - calls - 3 * count,
                "heartbeat timeouts": sum(e.activity_task_started_event_attributes.attempt > 1 for e in events),
                "worker MB": resident_mb(os.getpid()),
            }
    return figures


async def _timed(rig: Rig, runtime: AgentRuntime) -> tuple[float, Run]:
    began = time.perf_counter()
    run = await complete(runtime, rig.config(steps=2, chunks=20, gap_ms=100))
    return time.perf_counter() - began - 6, run


async def waiting(rig: Rig, count: int = 10_000) -> dict:
    """Two stores on PostgreSQL, each with a thin client and a worker. An answer is timed to its Run's end."""
    config, room = rig.config(steps=1, approve=["work"]), asyncio.Semaphore(20)

    async def park(client: AgentRuntime) -> tuple[Run, str]:
        async with room:
            run = await start(client, config)
            return run, (await run.wait()).interactions[0].id

    async def answer(parked: list[tuple[Run, str]]) -> None:
        run, question = parked.pop(0)
        await run.respond_interaction(question, True)
        assert (await run.wait()).type == "completed"

    async with contextlib.AsyncExitStack() as stack:
        actions = []
        for size in (21, count):
            store = rig.store("postgres")
            client = await stack.enter_async_context(await rig.open(store, worker=False))
            pid = await stack.enter_async_context(rig.worker(store))
            actions.append(partial(answer, await asyncio.gather(*(park(client) for _ in range(size)))))
        await asyncio.sleep(10)
        before = cpu_seconds(pid)
        await asyncio.sleep(10)
        figures = {"worker MB": resident_mb(pid), "idle CPU %": round(10 * (cpu_seconds(pid) - before), 1)}
        return figures | {f"answer ms among 20 and {count}": await medians_ms(actions, 20)}


async def long_run(rig: Rig, steps: int = 3000) -> dict:
    """Tool steps with 2 KB results, in a 32,000-token window."""
    os.environ["RESULT_BYTES"] = "2048"
    async with await rig.open(rig.store("sqlite")) as runtime:
        await complete(runtime, rig.config(steps=2))
        run = await start(runtime, rig.config(steps=steps, window=32_000, limits={"max_steps": 2 * steps}))
        marks, memory, summaries = [time.perf_counter()], [], 0
        async for event in run.observe():
            summaries += event.kind == "phase_entered" and event.phase == "compact"
            if event.kind == "tool_state_changed" and event.tool_call.result:
                marks.append(time.perf_counter())
                memory += [resident_mb(os.getpid())] if len(marks) % (steps // 6) == 1 else []
        assert (await run.wait()).type == "completed" and len(marks) == steps + 1
        recorded = await histories(runtime, run)
    return {
        "first sixth s": round(marks[steps // 6] - marks[0], 1),
        "last sixth s": round(marks[-1] - marks[-1 - steps // 6], 1),
        "MB after each sixth": memory,
        "summaries": summaries,
        "histories": len(recorded),
        "most events": max(len(history.events) for history in recorded),
    }
