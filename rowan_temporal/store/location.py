"""Noticing that a SQLite store was moved or copied, as it is along with its project's folder."""

import contextlib
import json
import os
import sqlite3
import uuid
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from ..domain.boundaries import failed
from ..domain.change import Change
from ..domain.config import AgentConfig, Sandbox
from ..domain.errors import TemporalUnavailable
from .records import DEFAULT_PATH, Records
from .schema import agents, blobs
from .sqlite import SqliteStore

_PROJECT_FOLDER = Path(DEFAULT_PATH).parent.name


class OutsideTheCopy(Exception):
    """An Agent's folder belongs to the project that this store was copied from, and its own cannot be told."""


@dataclass(frozen=True)
class Location:
    """Where the store is. A store that is not a file has no location."""

    path: str | None = None
    first_path: str | None = None
    """Where it was when it first kept track, and so for every configuration that does not say."""
    queue_id: str | None = None
    """For a copy on a cluster: it names the default task queue, in place of the id that it shares with the original."""

    def relocated(self, config: AgentConfig, store_path: str | None) -> AgentConfig:
        """A configuration that was given while the store was at `store_path`, with its folders as they are now."""
        then = store_path or self.first_path
        if config.cwd is None or self.path is None or then is None or then == self.path:
            return config
        old, new = Path(then), Path(self.path)
        sandbox = config.sandbox
        if isinstance(sandbox, Sandbox):
            paths = {name: [_follow(path, old, new) for path in getattr(sandbox, name)] for name in ("read", "write")}
            sandbox = sandbox.model_copy(update=paths)
        return config.model_copy(update={"cwd": _follow(config.cwd, old, new), "sandbox": sandbox})


def _follow(given: str, old_store: Path, new_store: Path) -> str:
    if not os.path.isabs(given):
        return given
    folder, old, new = Path(given).resolve(), old_store.parent, new_store.parent
    if old.name == new.name == _PROJECT_FOLDER:
        return str(new.parent / folder.relative_to(old.parent)) if folder.is_relative_to(old.parent) else given

    # With any other layout, the store may have left its project or gone with it. Only a folder that is gone says which.
    while not folder.is_relative_to(old) and old.name == new.name:
        old, new = old.parent, new.parent
    if not folder.is_relative_to(old):
        return given
    counterpart = new / folder.relative_to(old)
    if not folder.exists():
        return str(counterpart) if counterpart.exists() else given
    if old_store.exists() and not old_store.samefile(new_store):
        raise OutsideTheCopy(
            f"This store is a copy of {old_store}, and the Agent's folder {given} is the original's. "
            "Give it a `cwd` with update_agent_config(), and start another Run."
        )
    return given


async def settle_in(records: Records, *, own_server: bool, adopt: bool) -> Location:
    """Record where the store is. If it is a copy, first keep its Runs from doing again what the original's do."""
    store, settings = records.db.store, records.settings
    if not isinstance(store, SqliteStore):
        return Location()
    here = str(store.path)
    recorded = await settings.get("path")
    last = recorded or await _original_beside_a_cwd(records, store.path) or here
    first = await settings.get("first_path") or await settings.set_once("first_path", last)
    if _is_original(Path(last), store.path, records.db.id):
        await (_mark_as_copied(records, last) if own_server else _leave_cluster(records, last, adopt=adopt))
    if recorded != here:
        await settings.set("path", here)
    return Location(here, first, await settings.get("queue_id"))


def _is_original(other: Path, this: Path, store_id: str) -> bool:
    try:
        if other.samefile(this):
            return False
        with contextlib.closing(sqlite3.connect(f"{other.as_uri()}?mode=ro", uri=True)) as connection:
            query = "SELECT value FROM rowan_settings WHERE name = 'store_id'"
            return bool(connection.execute(query).fetchone() == (store_id,))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except (OSError, sqlite3.Error):  # It is there, but another user's or busy.
        return True


async def _original_beside_a_cwd(records: Records, here: Path) -> str | None:
    """A store that never recorded its path may be a copy already. Its Agents' folders then lead to the original."""
    newest = sa.select(agents.c.id).order_by(agents.c.number.desc()).limit(100)
    configs = await records.db.read(sa.select(blobs.c.data).where(blobs.c.owner.in_(newest)))
    folders = {cwd for row in configs if (cwd := json.loads(row.data).get("cwd"))}
    stores = (Path(folder, DEFAULT_PATH).resolve() for folder in sorted(folders))
    return next(
        (str(path) for path in stores if os.path.isfile(path) and _is_original(path, here, records.db.id)), None
    )


async def _mark_as_copied(records: Records, original: str) -> None:
    """The embedded server was copied too, so each unfinished Run now exists twice."""

    def mark(change: Change) -> None:
        if not change.run.finished:
            change.run.copied_from = original
            change.touch()

    for run_id in await records.runs.unsettled():
        await records.runs.change(run_id, mark)


async def _leave_cluster(records: Records, original: str, *, adopt: bool) -> None:
    """The workflows and the task queue on the cluster are the original's, and the copy must touch neither."""
    if not adopt and await records.outbox.has_unfinished():
        raise TemporalUnavailable(
            f"This store is a copy of {original}, whose unfinished Runs are on the same Temporal cluster. Use that "
            "one, or delete it for this one to take its place. To use both, open this one once with adopt=True: its "
            "copies of those Runs then fail with runtime_interrupted."
        )

    def end(change: Change) -> None:
        change.finish(failed("runtime_interrupted", f"This store is a copy. The Run belongs to {original}."))
        change.run.closed = True
        change.touch()

    for run_id in await records.runs.unsettled():
        await records.runs.change(run_id, end)
    await records.settings.set("queue_id", uuid.uuid4().hex[:12])
