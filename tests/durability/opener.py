"""A process that opens its store the moment that it is released, once, and writes to it."""

import importlib
import time

from rowan_temporal import AgentRuntime
from tests.durability.processes import run_main


async def main(ledger, store, temporal):
    importlib.import_module("alembic.command")  # Slow enough to spread the openers out, were it left until later.
    ledger.add("ready")
    while ledger.holds("openers"):
        time.sleep(0.001)
    async with await AgentRuntime.init(store=store, temporal=temporal, worker=False) as runtime:
        await runtime.create_agent({"model": "openai/gpt-4o"})
        ledger.add("opened", task_queue=runtime.task_queue)


if __name__ == "__main__":
    run_main(main)
