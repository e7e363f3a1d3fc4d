"""The outbox's queries, and the record of which Temporal cluster the store's Runs are on."""

from collections.abc import Sequence

import sqlalchemy as sa

from ..domain.errors import TemporalUnavailable
from ..domain.runs import REDELIVER_AFTER
from ..domain.values import now
from .database import Database
from .live import OUTBOX
from .schema import runs, settings

BATCH = 50

_IS_DUE = runs.c.due <= sa.bindparam("now")
_DUE = sa.select(runs.c.id).where(_IS_DUE).order_by(runs.c.due).limit(BATCH)
_CLAIM = runs.update().where(runs.c.id.in_(_DUE.with_for_update(skip_locked=True))).returning(runs.c.id)
_UNFINISHED = sa.select(runs.c.id).where(runs.c.finished_at.is_(None)).limit(1)


class Outbox:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def claim(self) -> Sequence[str]:
        """Runs that are due. Each falls due again shortly, in case the claimant dies."""
        if not await self._db.read(_DUE, now=now()):
            return []

        def work(connection: sa.Connection) -> Sequence[str]:
            return connection.scalars(_CLAIM, {"now": now(), "due": now() + REDELIVER_AFTER}).all()

        return await self._db.transact(work)

    async def postpone(self, run_id: str, version: int, until: float | None) -> None:
        await self._db.execute(runs.update().where(runs.c.id == run_id, runs.c.version == version).values(due=until))

    async def hasten(self, run_ids: Sequence[str]) -> None:
        """Have a worker look at these Runs now."""
        marked = (runs.c.id.in_(run_ids), runs.c.due.is_not(None))
        if await self._db.read(sa.select(runs.c.id).where(*marked).limit(1)):
            await self._db.execute(runs.update().where(*marked).values(due=0))
            self._db.live.changed(OUTBOX, 0, urgent=True)

    async def has_unfinished(self) -> bool:
        return bool(await self._db.read(_UNFINISHED))

    async def bind(self, cluster: str, *, adopt: bool) -> None:
        if await self._db.setting("cluster") == cluster:
            return

        def work(connection: sa.Connection) -> None:
            row = settings.c.name == "cluster"
            bound = connection.scalar(sa.select(settings.c.value).where(row).with_for_update())
            if bound != cluster and not adopt and connection.scalar(_UNFINISHED):
                raise TemporalUnavailable(
                    f"This store has unfinished Runs in the Temporal namespace {bound}, and this is {cluster}. "
                    "Connect to that one. If it is gone for good, pass adopt=True once: Runs that were under way "
                    "there then fail with runtime_interrupted."
                )
            connection.execute(settings.update().where(row).values(value=cluster))
            connection.execute(runs.update().where(runs.c.due.is_not(None)).values(due=0))

        await self._db.transact(work)
