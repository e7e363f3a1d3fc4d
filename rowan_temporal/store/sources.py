"""What each source holds, so that every worker resolves a Run's view to the same resources."""

from collections.abc import Collection

import sqlalchemy as sa

from ..domain.runs import SourcePin
from .blobs import Blobs, blob_row
from .database import Database
from .schema import sources

OWNER = "sources"

_VIEWED = sa.select(sources).where(
    sources.c.source_id.in_(sa.bindparam("ids", expanding=True)) | (sources.c.kind == "extensions")
)


class Sources:
    def __init__(self, db: Database, blobs: Blobs) -> None:
        self._db, self._blobs = db, blobs

    async def record(self, kind: str, source_id: str, contents: str) -> SourcePin:
        blob = blob_row(OWNER, contents)
        upsert = (
            self._db.store.insert(sources)
            .values(kind=kind, source_id=source_id, digest=blob["digest"], revision=1)
            .on_conflict_do_update(
                index_elements=["kind", "source_id"],
                set_={"digest": blob["digest"], "revision": sources.c.revision + 1},
            )
            .returning(sources)
        )

        def work(connection: sa.Connection) -> SourcePin:
            connection.execute(self._blobs.insert, blob)
            return SourcePin(**connection.execute(upsert).one()._asdict())

        return await self._db.transact(work)

    async def current(self, source_ids: Collection[str]) -> list[SourcePin]:
        """The sources of any kind with these ids, and all extensions."""
        pins = [SourcePin(**row._asdict()) for row in await self._db.look_up(_VIEWED, ids=list(source_ids))]
        return sorted(pins, key=lambda pin: (pin.kind, pin.source_id))

    async def contents(self, pin: SourcePin) -> str:
        return await self._blobs.get(OWNER, pin.digest) or "{}"
