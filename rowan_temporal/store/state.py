"""The default `ExtensionHost`: state in the store, so that it follows a Run between workers."""

import json
from typing import Any

import sqlalchemy as sa

from .database import Database
from .schema import state


def _at(extension: str, scope: str, key: str) -> sa.ColumnElement[bool]:
    return (state.c.owner == scope) & (state.c.extension == extension) & (state.c.key == key)


class StoredState:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, extension: str, scope: str, key: str) -> Any:
        rows = await self._db.read(sa.select(state.c.value).where(_at(extension, scope, key)))
        return json.loads(rows[0].value) if rows else None

    async def set(self, extension: str, scope: str, key: str, value: Any) -> None:
        text = json.dumps(value)
        insert = self._db.store.insert(state).values(owner=scope, extension=extension, key=key, value=text)
        await self._db.execute(insert.on_conflict_do_update(index_elements=state.primary_key, set_={"value": text}))

    async def delete(self, extension: str, scope: str, key: str) -> None:
        await self._db.execute(state.delete().where(_at(extension, scope, key)))

    async def drop(self, scope: str) -> None:
        await self._db.execute(state.delete().where(state.c.owner == scope))
