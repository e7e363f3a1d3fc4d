"""One runtime's connections to its store, and what happens when the store is down."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import sqlalchemy as sa

from ..domain.errors import RuntimeClosed, StoreUnavailable
from ..domain.secrecy import redact_error, secrets_in
from . import migrate, schema
from .backend import Anchor, Store, StoreGone, Work
from .live import Live
from .session import Session
from .writer import Job, Writer

log = logging.getLogger("rowan_temporal")

READERS = 3

T = TypeVar("T")
Row = sa.Row[*tuple[Any, ...]]

patience: ContextVar[float] = ContextVar("patience", default=3.0)
"""For how many seconds an outage is retried before the caller hears of it."""


def outlast_outages() -> None:
    """For the rest of this task, wait for the store however long it takes."""
    patience.set(math.inf)


async def patiently(work: Awaitable[T]) -> T:
    """For one piece of work, wait for the store however long it takes."""
    token = patience.set(math.inf)
    try:
        return await work
    finally:
        with contextlib.suppress(ValueError):  # The garbage collector ends a coroutine in another context.
            patience.reset(token)


class Database:
    id: str

    def __init__(self, store: Store) -> None:
        self.store = store
        self.live = Live()
        self.closed = False
        self._anchor = Anchor()
        self._reported_gone = False
        self._reader, self._engine = store.engine(reading=True), store.engine(reading=False)
        self._writer = Writer(store, Session(store, self._engine, self._is_outage, self.check), self._is_outage)
        self._readers = [Session(store, self._reader, self._is_outage, self.check) for _ in range(READERS)]
        self._free = asyncio.Semaphore(READERS)
        self._nearby = store.nearby()
        self._lookups: sa.Connection | None = None
        self._reads: set[asyncio.Task[Any]] = set()

    async def open(self) -> None:
        await self.retrying(self.store.prepare)
        await self.retrying(self._migrate)
        self.id = await self.setting("store_id")
        self._anchor = await self.retrying(lambda: self.store.anchor(self.id))
        self.live.transport = await self.retrying(
            lambda: self.store.connect(self.id, self.live.receive, self.live.rejoined)
        )

    async def _migrate(self) -> None:
        async with self._reader.connect() as connection:
            if await connection.run_sync(migrate.is_current):
                return
        while not migrate.ALEMBIC.acquire(blocking=False):
            await asyncio.sleep(0.01)
        try:
            async with self._engine.begin() as connection:
                await self.store.lock_schema(connection)
                if not await connection.run_sync(migrate.is_current):
                    await connection.run_sync(migrate.upgrade)
        finally:
            migrate.ALEMBIC.release()

    async def close(self) -> None:
        self.closed = True
        await self.live.close()
        if self._lookups:
            self._lookups.close()
        with contextlib.suppress(Exception):
            async with asyncio.timeout(5):
                await asyncio.gather(self._writer.close(), *self._reads, return_exceptions=True)
                await asyncio.gather(*(session.close() for session in self._readers))
                await self._reader.dispose()
                await self._engine.dispose()
        await self._anchor.close()

    def check(self) -> None:
        """Raise `StoreGone` unless the store is still the one that was opened. Any thread may call it."""
        try:
            self._anchor.check()
        except StoreGone as error:
            if not self._reported_gone:
                log.error("%s", self._unavailable(error))
            self._reported_gone = True
            raise
        self._reported_gone = False

    async def scrub(self) -> None:
        async with self._reader.connect() as connection:
            await self.store.scrub(connection)

    async def setting(self, name: str) -> str:
        rows = await self.read(sa.select(schema.settings.c.value).where(schema.settings.c.name == name))
        return str(rows[0].value)

    async def read(self, query: sa.Executable, **parameters: Any) -> Sequence[Row]:
        async def fetch() -> Sequence[Row]:
            async with self._free:
                session = self._readers.pop()
                try:
                    rows: Sequence[Row] = await session.run(lambda c: c.execute(query, parameters).all())
                    return rows
                finally:
                    self._readers.append(session)

        def attempt() -> Awaitable[Sequence[Row]]:
            # Cancelling a query would cost its connection, so it runs on in a task of its own.
            task = asyncio.create_task(fetch())
            self._reads.add(task)
            task.add_done_callback(self._read_ended)
            return asyncio.shield(task)

        return await self.retrying(attempt)

    async def look_up(self, query: sa.Executable, **parameters: Any) -> Sequence[Row]:
        """A read of a few small rows, by their keys."""
        nearby = self._nearby
        if nearby is None:
            return await self.read(query, **parameters)

        async def attempt() -> Sequence[Row]:
            self.check()
            self._lookups = self._lookups or nearby.connect()
            try:
                return self._lookups.execute(query, parameters).all()
            except sa.exc.DBAPIError:
                self._lookups.close()
                self._lookups = None
                raise

        await asyncio.sleep(0)  # A caller that polls must not starve the worker.
        return await self.retrying(attempt)

    def _read_ended(self, task: asyncio.Task[Any]) -> None:
        self._reads.discard(task)
        if not task.cancelled():
            task.exception()  # Its caller may have left.

    async def write(
        self,
        rows: Mapping[sa.ClauseElement, Sequence[dict[str, Any]]],
        *,
        before: Work | None = None,
        after: Work | None = None,
    ) -> Any:
        """An outage may hide a commit that went through, so every write must be safe to repeat."""
        return await self.retrying(lambda: self._writer.submit(Job(rows, before, after)))

    async def transact(self, work: Callable[[sa.Connection], T]) -> T:
        result: T = await self.write({}, before=work)
        return result

    async def execute(self, statement: sa.Executable) -> None:
        await self.write({}, after=lambda connection: connection.execute(statement))

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        started, delay = time.monotonic(), 0.05
        while True:
            if self.closed:
                raise RuntimeClosed
            try:
                return await attempt()
            except Exception as error:
                if not self._is_outage(error):
                    raise
                if time.monotonic() - started >= patience.get():
                    raise self._unavailable(error) from None
                log.debug("%s", self._unavailable(error))
            await asyncio.sleep(delay)
            delay = min(delay * 2, 0.5)

    def _is_outage(self, error: BaseException) -> bool:
        if isinstance(error, sa.exc.DBAPIError):
            return error.connection_invalidated or self.store.is_outage(error.orig or error)
        return isinstance(error, sa.exc.TimeoutError) or self.store.is_outage(error)

    def _unavailable(self, error: BaseException) -> StoreUnavailable:
        if isinstance(error, StoreGone):
            return StoreUnavailable(
                f"Cannot use {self.store!r}: {error}. Nothing more is accepted or executed. Move it back, or close "
                "this runtime and open another."
            )
        cause = getattr(error, "orig", None) or error
        secrets = [secret for setting in self.store.secrets for secret in secrets_in("key", setting)]
        reason = redact_error(str(cause) or type(cause).__name__, secrets)
        return StoreUnavailable(
            f"Cannot use {self.store!r}: {reason}. Check that the database is up and that `store` or ROWAN_STORE "
            "names it. A call is safe to repeat with its idempotency key."
        )
