"""SQLite: a file for the processes of one machine, or a throw-away database."""

import asyncio
import fcntl
import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import IO, Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from ..domain.values import digest
from . import schema
from .anchor import FileAnchor, file_id
from .backend import Anchor, ProcessLock, Store, Transport, Work
from .sockets import SocketTransport

BUSY_SECONDS = 4


class SqliteStore(Store):
    commit_order = schema.journal.c.id
    folder: Path
    _synchronous = "FULL"  # The fence must be on disk before a tool starts.

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.folder = Path(f"{self.path}.d")
        self.files = (str(self.path),)

    def __repr__(self) -> str:
        return f"SqliteStore({str(self.path)!r})"

    async def prepare(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(0o600)

    async def anchor(self, store_id: str) -> Anchor:
        return await asyncio.to_thread(FileAnchor, self.path, store_id)

    def _url(self, driver: str) -> sa.URL:
        """With `mode=rw`, connecting never makes an empty store in place of one that was deleted."""
        return sa.URL.create(driver, database=self.path.as_uri(), query={"mode": "rw", "uri": "true"})

    def engine(self, *, reading: bool) -> AsyncEngine:
        options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "skip_autocommit_rollback": True} if reading else {}
        engine = create_async_engine(
            self._url("sqlite+aiosqlite"),
            connect_args={"timeout": BUSY_SECONDS, "isolation_level": "IMMEDIATE"},
            pool_size=5,
            max_overflow=0,
            hide_parameters=True,
            **options,
        )

        @sa.event.listens_for(engine.sync_engine, "connect")
        def configure(connection: Any, _: Any) -> None:
            for pragma in (f"synchronous={self._synchronous}", "foreign_keys=ON", "secure_delete=ON"):
                connection.execute(f"PRAGMA {pragma}")

        return engine

    def nearby(self) -> sa.Engine:
        """Readers of a write-ahead log hardly ever have to wait. One that would fails instead, and is retried."""
        url = self._url("sqlite")
        return sa.create_engine(url, connect_args={"timeout": 0}, poolclass=sa.NullPool, hide_parameters=True)

    async def attach(self, connection: AsyncConnection) -> Callable[[Work], Awaitable[Any]]:
        """The whole piece of work goes to aiosqlite's thread at once.

        Statement by statement, each costs three or four trips there, and a busy event loop would hold the write lock.
        aiosqlite has no public way to do this, which is why its version is bounded.
        """
        driver: Any = (await connection.get_raw_connection()).driver_connection
        engine = sa.create_engine(
            "sqlite://",
            creator=lambda: driver._conn,
            poolclass=sa.StaticPool,
            pool_reset_on_return=None,
            hide_parameters=True,
        )
        direct = await driver._execute(engine.connect)
        return lambda work: driver._execute(work, direct)

    def insert(self, table: sa.Table) -> Any:
        return sqlite.insert(table)

    def is_outage(self, error: BaseException) -> bool:
        return isinstance(error, OSError) or type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)

    def before_reading(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    async def lock_schema(self, connection: AsyncConnection) -> None:
        await connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        await connection.run_sync(self.before_reading)

    async def scrub(self, connection: AsyncConnection) -> None:
        await connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    async def connect(
        self, store_id: str, receive: Callable[[dict[str, Any]], None], rejoined: Callable[[], None]
    ) -> Transport:
        self.folder.mkdir(0o700, exist_ok=True)
        transport = SocketTransport(self.folder / "live", file_id(self.path), receive, rejoined)
        await transport.open()
        return transport

    def hold(self, name: str) -> ProcessLock:
        return _FileLock(self.folder / f"{digest(name)}.lock")


class InMemoryStore(SqliteStore):
    """The same store on a throw-away database, which is removed along with this object."""

    _synchronous = "OFF"

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="rowan-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        super().__init__(Path(folder, "rowan.db"))


class _FileLock:
    """A lock on a file, which ends with its process."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[str] | None = None

    async def take(self) -> bool:
        if self._file is None or os.fstat(self._file.fileno()).st_nlink == 0:  # A deleted file locks nobody out.
            await self.release()
            self._path.parent.mkdir(0o700, exist_ok=True)
            self._file = self._path.open("a")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    async def release(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
