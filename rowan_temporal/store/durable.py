"""Connections to PostgreSQL whose transactions are durable, whatever the server's, database's or role's defaults."""

from typing import Any

import asyncpg

# One message, so the settings cost no round trip. They end with the transaction, so nothing is left on a pooler's
# connection. Only `remote_apply` is stronger than `on`. The timeout keeps a frozen worker from holding its locks.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT
        set_config(
            'synchronous_commit',
            CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END,
            true
        ),
        set_config('idle_in_transaction_session_timeout', '5s', true)
"""


async def connect(url: str, **options: Any) -> Any:
    return await asyncpg.connect(url, timeout=4, command_timeout=10, connection_class=_Connection, **options)


class _Connection(asyncpg.Connection):  # type: ignore[misc]
    """SQLAlchemy begins each of its transactions by calling `transaction`."""

    def transaction(self, **_: Any) -> "_Transaction":
        return _Transaction(self)


class _Transaction:
    """The part of asyncpg's transaction that SQLAlchemy uses."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection

    async def start(self) -> None:
        await self._connection.execute(_BEGIN)

    async def commit(self) -> None:
        await self._connection.execute("COMMIT")

    async def rollback(self) -> None:
        await self._connection.execute("ROLLBACK")
