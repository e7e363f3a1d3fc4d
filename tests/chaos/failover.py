"""Seconds from SIGKILL in a model call until another worker calls the model again: `python -m tests.chaos.failover`."""

import asyncio
import statistics
import tempfile
import time

from rowan_temporal.testing import TemporalServer
from tests.durability.rig import Rig, endings
from tests.postgres import PostgresServer

KILLS = 5


async def measure(where, delay):
    with tempfile.TemporaryDirectory() as folder:
        async with Rig(folder) as rig:
            rig.where = where
            doomed = await rig.worker_process()
            run = await rig.start(await rig.client(), "job a: think")
            await rig.thinking("a")
            await rig.worker_process()  # Started only now, so that the call is known to be on the other one.
            await asyncio.sleep(delay)
            doomed.kill()
            killed = time.monotonic()
            await rig.thinking("a", times=2)
            seconds = time.monotonic() - killed
            rig.release_all()
            assert await endings(run) == ["done a"]
            return seconds


async def main():
    with PostgresServer() as postgres, TemporalServer() as temporal:
        # The delays spread the kills over the interval between heartbeats.
        seconds = [
            await measure({"store": postgres.new_database(), "temporal": temporal.address}, 1 + 2 * n / KILLS)
            for n in range(KILLS)
        ]
    print(f"Resumed after {', '.join(f'{value:.1f}' for value in seconds)} s.")
    print(f"Median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s.")


if __name__ == "__main__":
    asyncio.run(main())
