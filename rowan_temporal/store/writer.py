"""The one writer of a process. Whatever is waiting when a transaction ends shares the next one."""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from . import compiled
from .backend import Store, Work
from .session import Session

MAX_BATCH = 100


@dataclass
class Job:
    """`before`, then `rows`, then `after`, all or nothing. Jobs that use the same statement share one call of it."""

    rows: Mapping[sa.ClauseElement, Sequence[dict[str, Any]]] = field(default_factory=dict)
    before: Work | None = None
    after: Work | None = None
    done: asyncio.Future[Any] = field(default_factory=lambda: asyncio.get_running_loop().create_future())


class Writer:
    def __init__(self, store: Store, session: Session, is_outage: Callable[[BaseException], bool]) -> None:
        self._store, self._session, self._is_outage = store, session, is_outage
        self._queue: list[Job] = []
        self._task: asyncio.Task[None] | None = None

    async def submit(self, job: Job) -> Any:
        """What `after` returned, or else `before`. A caller that is cancelled does not take its job back."""
        self._queue.append(job)
        if self._task is None:
            self._task = asyncio.create_task(self._drain(), context=contextvars.Context())
        return await job.done

    async def close(self) -> None:
        if self._task:
            await self._task
        await self._session.close()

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
        finally:
            self._task = None

    async def _settle(self, batch: list[Job]) -> None:
        try:
            results = await self._session.run(functools.partial(self._transaction, batch))
        except Exception as error:
            if self._is_outage(error):
                raise
            if len(batch) > 1:  # Find the job at fault, and spare the others.
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])
            elif not batch[0].done.done():
                batch[0].done.set_exception(error)
        else:
            for job, result in zip(batch, results, strict=True):
                if not job.done.done():
                    job.done.set_result(result)

    def _transaction(self, batch: list[Job], connection: sa.Connection) -> list[Any]:
        shared: dict[sa.ClauseElement, list[dict[str, Any]]] = {}
        for job in batch:
            for statement, rows in job.rows.items():
                shared.setdefault(statement, []).extend(rows)
        with connection.begin():
            if any(job.before for job in batch):
                self._store.before_reading(connection)
            results = [job.before(connection) if job.before else None for job in batch]
            for statement, rows in shared.items():
                if rows:
                    compiled.execute(connection, statement, rows)
            return [job.after(connection) if job.after else first for job, first in zip(batch, results, strict=True)]
