"""A thin client that can be killed between the commit of a command and its delivery to Temporal."""

import asyncio
import signal

from temporalio.client import Client, Interceptor, OutboundInterceptor

from rowan_temporal import AgentRuntime
from tests.durability.processes import die, insist, run_main


class Tripwire(Interceptor):
    armed = False

    def arm(self):
        self.armed = True

    def intercept_client(self, next):
        wire = self

        class Outbound(OutboundInterceptor):
            async def start_workflow(self, input):
                return die() if wire.armed else await super().start_workflow(input)

            async def signal_workflow(self, input):
                return die() if wire.armed else await super().signal_workflow(input)

        return Outbound(next)


async def open_client(store, temporal):
    """After SIGUSR1, its next delivery kills it."""
    wire = Tripwire()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, wire.arm)

    async def attempt():
        client = await Client.connect(temporal, interceptors=[wire])
        return await AgentRuntime.init(store=store, temporal=client, worker=False)

    while True:
        try:
            return await insist(attempt), wire
        except RuntimeError:  # The SDK's error for a refused connection.
            await asyncio.sleep(0.2)


async def main(ledger, store, temporal, agent, texts, dies=False):
    """Start a Run for each text, with the text as its key, once released."""
    runtime, wire = await open_client(store, temporal)
    async with runtime:
        wire.armed = dies
        ledger.add("ready")
        while ledger.holds("clients"):
            await asyncio.sleep(0.005)
        for text in texts:
            ledger.add("accepted", text=text, run=(await runtime.start(agent, text, idempotency_key=text)).id)


if __name__ == "__main__":
    run_main(main)
