"""What the cases share."""

import asyncio
import contextlib
import os
import statistics
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from rowan_temporal import AgentRuntime, Run, tool

WORKER = "import asyncio, rowan_temporal, benchmarks.scale.rig as rig; asyncio.run(rowan_temporal.serve(rig.load))"

Action = Callable[[], Awaitable[Any]]


@tool
async def work() -> str:
    """Do one piece of work."""
    return os.urandom(int(os.environ.get("RESULT_BYTES", 200)) // 2).hex()


async def load(runtime: Any) -> None:
    await runtime.load_tools(source_id="bench", values=[work])


@dataclass
class Rig:
    folder: Path
    temporal: str
    temporal_pid: int
    model: str
    new_database: Callable[[], str]

    def store(self, kind: str) -> str:
        return self.new_database() if kind == "postgres" else str(self.folder / f"{uuid4().hex}.db")

    def config(self, steps: int = 0, chunks: int = 1, gap_ms: int = 0, window: int = 10**9, **more: Any) -> dict:
        url = f"{self.model}/paced/{steps}/{chunks}/{gap_ms}/v1"
        model = {
            "provider": "b",
            "id": "b",
            "protocol": "openai-completions",
            "base_url": url,
            "context_window": window,
        }
        return {"model": model, "resource_view": {kind: ["bench"] for kind in ("tools", "skills")}, **more}

    async def open(self, store: str, *, worker: bool = True) -> AgentRuntime:
        runtime = await AgentRuntime.init(store, self.temporal, worker=worker, bootstrap=load)
        await runtime.load_skills(source_id="bench", values=[])
        return runtime

    @contextlib.asynccontextmanager
    async def worker(self, store: str) -> AsyncIterator[int]:
        """A worker in a process of its own. Yields its id."""
        environment = {**os.environ, "ROWAN_STORE": store, "TEMPORAL_ADDRESS": self.temporal}
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", WORKER, env=environment)
        try:
            yield process.pid
        finally:
            process.kill()
            await process.wait()


async def start(runtime: AgentRuntime, config: dict) -> Run:
    return await runtime.start(await runtime.create_agent(config), "go")


async def complete(runtime: AgentRuntime, config: dict) -> Run:
    run = await start(runtime, config)
    boundary = await run.wait()
    assert boundary.type == "completed", boundary
    return run


async def median_ms(action: Action, times: int = 15) -> float:
    return (await medians_ms([action], times))[0]


async def medians_ms(actions: list[Action], times: int) -> list[float]:
    """They take turns, so that the machine's drift does not set them apart. The first turn is not counted."""
    seconds: list[list[float]] = [[] for _ in actions]
    for _ in range(times + 1):
        for action, taken in zip(actions, seconds, strict=True):
            began = time.perf_counter()
            await action()
            taken.append(time.perf_counter() - began)
    return [round(1000 * statistics.median(taken[1:]), 2) for taken in seconds]


def resident_mb(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 10**6


def cpu_by_part(worker: int, server: int) -> Counter[str]:
    """Seconds. Apart from the event loop's and the SDK's, a worker's threads are the store's."""
    parts = Counter({"Temporal's server": cpu_seconds(server)})
    for thread in Path(f"/proc/{worker}/task").iterdir():
        with contextlib.suppress(OSError):  # It has ended.
            is_python = (thread / "comm").read_text() == Path(f"/proc/{worker}/comm").read_text()
            name = "event loop" if thread.name == str(worker) else "store's threads" if is_python else "SDK's core"
            parts[name] += cpu_seconds(f"{worker}/task/{thread.name}")
    return parts


def cpu_seconds(pid: int | str) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
