"""Whether a worker is alive. One lease a worker covers all the tool calls that it holds."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

import sqlalchemy as sa

from ..domain.errors import StoreUnavailable
from ..domain.values import new_id, now
from .database import Database, patience
from .schema import leases

log = logging.getLogger("rowan_temporal")

BEAT = 1.0
IDLE_BEAT = 5.0
MAX_ATTEMPTS = 4
SILENCE = 6.0
"""A lease ends once it was seen not to move for this long."""


class Lease:
    """Renewed from a thread and a connection of its own, so that a busy event loop does not let it lapse."""

    def __init__(self, db: Database, busy: Callable[[], bool]) -> None:
        self.worker = new_id("worker")
        self._db, self._busy = db, busy
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._keep()), name="rowan-lease", daemon=True)

    async def start(self) -> None:
        await self._db.execute(leases.delete().where(leases.c.beat < now() - 86_400))
        await self._db.execute(self._renewal())
        self._thread.start()

    async def stop(self) -> None:
        self._stop.set_result(None)
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join, 2)
        with contextlib.suppress(StoreUnavailable):
            patience.set(0)
            await self._db.execute(leases.delete().where(leases.c.worker == self.worker))

    def _renewal(self) -> sa.Executable:
        insert = self._db.store.insert(leases).values(worker=self.worker, beat=now())
        renewal: sa.Executable = insert.on_conflict_do_update(index_elements=["worker"], set_={"beat": now()})
        return renewal

    async def _keep(self) -> None:
        engine, renewed = self._db.store.engine(reading=True), time.monotonic()
        attempts: set[asyncio.Task[None]] = set()

        async def renew() -> None:
            nonlocal renewed
            try:
                self._db.check()
                async with engine.connect() as connection:
                    await connection.execute(self._renewal())
                renewed = time.monotonic()
            except Exception as error:
                log.debug("The lease was not renewed: %s", type(error).__name__)

        stop = asyncio.wrap_future(self._stop)
        while not (await asyncio.wait([stop], timeout=BEAT))[0]:
            # An attempt that hangs on a dead connection must not hold up the next.
            attempts = {attempt for attempt in attempts if not attempt.done()}
            if len(attempts) < MAX_ATTEMPTS and (self._busy() or time.monotonic() - renewed >= IDLE_BEAT):
                attempts.add(asyncio.create_task(renew()))
        await asyncio.gather(*attempts)
        await engine.dispose()


class Vigil:
    """Watches another worker's lease. It compares no clocks, and time in which the store was down does not count."""

    def __init__(self, db: Database, worker: str) -> None:
        self.worker = worker
        self._db = db
        self._beat: float | None = None
        self._since = self._looked = time.monotonic()

    async def lapsed(self) -> bool:
        """Call it about twice a second."""

        def look(connection: sa.Connection) -> float | None:
            # As a write, since the holder cannot renew while the store takes only reads.
            touch = leases.update().where(leases.c.worker == self.worker).values(worker=self.worker)
            beat: float | None = connection.scalar(touch.returning(leases.c.beat))
            return beat

        beat, moment = await self._db.transact(look), time.monotonic()
        if beat != self._beat or moment - self._looked > 2 * BEAT:
            self._since = moment
        self._beat, self._looked = beat, moment
        return moment - self._since > SILENCE


async def live_workers(db: Database) -> int:
    """By the wall clock, so it serves as a hint only."""
    return int((await db.read(sa.select(sa.func.count()).where(leases.c.beat > now() - 3 * IDLE_BEAT)))[0][0])
