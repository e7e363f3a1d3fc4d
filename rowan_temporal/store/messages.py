"""Messages. Each is stored once, and everything else refers to it."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from ..domain.calls import ToolResult
from ..domain.lru import Lru
from ..domain.messages import Message, ToolCallPart, ToolResultPart
from ..domain.runs import OpenCall
from ..domain.values import as_text
from .database import Database
from .schema import agents, messages

_BY_IDS = sa.select(messages.c.id, messages.c.record).where(messages.c.id.in_(sa.bindparam("ids", expanding=True)))
_OF_BRANCH = (messages.c.agent_id == sa.bindparam("agent"), messages.c.branch == sa.bindparam("branch"))
_AFTER = (
    sa.select(messages.c.record)
    .where(*_OF_BRANCH, messages.c.seq > sa.bindparam("after"), messages.c.seq <= sa.bindparam("upto"))
    .order_by(messages.c.seq)
)
_COVERED = sa.select(sa.func.max(messages.c.covers)).where(*_OF_BRANCH, messages.c.covers.is_not(None))


def result_of(message: Message) -> ToolResult:
    part = message.content[0]
    assert isinstance(part, ToolResultPart)
    return ToolResult(ok=part.ok, content=part.content, images=part.images)


def message_row(agent_id: str, message: Message) -> dict[str, Any]:
    return {
        "id": message.id,
        "agent_id": agent_id,
        "seq": message.seq,
        "branch": message.branch,
        "call_id": getattr(message.content[0], "tool_call_id", None) if message.role == "tool" else None,
        "covers": message.covers if message.kind == "summary" and not message.branch else None,
        "record": message.model_dump_json(exclude_defaults=True),
    }


class Messages:
    def __init__(self, db: Database) -> None:
        self._db = db
        # As text, so that a caller who edits its copy of a message cannot change the arguments that a tool gets.
        self._recent: Lru[str, str] = Lru(16 << 20)

    def remember(self, message_id: str, record: str) -> None:
        self._recent.put(message_id, record, len(record) + 300)

    async def get(self, message_id: str) -> Message:
        return (await self.by_ids([message_id]))[message_id]

    async def call(self, call: OpenCall) -> ToolCallPart:
        """The call with its arguments."""
        return next(part for part in (await self.get(call.message_id)).tool_calls if part.id == call.id)

    async def by_ids(self, ids: Collection[str]) -> dict[str, Message]:
        found = {message_id: record for message_id in ids if (record := self._recent.get(message_id))}
        if missing := [message_id for message_id in ids if message_id not in found]:
            found |= {row.id: row.record for row in await self._db.read(_BY_IDS, ids=missing)}
        return {message_id: Message.model_validate_json(record) for message_id, record in found.items()}

    async def of(self, agent_id: str, branch: str = "", after: int = 0, upto: int = 2**62) -> list[Message]:
        rows = await self._db.read(_AFTER, agent=agent_id, branch=branch, after=after, upto=upto)
        return [Message.model_validate_json(row.record) for row in rows]

    async def result_text(self, agent_id: str, call_id: str) -> str | None:
        rows = await self._db.read(
            sa.select(messages.c.record).where(messages.c.agent_id == agent_id, messages.c.call_id == call_id)
        )
        return as_text(result_of(Message.model_validate_json(rows[0].record)).content) if rows else None

    async def has_redacted(self, owner: str) -> bool:
        """Whether this Agent, or one of its sub-agents, was ever given a result with a credential taken out."""
        readers = sa.select(agents.c.id).where((agents.c.id == owner) | (agents.c.parent_id == owner))
        marked = (messages.c.call_id.is_not(None), messages.c.record.contains('"redacted":true'))
        query = sa.select(messages.c.id).where(messages.c.agent_id.in_(readers), *marked).limit(1)
        return bool(await self._db.read(query))

    async def covered(self, agent_id: str) -> int:
        """Up to which `seq` the main conversation has been summarised."""
        return (await self._db.read(_COVERED, agent=agent_id, branch=""))[0][0] or 0
