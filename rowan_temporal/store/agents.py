"""Agents."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ..domain.errors import AgentNotFound
from ..domain.runs import AgentRecord
from ..domain.views import Page
from .backend import Work
from .blobs import Blobs
from .database import Database, Row
from .keys import Key, Keys
from .listing import insert_labelled, read_page
from .schema import agents, messages, settings

_BY_ID = agents.c.id == sa.bindparam("agent")
_CLUSTER = sa.select(settings.c.value).where(settings.c.name == "cluster").scalar_subquery()
_LAST_SEQ = sa.select(sa.func.max(messages.c.seq)).where(messages.c.agent_id == sa.bindparam("agent")).scalar_subquery()
_GET = sa.select(agents.c.record, _LAST_SEQ.label("seq")).where(_BY_ID)
LOCK = sa.select(agents.c.record, _CLUSTER.label("cluster")).where(_BY_ID).with_for_update(of=agents)


def found(rows: Sequence[Row], agent_id: str) -> AgentRecord:
    if not rows:
        raise AgentNotFound(f"There is no Agent {agent_id!r} in this store. Use an id that create_agent() returned.")
    return AgentRecord.model_validate_json(rows[0].record)


def lock_agent(connection: sa.Connection, agent_id: str) -> AgentRecord:
    return found(connection.execute(LOCK, {"agent": agent_id}).all(), agent_id)


def insert_agent(connection: sa.Connection, agent: AgentRecord, family: str | None = None) -> None:
    record = agent.model_dump_json(exclude_defaults=True)
    row = {"id": agent.id, "parent_id": agent.parent_id, "family": family, "record": record}
    insert_labelled(connection, agents, row, {} if agent.parent_id else agent.metadata)


def editing(agent_id: str, edit: Callable[[AgentRecord], Mapping[str, Any]]) -> Work:
    """Work that replaces the fields which `edit` returns."""

    def work(connection: sa.Connection) -> None:
        agent = lock_agent(connection, agent_id)
        record = agent.model_copy(update=edit(agent)).model_dump_json(exclude_defaults=True)
        connection.execute(agents.update().where(agents.c.id == agent_id).values(record=record))

    return work


class Agents:
    def __init__(self, db: Database, keys: Keys, blobs: Blobs) -> None:
        self._db, self._keys, self._blobs = db, keys, blobs

    async def create(self, agent: AgentRecord, config: dict[str, Any] | None, key: Key) -> tuple[str, str]:
        """The Agent's id and config token. `config` is the blob of its configuration, unless a provider keeps that."""

        def work(connection: sa.Connection) -> tuple[str, str]:
            if first := self._keys.claim(connection, key, agent.id, agent.config_token):
                return first.owner, first.token
            insert_agent(connection, agent)
            if config:
                connection.execute(self._blobs.insert, config)
            return agent.id, agent.config_token

        return await self._db.transact(work)

    async def configure(self, agent_id: str, fields: dict[str, Any], config: dict[str, Any] | None, key: Key) -> str:
        def work(connection: sa.Connection) -> str:
            if first := self._keys.claim(connection, key, agent_id, fields["config_token"]):
                return str(first.token)
            editing(agent_id, lambda _: fields)(connection)
            if config:
                connection.execute(self._blobs.insert, config)
            return str(fields["config_token"])

        return await self._db.transact(work)

    async def get(self, agent_id: str) -> AgentRecord:
        return (await self.get_with_seq(agent_id))[0]

    async def get_with_seq(self, agent_id: str) -> tuple[AgentRecord, int]:
        rows = await self._db.look_up(_GET, agent=agent_id)
        return found(rows, agent_id), rows[0].seq or 0

    async def page(self, metadata: Mapping[str, Any], after: str | None, limit: int) -> Page[AgentRecord]:
        rows, following = await read_page(self._db, agents, [agents.c.parent_id.is_(None)], metadata, after, limit)
        return Page(items=[AgentRecord.model_validate_json(row.record) for row in rows], next=following)
