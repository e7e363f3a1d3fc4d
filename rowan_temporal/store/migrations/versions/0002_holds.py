"""Holds, families of forks, and finding Runs with unresolved calls. It fills them in from what is stored."""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

agents = sa.table("rowan_agents", *map(sa.column, ("number", "id", "parent_id", "family")))
runs = sa.table(
    "rowan_runs", *map(sa.column, ("id", "agent_id", "record", "metadata")), sa.column("unresolved", sa.Boolean)
)
messages = sa.table("rowan_messages", *map(sa.column, ("id", "agent_id", "seq", "record")))
journal = sa.table("rowan_journal", *map(sa.column, ("key", "body")))
blobs = sa.table("rowan_blobs", *map(sa.column, ("owner", "digest", "data")))


def _partial_index(table: str, name: str, column: str) -> None:
    rule = sa.text(f"{name} IS NOT NULL")
    op.create_index(f"{table}_{name}", table, [column], sqlite_where=rule, postgresql_where=rule)


def upgrade() -> None:
    op.add_column("rowan_agents", sa.Column("family", sa.Text))
    _partial_index("rowan_agents", "family", "family")
    op.add_column("rowan_runs", sa.Column("unresolved", sa.Boolean))
    _partial_index("rowan_runs", "unresolved", "number")
    holds = op.create_table(
        "rowan_holds",
        *(sa.Column(name, sa.Text, nullable=False, primary_key=True) for name in ("call_id", "scope")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("tool", "cause", "record")),
    )
    op.create_index("rowan_holds_scope", "rowan_holds", ["scope", "tool"])
    op.create_index("rowan_holds_cause", "rowan_holds", ["cause"])

    connection = op.get_bind()
    families = _find_families(connection)
    if rows := _hold_doubts(connection, families):
        op.bulk_insert(holds, rows)
    _ask_before_every_effect(connection)


def _find_families(connection: sa.Connection) -> dict[str, str]:
    """A fork's messages are copies, so its first one names the same Run as its source's does."""
    first_message = (messages.c.agent_id == agents.c.id) & (messages.c.seq == 1)
    query = sa.select(agents.c.number, agents.c.id, messages.c.record).join_from(agents, messages, first_message)
    founders: dict[str, str] = {}
    families: dict[str, str] = {}
    last = 0
    while page := connection.execute(query.where(agents.c.number > last).order_by(agents.c.number).limit(200)).all():
        last = page[-1].number
        for agent in page:
            founder = founders.setdefault(json.loads(agent.record)["run_id"], agent.id)
            if founder != agent.id:
                families[agent.id] = founder
                connection.execute(agents.update().where(agents.c.id == agent.id).values(family=founder))
    return families


def _hold_doubts(connection: sa.Connection, families: dict[str, str]) -> list[dict[str, Any]]:
    rows = []
    for (text,) in connection.execute(sa.select(runs.c.record).where(runs.c.record.contains('"doubts":{'))).all():
        run = json.loads(text)
        if not run.get("doubts"):
            continue
        connection.execute(runs.update().where(runs.c.id == run["id"]).values(unresolved=True))
        owner = run["pins"]["owner"]
        for call_id, description in run["doubts"].items():
            if _has_doubtful_sub_agent(connection, call_id):  # Those doubts hold the tools that ran.
                continue
            tool, _, why = description.partition(": ")
            hold = {
                "tool_call_id": call_id,
                "tool_name": tool,
                "run_id": run["id"],
                "reason": f"may already have taken effect: {why}",
                "cause": call_id,
                "args": _arguments(connection, call_id),
            }
            columns = {"call_id": call_id, "scope": families.get(owner, owner), "tool": tool.lower(), "cause": call_id}
            rows.append({**columns, "record": json.dumps(hold)})
    return rows


def _has_doubtful_sub_agent(connection: sa.Connection, call_id: str) -> bool:
    child = f"run_{hashlib.sha256(json.dumps([call_id]).encode()).hexdigest()[:24]}"
    record = connection.scalar(sa.select(runs.c.record).where(runs.c.id == child))
    return bool(record and json.loads(record).get("doubts"))


def _arguments(connection: sa.Connection, call_id: str) -> Any:
    ending = json.loads(connection.execute(sa.select(journal.c.body).where(journal.c.key == call_id)).scalar_one())
    message = connection.execute(sa.select(messages.c.record).where(messages.c.id == ending["call"])).scalar_one()
    return next(part.get("args", {}) for part in json.loads(message)["content"] if part.get("id") == call_id)


def _ask_before_every_effect(connection: sa.Connection) -> None:
    """The command used to ask before three tools only. Its Runs that are in flight now ask as new ones do."""
    listed = '"approve": ["bash", "write", "edit"]'
    of_the_command = sa.select(runs.c.agent_id).where(runs.c.metadata.contains('"choices":{"model":'))
    connection.execute(
        blobs.update()
        .where(blobs.c.owner.in_(of_the_command), blobs.c.data.contains(listed))
        .values(data=sa.func.replace(blobs.c.data, listed, '"approve": ["*"]'))
    )
