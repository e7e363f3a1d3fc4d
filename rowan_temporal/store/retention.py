"""Forking, deleting and pruning."""

import functools
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ..domain.errors import InvalidArgument, RunStateConflict
from ..domain.messages import Message
from ..domain.runs import AgentRecord, RunRecord
from ..domain.values import new_id
from .agents import insert_agent, lock_agent
from .database import Database
from .holds import drop_holds, family_of
from .keys import Key, Keys
from .messages import message_row
from .schema import agents, blobs, consumers, holds, journal, keys, labels, messages, runs, state

BATCH = 200


class Retention:
    def __init__(self, db: Database, keys: Keys) -> None:
        self._db, self._keys = db, keys

    async def fork(self, source_id: str, fork: AgentRecord, conversation: Sequence[Message], key: Key) -> str:
        """The fork gets copies, so it outlives its source."""
        rows = [message_row(fork.id, message.model_copy(update={"id": new_id("msg")})) for message in conversation]
        config = sa.select(sa.literal(fork.id), blobs.c.digest, blobs.c.data).where(
            blobs.c.owner == source_id, blobs.c.digest == fork.config_token
        )

        def work(connection: sa.Connection) -> str:
            lock_agent(connection, source_id)
            if first := self._keys.claim(connection, key, fork.id):
                return str(first.owner)
            insert_agent(connection, fork, family_of(connection, source_id))
            connection.execute(blobs.insert().from_select(list(blobs.c), config))
            if rows:
                connection.execute(messages.insert(), rows)
            return fork.id

        return await self._db.transact(work)

    async def delete_agent(self, agent_id: str) -> list[str]:
        """Its sub-agents go with it. The ids of all that were deleted."""
        doomed = sa.select(agents.c.id).where((agents.c.id == agent_id) | (agents.c.parent_id == agent_id))
        owned = sa.select(runs.c.id).where(runs.c.agent_id.in_(doomed))

        def work(connection: sa.Connection) -> list[str]:
            if (lock_agent(connection, agent_id)).parent_id:
                raise InvalidArgument(f"{agent_id} is a sub-agent. It is deleted along with its parent.")
            if busy := connection.scalar(owned.where(runs.c.finished_at.is_(None)).limit(1)):
                raise RunStateConflict(f"Run {busy} is unfinished. Wait for it or cancel it, then delete its Agent.")
            deleted, family = list(connection.scalars(doomed)), family_of(connection, agent_id)
            # Nothing would be left to lift the hold that waits for one of these sub-agents to stop.
            connection.execute(holds.delete().where(holds.c.call_id.in_(owned.correlate(None))))
            _erase_runs(connection, owned.correlate(None))
            _erase_agents(connection, doomed.correlate(None))
            drop_holds(connection, agent_id, family)
            return deleted

        deleted = await self._db.transact(work)
        await self._db.retrying(self._db.scrub)
        return deleted

    async def prune(self, before: float) -> int:
        """Remove finished Runs with their events, and say how many. Conversations stay."""
        order, unread = self._db.store.commit_order, sa.select(sa.func.min(consumers.c.position)).scalar_subquery()
        awaited = sa.exists().where(journal.c.run_id == runs.c.id, sa.func.coalesce(order, 2**62) > unread)
        old = sa.select(*runs.c["number", "record"]).where(runs.c.finished_at < before, runs.c.due.is_(None), ~awaited)
        count = last = 0
        while rows := await self._db.read(old.where(runs.c.number > last).order_by(runs.c.number).limit(BATCH)):
            last = rows[-1].number
            spent = [run for row in rows if not (run := RunRecord.model_validate_json(row.record)).doubts]
            await self._db.transact(functools.partial(_prune, spent))
            count += len(spent)
        return count


def _prune(spent: Sequence[RunRecord], connection: sa.Connection) -> None:
    _erase_runs(connection, [run.id for run in spent])
    _erase_agents(connection, [run.agent_id for run in spent if run.parent])
    for run in spent:
        # Its last message stays, whatever its branch, since the Agent's next one is numbered after it.
        own = messages.c.seq.between(run.first_seq + 1, run.seq - 1) & (messages.c.agent_id == run.agent_id)
        connection.execute(messages.delete().where(own, messages.c.branch != ""))


def _erase_runs(connection: sa.Connection, ids: Any) -> None:
    _erase(connection, ids, journal.c.run_id, runs.c.id)


def _erase_agents(connection: sa.Connection, ids: Any) -> None:
    _erase(connection, ids, messages.c.agent_id, agents.c.id)


def _erase(connection: sa.Connection, ids: Any, *columns: sa.Column[str]) -> None:
    for column in (blobs.c.owner, keys.c.owner, labels.c.owner, state.c.owner, *columns):
        connection.execute(column.table.delete().where(column.in_(ids)))
