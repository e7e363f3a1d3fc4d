"""Whether a runtime can reach what it needs."""

import asyncio
from datetime import timedelta

from temporalio.service import RPCError

from ..domain.errors import RowanError
from ..domain.records import Record
from ..store.leases import live_workers
from .assembly import Assembly


class Health(Record):
    store: bool
    temporal: bool
    serving: bool
    """Whether this process's own worker is taking work."""
    workers: int
    """How many workers have renewed their lease lately, this one included."""


async def check_health(assembly: Assembly) -> Health:
    async def workers() -> int | None:
        try:
            return await live_workers(assembly.services.records.db)
        except RowanError:
            return None

    async def temporal() -> bool:
        try:
            return await assembly.connection.client.service_client.check_health(timeout=timedelta(seconds=2))
        except RPCError:
            return False

    count, reachable = await asyncio.gather(workers(), temporal())
    serving = assembly.executor is not None and assembly.executor.is_serving
    return Health(store=count is not None, temporal=reachable, serving=serving, workers=count or 0)
