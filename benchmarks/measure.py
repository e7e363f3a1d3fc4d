"""One system, in a process of its own. After a warm-up, it runs a pass of each workload that is named on its input."""

import argparse
import asyncio
import importlib
import json
import os
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus

from benchmarks.systems import SYSTEMS, Finished, RunAgent, Setting
from benchmarks.workloads import ANSWER, WARM_UP, WORKLOADS, Workload, calls, prepare


async def measure(run_agent: RunAgent, workload: Workload, setting: Setting, cap: float) -> dict[str, Any]:
    prepare(workload)
    slots = asyncio.Semaphore(workload.at_once)
    times: list[float] = []

    async def timed() -> Finished:
        async with slots:
            began = time.perf_counter()
            finished = await run_agent(workload.prompt)
            times.append(time.perf_counter() - began)
            return finished

    bytes_before = database_bytes(setting.database)
    began, cpu_before = time.perf_counter(), time.process_time()
    try:
        async with asyncio.timeout(cap):
            runs = await asyncio.gather(*(timed() for _ in range(workload.runs)))
    except TimeoutError:
        return {"outcome": f"over {cap:g} s", "tool_calls": calls.total()}
    elapsed = time.perf_counter() - began

    terminated = any(run.answer is None for run in runs)
    if not terminated:
        verify(workload, runs)
    result = {
        "outcome": "terminated at the history limit" if terminated else "completed",
        "tool_calls": calls.total(),
        "seconds": statistics.median(times),
        "runs_per_second": workload.runs / elapsed,
        "cpu_seconds_a_run": (time.process_time() - cpu_before) / workload.runs,
    }
    if workload.heavy:
        result["history_bytes"] = await history_bytes(setting.temporal, runs[0].workflow_id)
        result["database_bytes"] = database_bytes(setting.database) - bytes_before
    return result


def verify(workload: Workload, runs: list[Finished]) -> None:
    if dict(calls) != dict.fromkeys(range(workload.steps), workload.runs):
        raise RuntimeError(f"Each of {workload.steps} calls should have run {workload.runs} times: {dict(calls)}")
    if wrong := [run.answer for run in runs if run.answer.strip() != ANSWER]:
        raise RuntimeError(f"A Run did not end with the model's answer: {wrong[0]!r}")


def database_bytes(path: Path) -> int:
    """Pages in use, so that the figure does not depend on when the write-ahead log was last emptied."""
    if not path.exists():
        return 0
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT (page_count - freelist_count) * page_size FROM "
        return database.execute(query + "pragma_page_count, pragma_freelist_count, pragma_page_size").fetchone()[0]


async def history_bytes(address: str, workflow_id: str | None) -> int:
    """Of every execution in the workflow's continue-as-new chain."""
    if workflow_id is None:
        return 0
    client = await Client.connect(address)
    handle = client.get_workflow_handle(workflow_id)
    async with asyncio.timeout(10):  # A result can reach its caller before the workflow closes.
        while (await handle.describe()).status == WorkflowExecutionStatus.RUNNING:
            await asyncio.sleep(0.05)
    total = 0
    while True:
        total += (await handle.describe()).raw_description.workflow_execution_info.history_size_bytes
        first = await anext(handle.fetch_history_events(page_size=1))
        earlier = first.workflow_execution_started_event_attributes.continued_execution_run_id
        if not earlier:
            return total
        handle = client.get_workflow_handle(workflow_id, run_id=earlier)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("--model-url", required=True)
    parser.add_argument("--temporal", required=True)
    parser.add_argument("--cap", type=float, required=True)
    parser.add_argument("--database", type=Path, required=True)
    parser.add_argument("--results", type=int, required=True, help="a file descriptor, for a line of JSON a pass")
    args = parser.parse_args()

    system = SYSTEMS[args.system]
    setting = Setting(args.model_url, args.temporal, args.database, system.tuned)
    async with importlib.import_module(f"benchmarks.systems.{system.module}").serve(setting) as run_agent:
        workload: Workload | None = WARM_UP
        while workload:
            result = await measure(run_agent, workload, setting, args.cap)
            os.write(args.results, f"{json.dumps(result)}\n".encode())
            workload = WORKLOADS.get((await asyncio.to_thread(sys.stdin.readline)).strip())


if __name__ == "__main__":
    asyncio.run(main())
