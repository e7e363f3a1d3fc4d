"""Placing, finding and lifting holds, and passing on what people found out. `domain.holds` explains them."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from ..domain.change import Change
from ..domain.holds import EVERY_TOOL, Finding, Hold
from ..domain.messages import Message
from .agents import editing
from .database import Database
from .schema import agents, holds, messages, runs

FAMILY = sa.func.coalesce(agents.c.family, agents.c.id)
_OWNERS_FAMILY = sa.select(FAMILY).where(agents.c.id == sa.bindparam("owner"))
_STANDING = sa.select(holds.c.record).where(
    holds.c.scope.in_([_OWNERS_FAMILY.scalar_subquery(), sa.bindparam("untold")]),
    holds.c.tool.in_([sa.bindparam("tool"), sa.literal(EVERY_TOOL)]),
)


def members(family: Any) -> sa.Select[str]:
    """The Agents of a family, without their sub-agents."""
    return sa.select(agents.c.id).where((agents.c.id == family) | (agents.c.family == family))


def family_of(connection: sa.Connection, owner: str) -> str:
    return str(connection.scalar(_OWNERS_FAMILY, {"owner": owner}))


def _untold(agent_id: str) -> str:
    return f"{agent_id}/untold"


class Holds:
    """The holds in one store. An `owner` is an Agent that is not a sub-agent."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._insert = db.store.insert(holds).on_conflict_do_nothing()

    async def on_tool(self, owner: str, tool: str) -> list[Hold]:
        """What stands in the way of this Agent's, or its sub-agents', next call of the tool."""
        rows = await self._db.look_up(_STANDING, owner=owner, untold=_untold(owner), tool=tool.lower())
        return sorted((Hold.model_validate_json(row.record) for row in rows), key=lambda hold: hold.tool_call_id)

    async def caused_by(self, call_id: str) -> list[Hold]:
        rows = await self._db.read(sa.select(holds.c.record).where(holds.c.cause == call_id))
        return [Hold.model_validate_json(row.record) for row in rows]

    def apply(self, change: Change, connection: sa.Connection) -> None:
        """Write what a change does to holds, in the transaction that commits it."""
        run = change.run
        owner = run.pins.owner if run.pins else run.agent_id
        family = family_of(connection, owner)
        for hold in change.holds:
            self._place(connection, family, _with_args(connection, hold))
        if change.lifted:
            in_scope = holds.c.scope.in_([family, _untold(owner)])
            connection.execute(holds.delete().where(in_scope, holds.c.call_id.in_(change.lifted)))
        for finding in change.findings:
            self._pass_on(connection, finding, family, None if finding.is_told else owner)

    async def resolve_orphaned(self, finding: Finding) -> None:
        """For a call whose Agent was deleted, while its forks are still held."""

        def work(connection: sa.Connection) -> None:
            scopes = sa.select(holds.c.scope).where(holds.c.cause == finding.tool_call_id).distinct()
            for family in connection.scalars(scopes).all():
                if connection.scalar(members(family).limit(1)):
                    self._pass_on(connection, finding, family, None)

        await self._db.transact(work)

    def _pass_on(self, connection: sa.Connection, finding: Finding, family: str, owner: str | None) -> None:
        """Lift the finding's holds, and leave a note for the owner and for each fork that has seen the call."""
        causes = [finding.tool_call_id, *finding.inner_calls]
        ended = holds.delete().where(holds.c.scope == family, holds.c.cause.in_(causes)).returning(holds.c.record)
        lifted = [Hold.model_validate_json(record) for record in connection.scalars(ended).all()]
        saw_doubt = sa.exists().where(
            messages.c.agent_id == agents.c.id,
            messages.c.record.contains('"doubts":{'),
            messages.c.record.contains(f'"{finding.tool_call_id}":', autoescape=True),
        )
        to_tell = {*connection.scalars(members(family).where(saw_doubt)), *filter(None, [owner])}
        add_note = {finding.tool_call_id: finding.note}
        for agent_id in sorted(to_tell):
            editing(agent_id, lambda agent: {"findings": agent.findings | add_note})(connection)
            # A note is read when a Run begins. One that is under way could repeat the effect without having heard.
            unfinished = sa.select(runs.c.id).where(runs.c.agent_id == agent_id, runs.c.finished_at.is_(None))
            if finding.result.ok and connection.scalar(unfinished.limit(1)):
                reason = f"was checked by a person, and the model has not heard that it {finding.outcome:.500}"
                for hold in lifted:
                    untold = hold.model_copy(update={"reason": reason, "cause": finding.tool_call_id})
                    self._place(connection, _untold(agent_id), untold)

    def _place(self, connection: sa.Connection, scope: str, hold: Hold) -> None:
        row = {"call_id": hold.tool_call_id, "scope": scope, "tool": hold.tool_name.lower(), "cause": hold.cause}
        connection.execute(self._insert, {**row, "record": hold.model_dump_json(exclude_defaults=True)})


def mark_told(connection: sa.Connection, agent_id: str, call_ids: Collection[str]) -> None:
    """The Agent's model now has the findings about these calls."""
    editing(agent_id, lambda agent: {"findings": {id: t for id, t in agent.findings.items() if id not in call_ids}})(
        connection
    )
    connection.execute(holds.delete().where(holds.c.scope == _untold(agent_id), holds.c.cause.in_(list(call_ids))))


def drop_holds(connection: sa.Connection, deleted: str, family: str) -> None:
    """After an Agent was deleted. The family's holds stay for as long as any fork does."""
    gone = [_untold(deleted)] if connection.scalar(members(family).limit(1)) else [_untold(deleted), family]
    connection.execute(holds.delete().where(holds.c.scope.in_(gone)))


def _with_args(connection: sa.Connection, hold: Hold) -> Hold:
    record = connection.scalar(sa.select(messages.c.record).where(messages.c.id == hold.message_id))
    calls = Message.model_validate_json(record).tool_calls if record else []
    return hold.model_copy(update={"args": next((call.args for call in calls if call.id == hold.tool_call_id), {})})
