"""Everything in one store, over one runtime's connections."""

import os
from typing import Self

from ..domain.errors import InvalidArgument
from .agents import Agents
from .backend import Store
from .blobs import Blobs
from .database import Database
from .events import Events
from .holds import Holds
from .keys import Keys
from .messages import Messages
from .outbox import Outbox
from .postgres import PostgresStore
from .retention import Retention
from .runs import Runs
from .settings import Settings
from .sources import Sources
from .sqlite import SqliteStore

DEFAULT_PATH = ".rowan/rowan.db"


def locate(store: Store | str | os.PathLike[str] | None) -> Store:
    if isinstance(store, Store):
        return store
    where = os.fspath(store or os.environ.get("ROWAN_STORE") or DEFAULT_PATH)
    if where.startswith("postgres") and "://" in where:
        return PostgresStore(where)
    if "://" in (path := where.removeprefix("sqlite:///")):
        raise InvalidArgument("`store` or ROWAN_STORE must be the path of a SQLite file, or a postgresql:// URL.")
    return SqliteStore(path)


class Records:
    def __init__(self, db: Database) -> None:
        keys = Keys(db)
        self.db, self.live = db, db.live
        self.blobs = Blobs(db)
        self.messages = Messages(db)
        self.agents = Agents(db, keys, self.blobs)
        self.holds = Holds(db)
        self.runs = Runs(db, keys, self.messages, self.holds)
        self.events = Events(db, self.messages)
        self.outbox = Outbox(db)
        self.settings = Settings(db)
        self.sources = Sources(db, self.blobs)
        self.retention = Retention(db, keys)

    @classmethod
    async def open(cls, store: Store) -> Self:
        db = Database(store)
        try:
            await db.open()
        except BaseException:
            await db.close()
            raise
        return cls(db)
