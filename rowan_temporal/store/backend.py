"""What differs between databases. Everything else in the store is written once."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

Work = Callable[[sa.Connection], Any]


class Transport(Protocol):
    """Carries notices to the other processes on a store. It may lose them, and never blocks."""

    def send(self, notice: dict[str, Any]) -> None: ...

    async def close(self) -> None: ...


class ProcessLock(Protocol):
    """A lock that ends with its process."""

    async def take(self) -> bool:
        """Take it, or check that it is still held."""

    async def release(self) -> None: ...


class StoreGone(OSError):
    """The store that a runtime opened was deleted, moved or replaced. It counts as an outage."""


class Anchor:
    """Ties a runtime to the store that it opened. This one serves where the server itself reports such a loss."""

    def check(self) -> None:
        """Raise `StoreGone` if what is committed now would not be there for the next process."""

    async def close(self) -> None:
        """Let go of the store."""


class Store(ABC):
    """Where a runtime keeps its records. It holds no connection, so several runtimes may be given the same one."""

    commit_order: sa.Column[int]
    """The journal column that consumers follow."""
    folder: Path | None = None
    """For the files that processes on one machine share, the embedded server's among them."""
    files: tuple[str, ...] = ()
    """Path prefixes that tools must keep off."""
    secrets: tuple[str, ...] = ()
    """The settings that may hold a credential."""

    @abstractmethod
    async def prepare(self) -> None:
        """Make the store if it is new, or refuse one that cannot be used safely. Only `init` calls it."""

    async def anchor(self, store_id: str) -> Anchor:
        return Anchor()

    @abstractmethod
    def engine(self, *, reading: bool) -> AsyncEngine: ...

    def nearby(self) -> sa.Engine | None:
        """For reads that never wait for a lock or a network, and so need not leave the event loop."""
        return None

    async def attach(self, connection: AsyncConnection) -> Callable[[Work], Awaitable[Any]]:
        """A function that does a piece of work on this connection, without blocking the event loop."""
        return connection.run_sync

    @abstractmethod
    def insert(self, table: sa.Table) -> Any:
        """An INSERT that takes ON CONFLICT."""

    @abstractmethod
    def is_outage(self, error: BaseException) -> bool: ...

    @abstractmethod
    def before_reading(self, connection: sa.Connection) -> None:
        """Prepare a write transaction that reads before it writes."""

    @abstractmethod
    async def lock_schema(self, connection: AsyncConnection) -> None: ...

    @abstractmethod
    async def scrub(self, connection: AsyncConnection) -> None:
        """Remove from the database's files what was deleted from its tables."""

    @abstractmethod
    async def connect(
        self, store_id: str, receive: Callable[[dict[str, Any]], None], rejoined: Callable[[], None]
    ) -> Transport:
        """`rejoined` is called whenever notices may have been missed, in either direction."""

    @abstractmethod
    def hold(self, name: str) -> ProcessLock: ...
