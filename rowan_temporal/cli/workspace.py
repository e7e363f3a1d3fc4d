"""The current folder: its `.rowan/`, its store, and the source that its resources are loaded under."""

import os
import shlex
from functools import cached_property
from pathlib import Path

from ..client.loading import Loader
from ..domain.config import ResourceView
from ..domain.values import digest
from ..store.backend import Store
from ..store.records import locate
from ..store.sqlite import SqliteStore

KINDS = ("agents", "tools", "skills", "phases", "extensions")


class Workspace:
    def __init__(self, store: str | None = None, source: str | None = None, trusted: bool = False) -> None:
        self.root = Path.cwd()
        self.folder = self.root / ".rowan"
        self.trusted = trusted
        self._location, self._source = store, source

    @cached_property
    def store(self) -> Store:
        return locate(self._location)

    @property
    def store_file(self) -> Path | None:
        return self.store.path if isinstance(self.store, SqliteStore) else None

    @property
    def has_store(self) -> bool:
        return self.store_file is None or self.store_file.exists()

    @property
    def owns_store(self) -> bool:
        return self.store_file == (self.folder / "rowan.db").resolve()

    @property
    def source_id(self) -> str:
        """Folders that share a store must not replace each other's resources. One that has its own may be moved."""
        return self._source or ("workspace" if self.owns_store else f"workspace-{digest(str(self.root))[:12]}")

    @property
    def task_queue(self) -> str | None:
        return os.environ.get("ROWAN_TASK_QUEUE") or None

    @property
    def view(self) -> ResourceView:
        return ResourceView(**{kind: [self.source_id] for kind in ResourceView.model_fields})

    async def load(self, loader: Loader) -> None:
        """A folder that has been deleted empties its source."""
        for kind in KINDS:
            directory = self.folder / kind
            load = getattr(loader, f"load_{kind}")
            await load(source_id=self.source_id, values=[], directory=directory if directory.exists() else None)

    def ignore_store(self) -> None:
        """Keep the store, which holds conversations, out of git."""
        path = self.folder / ".gitignore"
        if not os.path.lexists(path):
            self.folder.mkdir(exist_ok=True)
            path.write_text("rowan.db*\n")
        elif path.is_file() and not path.is_symlink() and b"rowan.db*" not in path.read_bytes().split():
            path.write_bytes(path.read_bytes() + b"\nrowan.db*\n")

    def command(self, *words: str) -> str:
        """A command line that reaches the same store. A URL is left out, since it may hold a password."""
        store = ["--store", self._location if self.store_file else "URL"] if self._location else []
        return shlex.join(["rowan", *words, *store])
