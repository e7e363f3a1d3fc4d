"""Delivering every durable event of the store to a callback: serially, at least once, from a checkpoint."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

from ..domain.callables import call
from ..domain.errors import ConsumerAlreadyActive, RuntimeClosed
from ..domain.events import Durable
from ..store.backend import ProcessLock
from ..store.database import outlast_outages
from ..store.live import EVERY_RUN, Watch
from ..store.records import Records

log = logging.getLogger("rowan_temporal")

SAVE_EVERY = 0.5
MAX_BACKOFF = 30.0
STOP_SECONDS = 3.0


async def take_hold(records: Records, consumer_id: str) -> ProcessLock:
    hold = records.db.store.hold(f"consumer {records.db.id} {consumer_id}")
    if not await records.db.retrying(hold.take):
        await hold.release()
        raise ConsumerAlreadyActive(f"The consumer {consumer_id!r} is running elsewhere. Stop it, or use another id.")
    return hold


class Consumer:
    def __init__(
        self, records: Records, consumer_id: str, on_event: Callable[[Durable], Any], hold: ProcessLock, position: int
    ) -> None:
        self.id = consumer_id
        self._records, self._on_event, self._hold = records, on_event, hold
        self._position = self._saved = position
        self._saved_at = time.monotonic()
        self._stopping = asyncio.Event()
        self._waiters: list[asyncio.Future[None]] = []
        self._watch: Watch | None = None
        self._task = asyncio.create_task(self._serve())

    @property
    def stopped(self) -> bool:
        return self._task.done()

    async def caught_up(self) -> None:
        """Return once every event that had committed before this call has been delivered."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._wake()
        await asyncio.wait([waiter, self._task], return_when=asyncio.FIRST_COMPLETED)
        if not waiter.done():
            error = None if self._task.cancelled() else self._task.exception()
            raise error or RuntimeClosed(f"The consumer {self.id!r} was stopped before it caught up.")

    async def stop(self) -> None:
        """Repeatable. The callback in progress gets a moment to finish."""
        self._stopping.set()
        self._wake()
        if asyncio.current_task() is not self._task:
            await asyncio.wait([self._task], timeout=STOP_SECONDS)
            self._task.cancel()
            await asyncio.wait([self._task], timeout=STOP_SECONDS)

    def _wake(self) -> None:
        if self._watch:
            self._watch.wake()

    async def _serve(self) -> None:
        outlast_outages()
        try:
            with self._records.live.watch(EVERY_RUN, closely=True) as self._watch:
                while not self._stopping.is_set():
                    waiters = list(self._waiters)
                    if not await self._deliver_page():
                        await self._save(now=bool(waiters))
                        del self._waiters[: len(waiters)]
                        for waiter in waiters:
                            waiter.set_result(None)
                        await self._watch.wait()
        except ConsumerAlreadyActive as error:
            log.error("%s", error)
            raise
        finally:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self._save(now=True), 2)
            await self._hold.release()

    async def _deliver_page(self) -> bool:
        entries = await self._records.events.following(self._position)
        if entries and not await self._records.db.retrying(self._hold.take):
            raise ConsumerAlreadyActive(f"Another process took over the consumer {self.id!r} during an outage.")
        for position, event in entries:
            if event and not await self._deliver(event):
                break
            self._position = position
            await self._save(now=False)
        return bool(entries)

    async def _deliver(self, event: Durable) -> bool:
        delay = 0.1
        while not self._stopping.is_set():
            try:
                await call(self._on_event, event)
                return True
            except Exception as error:
                log.warning("Consumer %r raised %r on event %s, and gets it again.", self.id, error, event.id)
            await self._save(now=True)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), delay)
            delay = min(delay * 2, MAX_BACKOFF)
        return False

    async def _save(self, *, now: bool) -> None:
        if self._position > self._saved and (now or time.monotonic() - self._saved_at > SAVE_EVERY):
            await self._records.events.advance(self.id, self._position)
            self._saved, self._saved_at = self._position, time.monotonic()
