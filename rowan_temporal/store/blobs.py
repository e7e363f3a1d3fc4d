"""Immutable values, found by their owner and a hash of their content."""

import hashlib
from typing import Any

import sqlalchemy as sa

from .database import Database
from .schema import blobs, runs

_GET = sa.select(blobs.c.data).where(blobs.c.owner == sa.bindparam("owner"), blobs.c.digest == sa.bindparam("digest"))


def blob_row(owner: str, data: str) -> dict[str, Any]:
    return {"owner": owner, "digest": hashlib.sha256(data.encode()).hexdigest()[:32], "data": data}


class Blobs:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.insert = db.store.insert(blobs).on_conflict_do_nothing()

    async def put_for_run(self, run_id: str, data: str) -> str:
        """A workflow may replay after its Run was deleted, and must not bring content back."""
        row = blob_row(run_id, data)
        values = sa.select(runs.c.id, sa.literal(row["digest"]), sa.literal(data)).where(runs.c.id == run_id)
        await self._db.execute(self.insert.from_select(list(blobs.c), values))
        return str(row["digest"])

    async def get(self, owner: str, digest: str) -> str | None:
        rows = await self._db.read(_GET, owner=owner, digest=digest)
        return rows[0].data if rows else None
