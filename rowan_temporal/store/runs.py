"""Runs: admitting them to their Agent's queue, and committing changes to them."""

import asyncio
import functools
import json
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from ..domain.change import Change
from ..domain.errors import InvalidArgument, RunNotFound, TemporalUnavailable
from ..domain.lru import Lru
from ..domain.runs import REDELIVER_AFTER, AgentRecord, OpenCall, RunRecord
from ..domain.values import now
from ..domain.views import Page, RunSnapshot
from .agents import LOCK, found, insert_agent, lock_agent
from .backend import Work
from .database import Database, Row
from .holds import Holds
from .keys import Key, Keys
from .listing import insert_labelled, read_page
from .messages import Messages, message_row
from .schema import journal, messages, runs

T = TypeVar("T")
MAX_CONFLICTS = 200

_GET = sa.select(runs.c.version, runs.c.record, runs.c.metadata).where(runs.c.id == sa.bindparam("run"))
_GET_WITH = _GET.add_columns(
    sa.select(journal.c.body).where(journal.c.key == sa.bindparam("key")).scalar_subquery().label("body")
)
_KNOWN = sa.select(journal.c.key, journal.c.body).where(journal.c.key.in_(sa.bindparam("keys", expanding=True)))
_APPEND = journal.insert().inline()
_SAY = messages.insert()
_BY_ID = runs.update().where(runs.c.id == sa.bindparam("run"))
# A Run behind the head of its queue stays out of the outbox.
_UPDATE = _BY_ID.values(due=sa.case((runs.c.due.is_not(None), sa.bindparam("next", type_=sa.Double))))
_MOVE = _UPDATE.values(state=sa.bindparam("state"))
_CLOSE = _BY_ID.values(due=sa.bindparam("next"))
_HEAD = (
    sa.select(runs.c.id)
    .where(runs.c.agent_id == sa.bindparam("agent"), runs.c.finished_at.is_(None))
    .order_by(runs.c.number)
    .limit(sa.literal_column("1"))
)
_PROMOTE = runs.update().where(runs.c.id == _HEAD.scalar_subquery(), runs.c.due.is_(None)).returning(runs.c.id)


class Stored(NamedTuple):
    """A Run as text, from which each change gets a copy of its own."""

    version: int
    record: str
    metadata: str

    def parse(self) -> RunRecord:
        run = RunRecord.model_validate_json(self.record)
        run.metadata, run.agent_metadata = from_json(self.metadata)
        return run


class _Columns(NamedTuple):
    """What the indexed columns say of a Run. They are written only when they change."""

    state: str
    unresolved: bool

    @classmethod
    def of(cls, run: RunRecord) -> "_Columns":
        return cls(run.state, bool(run.unresolved))


class Admission(NamedTuple):
    run_id: str
    agent: AgentRecord
    is_head: bool


class Runs:
    def __init__(self, db: Database, keys: Keys, messages: Messages, holds: Holds) -> None:
        self._db, self._keys, self._messages, self._holds = db, keys, messages, holds
        self._cache: Lru[str, Stored] = Lru(16 << 20)
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self.on_commit: list[Callable[[Change], None]] = []
        self.on_promoted: Callable[[str], None] = lambda run_id: None
        db.live.on_remote_change = self._changed_elsewhere

    async def admit(self, run: RunRecord, key: Key, cluster: str | None, fresh: AgentRecord | None = None) -> Admission:
        """Queue a Run, or find the one that its key made. With `fresh`, its Agent is created too."""
        change = Change(run, now())
        change.admit()

        def work(connection: sa.Connection) -> tuple[Admission, Stored | None]:
            rows = [] if fresh else connection.execute(LOCK, {"agent": run.agent_id}).all()
            agent = fresh or found(rows, run.agent_id)
            if agent.parent_id and not fresh:
                raise InvalidArgument(f"{agent.id} is a sub-agent, and takes work only from its parent's Run.")
            if cluster and rows[0].cluster != cluster:
                raise TemporalUnavailable("This store has moved to another Temporal cluster. Connect to that one.")
            if first := self._keys.claim(connection, key, run.id):
                return Admission(first.owner, agent, False), None
            if fresh:
                insert_agent(connection, fresh)
            is_head = not connection.scalar(_HEAD, {"agent": agent.id})
            stored = Stored(run.version, _record(run), to_json([run.metadata, agent.metadata]).decode())
            due = change.now + REDELIVER_AFTER if is_head else None
            row = {"id": run.id, "agent_id": agent.id, "state": run.state, "due": due, **stored._asdict()}
            insert_labelled(connection, runs, row, {} if run.parent else run.metadata)
            connection.execute(_APPEND, _entries(change))
            return Admission(run.id, agent, is_head), stored

        admission, stored = await self._db.transact(work)
        if stored:
            self._remember(run.id, stored)
            self._db.live.changed(run.id, run.version, urgent=False)
        return admission

    async def get(self, run_id: str) -> RunRecord:
        return (await self._load(run_id, ()))[0].parse()

    async def get_with(self, run_id: str, key: str) -> tuple[RunRecord, dict[str, Any] | None]:
        """The Run, and the journal entry under `key`."""
        stored, known = await self._load(run_id, [key])
        return stored.parse(), known.get(key)

    async def recall(self, run_id: str) -> RunRecord:
        """The Run as this process last saw it, which may be out of date."""
        stored = self._cache.get(run_id)
        return stored.parse() if stored else await self.get(run_id)

    async def change(
        self,
        run_id: str,
        edit: Callable[[Change], T],
        *,
        step: str | None = None,
        keys: Collection[str] = (),
        also: Work | None = None,
    ) -> T:
        """Commit what `edit` does to the current Run. It is pure, and is called again if the Run moved meanwhile.

        `keys` are the journal entries that it reads. `step` is a key that it writes: the first try skips the
        look-up, since the database refuses a second entry under one key.
        """
        async with self._locks.setdefault(run_id, asyncio.Lock()):
            cached = None if keys else self._cache.get(run_id)
            for _ in range(MAX_CONFLICTS):
                stored, known = (cached, {}) if cached else await self._load(run_id, [*keys, *filter(None, [step])])
                # Only a write proves that a cached copy was current, so any other outcome is decided again.
                current, cached = cached is None, None
                run = stored.parse()
                columns, change = _Columns.of(run), Change(run, now(), known)
                try:
                    result = edit(change)
                except Exception:
                    if current:
                        raise
                    continue
                if await self._commit(change, stored, columns, also) if change.entries else current:
                    return result
        raise RuntimeError(f"Run {run_id} could not be changed in {MAX_CONFLICTS} tries")

    async def change_call(self, run_id: str, seen: OpenCall, edit: Callable[[Change, OpenCall], object]) -> None:
        """Edit a tool call, provided that it is still as the caller saw it."""

        def if_unchanged(change: Change) -> None:
            if (call := change.run.calls.get(seen.id)) and call == seen:
                edit(change, call)

        await self.change(run_id, if_unchanged)

    async def _commit(self, change: Change, before: Stored, columns: _Columns, also: Work | None) -> bool:
        run = change.run
        moved, doubts_changed = run.state != columns.state, bool(run.unresolved) != columns.unresolved
        holds_changed = bool(change.holds or change.lifted or change.findings)
        stored = Stored(run.version, _record(run), before.metadata)
        row = {"run": run.id, "version": run.version, "record": stored.record, "next": run.due(change.now)}
        if run.finished:
            update, row = _CLOSE, {**row, "state": run.state, "finished_at": run.finished_at}
        else:
            update, row = (_MOVE, {**row, "state": run.state}) if moved else (_UPDATE, row)

        def prepare(connection: sa.Connection) -> None:
            (also or functools.partial(lock_agent, agent_id=run.agent_id))(connection)

        def conclude(connection: sa.Connection) -> Any:
            """The id of the Run that is now the head of the queue, if that has changed."""
            if doubts_changed:
                connection.execute(_BY_ID, {"run": run.id, "unresolved": bool(run.unresolved) or None})
            if holds_changed:
                self._holds.apply(change, connection)
            if change.finishes:
                return connection.scalar(_PROMOTE, {"agent": run.agent_id, "due": change.now + REDELIVER_AFTER})
            return None

        said = [message_row(run.agent_id, message) for message in change.messages]
        try:
            head = await self._db.write(
                {_APPEND: _entries(change), _SAY: said, update: [row]},
                before=prepare if also or change.finishes else None,
                after=conclude if change.finishes or doubts_changed or holds_changed else None,
            )
        except sa.exc.IntegrityError:
            return False
        self._remember(run.id, stored)
        for written in said:
            self._messages.remember(written["id"], written["record"])
        for listener in self.on_commit:
            listener(change)
        self._db.live.changed(run.id, run.version, urgent=change.urgent)
        if head:
            self.on_promoted(head)
        return True

    async def _load(self, run_id: str, keys: Sequence[str]) -> tuple[Stored, dict[str, dict[str, Any]]]:
        if len(keys) == 1:
            rows = await self._db.look_up(_GET_WITH, run=run_id, key=keys[0])
            known = {keys[0]: json.loads(rows[0].body)} if rows and rows[0].body else {}
        else:
            rows = await self._db.look_up(_GET, run=run_id)
            known = await self.entries(keys)
        if not rows:
            self._cache.drop(run_id)
            raise RunNotFound(f"There is no Run {run_id!r} in this store. Check the id with list_runs().")
        stored = _stored(rows[0])
        self._remember(run_id, stored)
        return stored, known

    async def entries(self, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        return {row.key: json.loads(row.body) for row in await self._db.read(_KNOWN, keys=keys)} if keys else {}

    async def oldest_unfinished(self) -> float:
        """When the oldest unfinished Run was created, or now."""
        oldest = sa.select(runs.c.record).where(runs.c.finished_at.is_(None)).order_by(runs.c.number + 0).limit(1)
        rows = await self._db.read(oldest)
        return RunRecord.model_validate_json(rows[0].record).created_at if rows else now()

    async def unsettled(self) -> dict[str, str]:
        """By id, the state of each Run that is unfinished, or whose workflow may still be open."""
        query = sa.select(runs.c.id, runs.c.state).where(runs.c.finished_at.is_(None) | runs.c.due.is_not(None))
        return {row.id: row.state for row in await self._db.read(query)}

    async def page(
        self,
        *,
        agent_id: str | None,
        states: Sequence[str] | None,
        unresolved: bool | None,
        prefix: str | None,
        metadata: Mapping[str, Any],
        after: str | None,
        limit: int,
        newest_first: bool,
    ) -> Page[RunSnapshot]:
        filters: list[sa.ColumnElement[bool]] = []
        if agent_id is not None:
            filters.append(runs.c.agent_id == agent_id)
        if states is not None:
            filters.append(runs.c.state.in_(states))
        if unresolved is not None:
            filters.append(runs.c.unresolved.is_not(None) if unresolved else runs.c.unresolved.is_(None))
        if prefix is not None:
            filters += [runs.c.id.between(prefix, prefix + "g"), runs.c.id.startswith(prefix, autoescape=True)]
        rows, following = await read_page(self._db, runs, filters, metadata, after, limit, newest_first)
        return Page(items=[RunSnapshot.of(_stored(row).parse()) for row in rows], next=following)

    def _remember(self, run_id: str, stored: Stored) -> None:
        cached = self._cache.get(run_id)
        if cached is None or cached.version < stored.version:
            self._cache.put(run_id, stored, len(stored.record) + len(stored.metadata) + 1000)

    def _changed_elsewhere(self, run_id: str, version: int) -> None:
        if (cached := self._cache.get(run_id)) and cached.version < version:
            self._cache.drop(run_id)


def _stored(row: Row) -> Stored:
    return Stored(row.version, row.record, row.metadata)


def _record(run: RunRecord) -> str:
    return run.model_dump_json(exclude_defaults=True)


def _entries(change: Change) -> list[dict[str, Any]]:
    return [
        {"run_id": change.run.id, "at": change.now, **entry._asdict(), "body": to_json(entry.body).decode()}
        for entry in change.entries
    ]
