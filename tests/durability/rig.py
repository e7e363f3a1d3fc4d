"""What a test needs in order to put Runs in a known place and then break something."""

import contextlib

from rowan_temporal import AgentRuntime
from rowan_temporal.testing import ScriptedModel
from tests.durability.app import agent_config, load_app
from tests.durability.jobs import Director
from tests.durability.ledger import Ledger
from tests.durability.processes import Process
from tests.support import until

PATIENCE = 90


class Rig(contextlib.AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self.ledger, self.director = Ledger(folder), Director()
        self.where = {}
        """The `store` and `temporal` of whatever is opened next."""

    async def __aenter__(self):
        self.model = self.enter_context(ScriptedModel(respond=self.director))
        self.callback(self.director.go_on.set)
        return self

    def spawn(self, module, **options):
        process = Process(f"tests.durability.{module}", self.ledger, **{**self.where, **options})
        self.callback(process.kill)
        return process

    async def worker_process(self, **options):
        return await self.spawn("worker", **options).ready()

    async def worker(self, **options):
        """One in this process, for when it is not the one to be killed."""
        defaults = {"worker": {"grace": 1}, "bootstrap": lambda runtime: load_app(runtime, self.ledger)}
        return await self.client(**{**defaults, **options})

    async def client(self, **options):
        return await self.enter_async_context(await AgentRuntime.init(**{**self.where, "worker": False, **options}))

    async def agent(self, runtime, kind="job"):
        return await runtime.create_agent(agent_config(self.model.config(), kind))

    async def start(self, runtime, text, **options):
        """On an Agent of its own."""
        return await runtime.start(await self.agent(runtime, text.split()[0]), text, **options)

    async def start_behind(self, runtime, run, text):
        return await runtime.start((await run.snapshot()).agent_id, text)

    async def reached(self, **executions):
        """Wait until each of these jobs has begun so many tools."""
        await until(lambda: all(len(self.ledger.effects(job)) >= n for job, n in executions.items()), PATIENCE)

    async def thinking(self, job, times=1):
        await until(lambda: self.director.thinking.count(job) >= times, PATIENCE)

    def release_all(self):
        self.ledger.release()
        self.director.go_on.set()


async def endings(*runs):
    """Each Run's next boundary, in a word or two."""
    boundaries = [await run.wait() for run in runs]
    return [
        b.outcome.message if b.type == "completed" else b.failure.code if b.type == "failed" else b.type
        for b in boundaries
    ]


async def answer(run, value=True):
    (question,) = (await run.wait()).interactions
    await run.respond_interaction(question.id, value)
