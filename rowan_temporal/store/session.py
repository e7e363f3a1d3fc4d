"""One connection to the store, opened on first use and again after an outage."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from .backend import Store, Work


class Session:
    """It does one piece of work at a time, and must not be cancelled in the middle of one."""

    def __init__(
        self, store: Store, engine: AsyncEngine, is_outage: Callable[[BaseException], bool], check: Callable[[], None]
    ) -> None:
        self._store, self._engine, self._is_outage, self._check = store, engine, is_outage, check
        self._connection: AsyncConnection | None = None
        self._do: Callable[[Work], Awaitable[Any]] | None = None

    async def run(self, work: Work) -> Any:
        try:
            self._check()
            if self._do is None:
                self._connection = await self._engine.connect()
                self._do = await self._store.attach(self._connection)
            result = await self._do(work)
            self._check()  # A commit to a file that was deleted meanwhile succeeds, and must not count.
            return result
        except Exception as error:
            if self._is_outage(error):
                await self.close()
            raise

    async def close(self) -> None:
        connection, self._connection, self._do = self._connection, None, None
        if connection:
            with contextlib.suppress(Exception):
                await connection.invalidate()
                await connection.close()
