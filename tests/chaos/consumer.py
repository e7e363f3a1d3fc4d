"""A consumer that writes every event's id to the ledger."""

import asyncio

from tests.durability.client import open_client
from tests.durability.processes import insist, run_main


async def main(ledger, store, temporal):
    runtime, _ = await open_client(store, temporal)

    async def note(event):
        ledger.add("consumed", id=event.id)

    async def follow():
        consumer = await runtime.consume(consumer_id="audit", on_event=note)
        ledger.add("ready")
        while ledger.holds("consumer"):
            await consumer.caught_up()
            await asyncio.sleep(0.5)
        await consumer.caught_up()

    async with runtime:
        # The server may not yet have noticed that the last holder, or this one's last connection, is gone.
        await insist(follow, also=["consumer_already_active"])


if __name__ == "__main__":
    run_main(main)
