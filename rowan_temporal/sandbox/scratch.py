"""The private /tmp and home of each Run on this worker."""

import contextlib
import fcntl
import glob
import os
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator

from ..domain.values import digest

PREFIX = "rowan-sandbox-"


class Scratch:
    """One folder for a worker, made on first use, with one inside it for each Run.

    The worker holds a lock on its folder, so a folder that nobody has locked was left by a worker that was killed.
    """

    def __init__(self) -> None:
        self._folder: str | None = None
        self._held = contextlib.ExitStack()
        self._mutex = threading.Lock()
        self._runs: set[str] = set()
        self._users: Counter[str] = Counter()

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._runs

    @property
    def runs(self) -> list[str]:
        """The Runs that have a folder."""
        with self._mutex:
            return list(self._runs)

    @contextlib.contextmanager
    def using(self, run_id: str) -> Iterator[str]:
        """The Run's folder, which holds `tmp` and `home`, and is not removed meanwhile."""
        with self._mutex:
            if self._folder is None or not os.path.isdir(self._folder):
                self._folder = self._make()
            folder = os.path.join(self._folder, digest(run_id))
            for name in ("tmp", "home"):
                os.makedirs(f"{folder}/{name}", exist_ok=True)
            self._runs.add(run_id)
            self._users[run_id] += 1
        try:
            yield folder
        finally:
            with self._mutex:
                self._users -= Counter([run_id])

    def remove(self, run_id: str) -> None:
        """Remove a Run's folder, unless a call is still using it."""
        with self._mutex:
            if self._folder is None or self._users[run_id]:
                return
            self._runs.discard(run_id)
            folder = os.path.join(self._folder, digest(run_id))
        _remove_tree(folder)

    def close(self) -> None:
        with self._mutex:
            if self._folder:
                _remove_tree(self._folder)
            self._folder = None
            self._runs.clear()
            self._held.close()

    def _make(self) -> str:
        # It gets its name only once it is locked, or another worker could take it for abandoned.
        draft = os.path.realpath(tempfile.mkdtemp(prefix=f".{PREFIX}"))
        descriptor = os.open(draft, os.O_RDONLY)
        self._held.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        parent, name = os.path.split(draft)
        folder = os.path.join(parent, name.removeprefix("."))
        os.rename(draft, folder)
        return folder


def remove_abandoned(before_removing: Callable[[str], None]) -> None:
    """Remove the folders of this user's workers that were killed."""
    for folder in glob.glob(os.path.join(glob.escape(tempfile.gettempdir()), f"{PREFIX}*")):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            if os.fstat(descriptor).st_uid == os.geteuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                before_removing(folder)
                _remove_tree(folder)


def _remove_tree(top: str) -> None:
    with contextlib.suppress(RecursionError):
        shutil.rmtree(top, ignore_errors=True)
        # What remains is in folders that a command made read-only, as Go does with its cache.
        for parent, folders, _ in os.walk(top):
            for name in folders:
                if not os.path.islink(path := os.path.join(parent, name)):
                    with contextlib.suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(top, ignore_errors=True)
