"""PostgreSQL: the store of a cluster."""

import contextlib
import importlib.util
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from ..domain.errors import InvalidArgument
from ..domain.values import digest
from . import schema
from .backend import ProcessLock, Store, Transport
from .notify import NotifyTransport

# The classes of SQLSTATE that another try may cure: connection, read-only, idle timeout, login, missing database,
# deadlock, resources, locks, shutdown and I/O.
_OUTAGES = ("08", "25", "28", "3D", "40", "53", "55", "57", "58")

# If a lock holder's machine vanishes, the server should find out soon. Behind a pooler, whose process ids are made up,
# the socket is the pooler's, and is left alone.
_KEEP_ALIVE = """
    SELECT set_config('tcp_keepalives_idle', '10', false), set_config('tcp_keepalives_interval', '2', false)
    WHERE pg_backend_pid() = $1::bigint
"""


class PostgresStore(Store):
    # A sequence hands out ids before commit, so a late commit would land behind a consumer.
    commit_order = schema.journal.c.position

    def __init__(self, url: str) -> None:
        if not re.match(r"postgres(ql)?(\+\w+)?://", url):
            raise InvalidArgument("PostgresStore takes a URL such as postgresql://user:password@host:5432/database.")
        if importlib.util.find_spec("asyncpg") is None:
            raise InvalidArgument("PostgresStore needs the postgres extra: install rowan-temporal[postgres].")
        self._url = "postgresql://" + url.partition("://")[2]
        self._where = _location(self._url)
        self.secrets = (url,)

    def __repr__(self) -> str:
        return f"PostgresStore({self._where})"

    async def prepare(self) -> None:
        from .pooling import shares_sessions

        if await shares_sessions(self._url):
            raise InvalidArgument(
                f"{self!r} is behind a pooler in transaction or statement mode. The runtime needs sessions of its own, "
                "for LISTEN and for consumers' locks. Connect to PostgreSQL directly, or give this database "
                "pool_mode=session. Nothing was changed."
            )

    async def _open(self) -> Any:
        from .durable import connect

        return await connect(self._url)

    def engine(self, *, reading: bool) -> AsyncEngine:
        return create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self._open,
            isolation_level="AUTOCOMMIT" if reading else "READ COMMITTED",
            pool_size=5,
            max_overflow=0,
            pool_timeout=10,
            hide_parameters=True,
        )

    def insert(self, table: sa.Table) -> Any:
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    def is_outage(self, error: BaseException) -> bool:
        import asyncpg

        lost = OSError | asyncpg.InterfaceError | asyncpg.InternalClientError
        return isinstance(error, lost) or (getattr(error, "sqlstate", None) or "").startswith(_OUTAGES)

    def before_reading(self, connection: sa.Connection) -> None:
        """Row locks do the work here."""

    async def lock_schema(self, connection: AsyncConnection) -> None:
        await connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        await connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_lock_id("schema"))))

    async def scrub(self, connection: AsyncConnection) -> None:
        """Left to the server's vacuum."""

    async def connect(
        self, store_id: str, receive: Callable[[dict[str, Any]], None], rejoined: Callable[[], None]
    ) -> Transport:
        transport = NotifyTransport(self._open, f"rowan_{store_id}", receive, rejoined)
        await transport.open()
        return transport

    def hold(self, name: str) -> ProcessLock:
        return _SessionLock(self._open, _lock_id(name))


def _location(url: str) -> str:
    """The host and database. A URL whose password would be read as a part of those is refused, unquoted."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        after_host = parts.path + parts.query.partition("=")[0] + parts.fragment
        if parts.netloc.count("@") <= 1 and ("@" in parts.netloc or "@" not in after_host):
            where = parts.netloc.rpartition("@")[2] + parts.path
            if "@" not in where:
                return where
    raise InvalidArgument(
        "The PostgreSQL URL cannot be read. Percent-encode any of @ / ? # [ ] in its user name and password."
    )


def _lock_id(name: str) -> int:
    return int(digest("rowan", name)[:15], 16)


class _SessionLock:
    """An advisory lock, on a connection of its own."""

    def __init__(self, connect: Callable[[], Awaitable[Any]], lock_id: int) -> None:
        self._connect, self._lock_id = connect, lock_id
        self._connection: Any = None

    async def take(self) -> bool:
        try:
            if self._connection is not None:
                return bool(await self._connection.fetchval("SELECT true"))
            self._connection = await self._connect()
            await self._connection.execute(_KEEP_ALIVE, self._connection.get_server_pid())
            if await self._connection.fetchval("SELECT pg_try_advisory_lock($1)", self._lock_id):
                return True
        except BaseException:
            await self.release()
            raise
        await self.release()
        return False

    async def release(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
            self._connection = None
