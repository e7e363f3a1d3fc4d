"""A provider is down for ten minutes under 200 Runs, whose worker is killed halfway: `python -m tests.chaos.outage`.

`--speed 20` makes the outage, and the runtime's waits with it, twenty times shorter. It exits with 1 if a Run failed,
if waiting Runs held a worker, or if they came back together.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections import Counter

from rowan_temporal import AgentRuntime
from rowan_temporal.testing import HttpError, ScriptedModel, TemporalServer
from tests.durability.ledger import Ledger
from tests.durability.processes import Process
from tests.postgres import PostgresServer

RUNS, OUTAGE_SECONDS = 200, 600


async def steps_in_flight(runtime, runs):
    handles = (runtime.temporal.get_workflow_handle(run.id) for run in runs)
    return sum([len((await handle.describe()).raw_description.pending_activities) for handle in handles])


async def main(speed, folder):
    is_down, returns, refused = True, [], Counter()

    def respond(request):
        if is_down:
            refused["requests"] += 1
            return HttpError(503)
        returns.append(time.monotonic())
        return "done"

    with (
        PostgresServer() as postgres,
        TemporalServer() as temporal,
        ScriptedModel(respond=respond, record=False) as model,
    ):
        where = {"store": postgres.new_database(), "temporal": temporal.address}
        worker = await Process("tests.durability.worker", Ledger(folder), speed=speed, **where).ready()
        try:
            async with await AgentRuntime.init(**where, worker=False) as runtime:
                agents = [await runtime.create_agent({"model": model.config()}) for _ in range(RUNS)]
                runs = [await runtime.start(agent, "go") for agent in agents]
                await asyncio.sleep(OUTAGE_SECONDS / speed / 2)
                worker.kill()
                worker = await Process("tests.durability.worker", Ledger(folder), speed=speed, **where).ready()
                await asyncio.sleep(OUTAGE_SECONDS / speed / 2)
                waiting = sum([(await run.snapshot()).retry_at is not None for run in runs])
                in_flight = await steps_in_flight(runtime, runs)
                is_down, recovered = False, time.monotonic()
                async with asyncio.timeout(180):
                    endings = Counter([(await run.wait()).type for run in runs])
        finally:
            worker.kill()

    busiest = max(Counter(int((moment - recovered) * speed) for moment in returns).values())
    print(f"Runs: {dict(endings)}, after {refused['requests']} refused requests.")
    print(f"As the outage ended, {waiting} showed that they were waiting, and {in_flight} had a step in flight.")
    print(f"They came back over {(max(returns) - recovered) * speed:.0f} s, at most {busiest} in one second.")
    return endings["completed"] != RUNS or waiting != RUNS or in_flight > RUNS / 2 or busiest > RUNS / 4


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.outage", description=__doc__)
    parser.add_argument("--speed", type=float, default=1)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(asyncio.run(main(parser.parse_args().speed, scratch)))
