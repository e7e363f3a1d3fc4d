"""The one writer of a process. Whatever is waiting when a transaction ends shares the next one."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from .backend import Store

MAX_BATCH = 100

Work = Callable[[AsyncConnection], Awaitable[Any]]


@dataclass
class Job:
    """`before`, then `rows`, then `after`, all or nothing. Jobs that use the same statement share one call of it."""

    rows: Mapping[sa.Executable, Sequence[dict[str, Any]]] = field(default_factory=dict)
    before: Work | None = None
    after: Work | None = None
    done: asyncio.Future[Any] = field(default_factory=lambda: asyncio.get_running_loop().create_future())


class Writer:
    def __init__(self, store: Store, engine: AsyncEngine, is_outage: Callable[[BaseException], bool]) -> None:
        self._store, self._engine, self._is_outage = store, engine, is_outage
        self._queue: list[Job] = []
        self._task: asyncio.Task[None] | None = None
        self._connection: AsyncConnection | None = None

    async def submit(self, job: Job) -> Any:
        """What `after` returned, or else `before`. A caller that is cancelled does not take its job back."""
        self._queue.append(job)
        if self._task is None:
            self._task = asyncio.create_task(self._drain(), context=contextvars.Context())
        return await job.done

    async def close(self) -> None:
        if self._task:
            await self._task
        await self._disconnect()

    async def _drain(self) -> None:
        try:
            while self._queue:
                batch, self._queue = self._queue[:MAX_BATCH], self._queue[MAX_BATCH:]
                try:
                    await self._settle(batch)
                except Exception as outage:
                    waiting, self._queue = [*batch, *self._queue], []
                    for job in waiting:
                        if not job.done.done():
                            job.done.set_exception(outage)
                    await self._disconnect()
        finally:
            self._task = None

    async def _settle(self, batch: list[Job]) -> None:
        connection = self._connection = self._connection or await self._engine.connect()
        try:
            results = await self._apply(connection, batch)
            await connection.commit()
        except Exception as error:
            if self._is_outage(error):
                raise
            await connection.rollback()
            if len(batch) > 1:  # Find the job at fault, and spare the others.
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])
            elif not batch[0].done.done():
                batch[0].done.set_exception(error)
        else:
            for job, result in zip(batch, results, strict=True):
                if not job.done.done():
                    job.done.set_result(result)

    async def _apply(self, connection: AsyncConnection, batch: list[Job]) -> list[Any]:
        if any(job.before for job in batch):
            await self._store.before_reading(connection)
        results = [await job.before(connection) if job.before else None for job in batch]
        shared: dict[sa.Executable, list[dict[str, Any]]] = {}
        for job in batch:
            for statement, rows in job.rows.items():
                shared.setdefault(statement, []).extend(rows)
        for statement, rows in shared.items():
            if rows:
                await connection.execute(statement, rows)
        return [
            await job.after(connection) if job.after else result for job, result in zip(batch, results, strict=True)
        ]

    async def _disconnect(self) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.invalidate()
            await connection.close()
