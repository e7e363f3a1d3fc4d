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
journal = sa.table("rowan_journal", *map(sa.column, ("run_id", "kind", "key", "body")))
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
    records = connection.scalars(sa.select(runs.c.record).where(runs.c.record.contains('"doubts":{'))).all()
    doubtful = {run["id"]: run for run in map(json.loads, records) if run.get("doubts")}
    recorded = {run_id: dict(run["doubts"]) for run_id, run in doubtful.items()}
    _carry_resolutions(connection, doubtful)
    rows = []
    for run in doubtful.values():
        values = {"unresolved": bool(run["doubts"]) or None}
        record = {} if run["doubts"] == recorded[run["id"]] else {"record": json.dumps(run)}
        connection.execute(runs.update().where(runs.c.id == run["id"]).values(**values, **record))
        owner = run["pins"]["owner"]
        for call_id, description in run["doubts"].items():
            if doubtful.get(_child_of(call_id), {}).get("doubts"):  # The sub-agent's doubts hold the tools that ran.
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


def _child_of(call_id: str) -> str:
    return f"run_{hashlib.sha256(json.dumps([call_id]).encode()).hexdigest()[:24]}"


def _carry_resolutions(connection: sa.Connection, doubtful: dict[str, Any]) -> None:
    """A sub-agent's doubts and that of the call which started it were resolved apart. One now answers for the other."""

    def resolved_calls(run_id: str) -> list[str]:
        of_run = (journal.c.run_id == run_id, journal.c.kind == "tool_call_resolved")
        return [
            json.loads(body)["tool_call_id"] for body in connection.scalars(sa.select(journal.c.body).where(*of_run))
        ]

    def clear_from(run_id: str) -> None:
        if (run := doubtful.get(run_id)) and "finished_at" in run:
            calls, run["doubts"] = run["doubts"], {}
            for call_id in calls:
                clear_from(_child_of(call_id))

    def is_answered_below(call_id: str) -> bool:
        child_id = _child_of(call_id)
        left = doubtful.get(child_id, {}).get("doubts")
        return all(map(is_answered_below, left)) if left else bool(resolved_calls(child_id))

    for parent_id in {run["parent"] for run in doubtful.values() if "parent" in run}:
        for call_id in resolved_calls(parent_id):
            clear_from(_child_of(call_id))
    for run in doubtful.values():
        if "finished_at" in run:
            run["doubts"] = {call_id: text for call_id, text in run["doubts"].items() if not is_answered_below(call_id)}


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
