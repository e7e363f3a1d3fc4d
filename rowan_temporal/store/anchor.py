"""Noticing that a SQLite store was deleted, moved or replaced. SQLite itself goes on committing to the old files."""

import asyncio
import contextlib
import os
import sqlite3
from pathlib import Path

from .backend import Anchor, StoreGone
from .schema import settings

_STORE_ID = f"SELECT value FROM {settings.name} WHERE name = 'store_id'"


def file_id(path: str | Path) -> str:
    """It differs for a copy of the file, and stays the same when the file is renamed."""
    status = os.stat(path)
    return f"{status.st_dev:x}.{status.st_ino:x}"


class FileAnchor(Anchor):
    """Keeps the store open, so that SQLite does not remove its log, and no other file can get the same id."""

    def __init__(self, path: Path, store_id: str) -> None:
        self._path, self._store_id = path, store_id
        self._connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, check_same_thread=False)
        try:
            self._connection.execute(_STORE_ID).fetchall()  # The first read opens the log.
            logs = filter(os.path.exists, (f"{path}-wal", f"{path}-shm"))
            self._ids = {name: file_id(name) for name in (str(path), *logs)}
        except BaseException:
            self._connection.close()
            raise
        self._verified: tuple[int, int] | None = None
        """The time and size that the main file had when it was last seen to be this store."""

    def check(self) -> None:
        for name, opened in self._ids.items():
            try:
                found = file_id(name)
            except (FileNotFoundError, NotADirectoryError):
                raise StoreGone(f"{name} was deleted or moved while it was in use") from None
            if found != opened:
                raise StoreGone(f"{name} was replaced while it was in use")
        # `cp` writes over a file in place. Otherwise the main file changes only at a checkpoint, so this is rare.
        status = os.stat(self._path)
        if (version := (status.st_ctime_ns, status.st_size)) != self._verified:
            if self._id_in_main_file() not in (self._store_id, None):
                raise StoreGone(f"{self._path} was overwritten by another store while it was in use")
            self._verified = version

    def _id_in_main_file(self) -> str | None:
        """Read past the log and the caches. It is `None` before the first checkpoint, and may be during any."""
        with (
            contextlib.suppress(sqlite3.DatabaseError),
            contextlib.closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro&immutable=1", uri=True)) as connection,
        ):
            return next((str(value) for (value,) in connection.execute(_STORE_ID).fetchall()), None)
        return None

    async def close(self) -> None:
        await asyncio.to_thread(self._connection.close)  # The last connection to close writes the log back.
