"""Reading durable events from the journal, for a Run's observers and for consumers of the whole store."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from ..domain.events import Durable, cursor_of
from ..domain.messages import Message
from .database import Database, Row
from .messages import Messages, result_of
from .schema import consumers, journal, runs, settings

PAGE = 128
"""The events of a larger page live long enough to set off Python's full garbage collections, which cost more."""
PLACED_AT_ONCE = 10_000

_EVENTS = sa.select(*journal.c["run_id", "ordinal", "kind", "at", "body"], *runs.c["agent_id", "metadata"]).join_from(
    journal, runs
)
_OF_RUN = (
    _EVENTS.where(journal.c.run_id == sa.bindparam("run"), journal.c.ordinal > sa.bindparam("after"))
    .order_by(journal.c.ordinal)
    .limit(PAGE)
)
_UNPLACED = sa.select(journal.c.id).where(journal.c.position.is_(None)).order_by(journal.c.position, journal.c.id)


class Events:
    def __init__(self, db: Database, messages: Messages) -> None:
        self._db, self._messages = db, messages
        order = self._order = db.store.commit_order
        self._following = (
            _EVENTS.add_columns(order.label("place")).where(order > sa.bindparam("after")).order_by(order).limit(PAGE)
        )

    async def of_run(self, run_id: str, after: int) -> list[tuple[int, Durable | None]]:
        """A page of entries by ordinal. Those that are not events are `None`."""
        rows = await self._db.read(_OF_RUN, run=run_id, after=after)
        return list(zip((row.ordinal for row in rows), await self._build(rows), strict=True))

    async def following(self, position: int) -> list[tuple[int, Durable | None]]:
        """A page of the whole store's entries, in commit order. Empty only if there are no more."""
        rows = await self._db.read(self._following, after=position)
        if not rows and self._order is journal.c.position:
            if await self._db.read(_UNPLACED.limit(1)):
                await self._db.transact(_place)
            rows = await self._db.read(self._following, after=position)
        return list(zip((row.place for row in rows), await self._build(rows), strict=True))

    async def by_key(self, key: str) -> Durable | None:
        return next(iter(await self._build(await self._db.read(_EVENTS.where(journal.c.key == key)))), None)

    async def checkpoint(self, consumer_id: str) -> int:
        await self._db.execute(
            self._db.store.insert(consumers).values(id=consumer_id, position=0).on_conflict_do_nothing()
        )
        return int((await self._db.read(sa.select(consumers.c.position).where(consumers.c.id == consumer_id)))[0][0])

    async def advance(self, consumer_id: str, position: int) -> None:
        behind = (consumers.c.id == consumer_id) & (consumers.c.position < position)
        await self._db.execute(consumers.update().where(behind).values(position=position))

    async def forget(self, consumer_id: str) -> None:
        await self._db.execute(consumers.delete().where(consumers.c.id == consumer_id))

    async def _build(self, rows: Sequence[Row]) -> list[Durable | None]:
        bodies = [None if row.kind == "step" else json.loads(row.body) for row in rows]
        wanted = {body[name] for body in bodies if body for name in ("message", "call", "reply") if name in body}
        said = await self._messages.by_ids(wanted)
        return [_event(row, body, said) if body else None for row, body in zip(rows, bodies, strict=True)]


def _event(row: Row, body: dict[str, Any], said: dict[str, Message]) -> Durable | None:
    run_id, ordinal, kind, at, _, agent_id, metadata, *_ = row
    try:
        if kind == "message_committed":
            body["message"] = said[body["message"]]
        elif kind == "tool_state_changed":
            args = next(call.args for call in said[body["call"]].tool_calls if call.id == body["id"])
            result = result_of(said[body["reply"]]) if "reply" in body else body.get("result")
            body = {"tool_call": {**body, "args": args, "result": result}}
    except KeyError:  # Its Agent was deleted between the two reads.
        return None
    cursor = cursor_of(run_id, ordinal)
    head = {"id": cursor, "cursor": cursor, "run_id": run_id, "agent_id": agent_id, "kind": kind, "at": at}
    return _durable().validate_python({**body, **head, "metadata": json.loads(metadata)[0]})


def _place(connection: sa.Connection) -> None:
    """Number the entries that have committed, after all that were numbered before. A late commit gets a late place."""
    counter = settings.c.name == "position"
    last = int(connection.scalar(sa.select(settings.c.value).where(counter).with_for_update()) or 0)
    ids = _UNPLACED.limit(PLACED_AT_ONCE).subquery()
    ranked = sa.select(ids.c.id, sa.func.row_number().over(order_by=ids.c.id).label("rank")).subquery()
    place = ranked.c.rank + sa.literal(last, sa.BigInteger)
    placed = connection.execute(journal.update().where(journal.c.id == ranked.c.id).values(position=place))
    connection.execute(settings.update().where(counter).values(value=str(last + placed.rowcount)))


@functools.cache
def _durable() -> TypeAdapter[Durable]:
    return TypeAdapter(Durable)
