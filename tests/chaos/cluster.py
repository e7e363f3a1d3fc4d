"""The processes of a chaos run, and the faults that can strike them."""

import asyncio
import contextlib
import signal
from collections import Counter, defaultdict

from rowan_temporal.testing import TemporalServer
from tests.durability.processes import Process
from tests.durability.proxy import Proxy
from tests.postgres import PostgresServer
from tests.support import until

WORKERS, CLIENTS = ["worker-0", "worker-1", "worker-2"], ["client-0", "client-1"]
PROXIED = ["worker-0", "worker-1", "client-0", "consumer"]
CONTINUE_AT_EVENTS = 60
SLOWEST_TOOL = 0.5
FAULTS = {
    "kill_worker": 5,
    "freeze_worker": 3,
    "drain_worker": 2,
    "kill_client_before_delivery": 2,
    "kill_consumer": 1,
    "restart_temporal": 1.5,
    "restart_postgres": 1.5,
    "cut_store": 2,
    "cut_temporal": 2,
    "hide_commits": 2,
}


class Cluster:
    def __init__(self, ledger):
        self.ledger, self.processes = ledger, {}
        self.struck, self.problems = Counter(), []
        self._launchers, self._locks = {}, defaultdict(asyncio.Lock)

    @contextlib.asynccontextmanager
    async def running(self, **client_options):
        async with contextlib.AsyncExitStack() as stack:
            self._postgres, self._temporal = (
                stack.enter_context(PostgresServer()),
                stack.enter_context(TemporalServer()),
            )
            self.store, self.temporal = self._postgres.new_database(), self._temporal.address
            self._store_proxy = await stack.enter_async_context(Proxy(self._postgres.port))
            self._temporal_proxy = await stack.enter_async_context(Proxy(int(self.temporal.partition(":")[2])))
            stack.callback(lambda: [process.kill() for process in self.processes.values()])
            for name in WORKERS:
                self._add(name, "tests.durability.worker", slowest=SLOWEST_TOOL, continue_at=CONTINUE_AT_EVENTS)
            for share, name in enumerate(CLIENTS):
                self._add(name, "tests.chaos.client", share=share, shares=len(CLIENTS), **client_options)
            self._add("consumer", "tests.chaos.consumer")
            await asyncio.gather(*(process.ready() for process in self.processes.values()))
            yield self

    def _add(self, name, module, **options):
        store, temporal = self.store, self.temporal
        if name in PROXIED:
            store, temporal = self._store_proxy.reroute(store), self._temporal_proxy.reroute(temporal)
        self._launchers[name] = lambda: Process(module, self.ledger, store=store, temporal=temporal, **options)
        self.processes[name] = self._launchers[name]()

    def revive_crashed(self):
        """A process that ends with no fault aimed at it is a finding. It is replaced so that the run can go on."""
        for name, process in self.processes.items():
            if process.exit_code and not self._locks[name].locked():
                self.problems.append(f"{name} (pid {process.pid}) crashed with {process.exit_code}")
                self.processes[name] = self._launchers[name]()

    async def strike(self, rng):
        """One fault, until it has healed. Faults on different targets overlap."""
        (fault,) = rng.choices(list(FAULTS), list(FAULTS.values()))
        if await getattr(self, f"_{fault}")(rng) is not False:
            self.struck[fault] += 1

    @contextlib.asynccontextmanager
    async def _target(self, name):
        """Replaces the process afterwards if it has ended."""
        async with self._locks[name]:
            yield self.processes[name]
            if self.processes[name].exit_code is not None:
                self.processes[name] = self._launchers[name]()
                await self.processes[name].ready()

    async def _victim(self, rng):
        """Mostly a worker that has just begun a tool, since a blind fault seldom lands inside one."""
        blind, seen = rng.choice(WORKERS), len(self.ledger.effects())

        def in_a_tool():
            pids = {effect["pid"] for effect in self.ledger.effects()[seen:]}
            return [name for name in WORKERS if self.processes[name].pid in pids and not self._locks[name].locked()]

        if rng.random() < 0.75:
            with contextlib.suppress(TimeoutError):
                return (await until(in_a_tool, 5))[0]
        return blind

    async def _kill_worker(self, rng):
        async with self._target(await self._victim(rng)) as worker:
            worker.kill()

    async def _freeze_worker(self, rng):
        async with self._target(await self._victim(rng)) as worker:
            worker.send(signal.SIGSTOP)
            await asyncio.sleep(rng.choice([2, 7, 15]))  # Within its heartbeat, beyond it, and beyond its lease.
            worker.send(signal.SIGCONT)

    async def _drain_worker(self, rng):
        async with self._target(await self._victim(rng)) as worker:
            worker.send(signal.SIGTERM)
            if code := await worker.ended():
                self.problems.append(f"a worker (pid {worker.pid}) ended with {code} on SIGTERM")

    async def _kill_client_before_delivery(self, rng):
        async with self._target(rng.choice(CLIENTS)) as client:
            client.send(signal.SIGUSR1)
            with contextlib.suppress(TimeoutError):
                return await client.ended(15) == -signal.SIGKILL
            client.kill()  # It had nothing to deliver, so this does not count.
            return False

    async def _kill_consumer(self, rng):
        async with self._target("consumer") as consumer:
            consumer.kill()

    async def _restart_temporal(self, rng):
        await self._restart("temporal", self._temporal.kill, self._temporal.start, rng.choice([0, 1, 6]))

    async def _restart_postgres(self, rng):
        await self._restart("postgres", self._postgres.crash, self._postgres.start, rng.choice([0, 1, 6]))

    async def _restart(self, name, stop, start, seconds):
        async with self._locks[name]:
            await asyncio.to_thread(stop)
            await asyncio.sleep(seconds)
            await asyncio.to_thread(start)

    async def _cut_store(self, rng):
        await self._store_proxy.cut(rng.uniform(0, 2))

    async def _cut_temporal(self, rng):
        await self._temporal_proxy.cut(rng.uniform(0, 2))

    async def _hide_commits(self, rng):
        self._store_proxy.commits_to_hide += rng.randint(3, 12)
