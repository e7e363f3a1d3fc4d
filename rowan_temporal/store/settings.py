"""What the store knows about itself, as named texts."""

import sqlalchemy as sa

from .database import Database
from .schema import settings


class Settings:
    """The settings that a store may or may not have yet."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, name: str) -> str | None:
        rows = await self._db.read(sa.select(settings.c.value).where(settings.c.name == name))
        return rows[0].value if rows else None

    async def set(self, name: str, value: str) -> None:
        insert = self._db.store.insert(settings).values(name=name, value=value)
        await self._db.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"value": value}))

    async def set_once(self, name: str, value: str) -> str:
        """The value that the first process to set it gave."""
        await self._db.execute(self._db.store.insert(settings).values(name=name, value=value).on_conflict_do_nothing())
        return await self._db.setting(name)
