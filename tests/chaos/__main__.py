"""A seeded chaos run: `python -m tests.chaos`. It exits with 1 if any promise was broken.

The seed fixes the workload and the order of the faults. Where each fault lands depends on timing.
"""

import argparse
import asyncio
import contextlib
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter

from rowan_temporal import AgentRuntime
from rowan_temporal.testing import ScriptedModel
from tests.chaos.checker import Findings
from tests.chaos.cluster import Cluster
from tests.chaos.model import InsistentDirector
from tests.chaos.workload import workload
from tests.durability.ledger import Ledger
from tests.postgres import find_postgres
from tests.support import until

MOST_UNFINISHED = 150
STUCK_AFTER = 90
"""With the faults over, for how many seconds no Run may end before the rest count as stuck."""


async def unleash(cluster, agents, seed, faults):
    """Let Agents in at the pace of the faults, so that every fault strikes work in flight."""
    ledger, rng, waiting, let_in = cluster.ledger, random.Random(seed), list(agents), 0
    runs, striking = sum(len(agent.jobs) for agent in agents), set()

    def ended():
        cluster.revive_crashed()
        return len({entry["job"] for entry in ledger.read("ended")})

    def admit(upto):
        nonlocal let_in
        while let_in < upto:
            ledger.add("let_in")
            let_in += len(waiting.pop(0).jobs)

    while (number := cluster.struck.total() + len(striking)) < faults or striking:
        if number < faults:
            with contextlib.suppress(TimeoutError):
                await until(lambda: let_in - ended() < MOST_UNFINISHED, 10)
            admit(runs * (number + 1) // (faults + 1))
            await asyncio.sleep(rng.uniform(0.1, 1))
            striking.add(asyncio.create_task(cluster.strike(random.Random(rng.random()))))
            if (number + 1) % 10 == 0:
                print(f"fault {number + 1}: {ended()} of {let_in} Runs have ended", flush=True)
        else:
            admit(runs)
        await asyncio.sleep(rng.uniform(2, 3.5))
        for task in [task for task in striking if task.done()]:
            striking.remove(task)
            task.result()
    admit(runs)
    with contextlib.suppress(TimeoutError):
        while (count := ended()) < runs:
            await until(lambda: ended() > count, STUCK_AFTER)


async def main(seed, runs, faults):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    started, agents = time.monotonic(), workload(seed, runs)
    ledger = Ledger(tempfile.mkdtemp(prefix="rowan-chaos-"))
    print(f"Seed {seed}: {runs} Runs on {len(agents)} Agents, {faults} faults. Logs: {ledger.folder}", flush=True)

    with ScriptedModel(respond=InsistentDirector(), record=False) as model:
        async with Cluster(ledger).running(model=model.config(), seed=seed, runs=runs) as cluster:
            await unleash(cluster, agents, seed, faults)
            async with await AgentRuntime.init(store=cluster.store, temporal=cluster.temporal, worker=False) as runtime:

                async def all_ended():
                    return not (await runtime.list_runs(states=["queued", "running", "input_required"])).items

                with contextlib.suppress(TimeoutError):  # A cancelled parent's sub-agents end after it.
                    await until(all_ended)
                ledger.release("consumer")
                with contextlib.suppress(TimeoutError):
                    await cluster.processes["consumer"].ended()
                findings = Findings(ledger, agents)
                await findings.gather(runtime)
        violations = [*findings.violations(), *cluster.problems, *(f"model: {text}" for text in model.problems)]
        model.problems.clear()

    figures = {"faults": cluster.struck, **findings.figures(), "seconds": round(time.monotonic() - started)}
    for name, value in figures.items():
        if isinstance(value, Counter):
            value = f"{value.total()} ({', '.join(f'{count} {kind}' for kind, count in value.most_common())})"
        print(f"{name}: {value}")
    print(f"violations: {len(violations)}", *violations[:50], sep="\n  ")
    if not violations:
        shutil.rmtree(ledger.folder)
    return bool(violations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=100)
    arguments = parser.parse_args()
    if not find_postgres():
        parser.error("it needs PostgreSQL. Install it, or set ROWAN_TEST_POSTGRES_BIN.")
    sys.exit(asyncio.run(main(**vars(arguments))))
