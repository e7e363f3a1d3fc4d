"""Finding out whether a pooler stands before PostgreSQL, and whether it gives each client a session of its own."""

import contextlib
from typing import Any

from .durable import connect

# Which of two clients asks next. Turns in a row show a pooler that rotates its connections, and changes of turn one
# that reuses the latest. There are many, so that other clients' traffic does not hide both.
_TURNS = (0, 0, 1, 1, 0, 1) * 4


async def shares_sessions(url: str) -> bool:
    """It only asks for process ids, with unnamed statements, so it leaves nothing on a pooler's connections."""
    async with contextlib.AsyncExitStack() as stack:

        async def client() -> Any:
            connection = await connect(url, statement_cache_size=0)
            stack.callback(connection.terminate)
            return connection

        first = await client()
        if await _server_process(first) == first.get_server_pid():  # A pooler greets its clients with made-up ids.
            return False
        clients = first, await client()
        seen: tuple[set[int], set[int]] = set(), set()
        for turn in _TURNS:
            seen[turn].add(await _server_process(clients[turn]))
            if len(seen[turn]) > 1 or seen[0] & seen[1]:
                return True
        return False


async def _server_process(connection: Any) -> int:
    return int(await connection.fetchval("SELECT pg_backend_pid()"))
