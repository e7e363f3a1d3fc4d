"""The first tables."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _texts(*names: str, key: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False, primary_key=key) for name in names]


def _number(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False)


def _serial(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _index(table: str, name: str, *columns: str, where: str | None = None, unique: bool = False) -> None:
    rule = None if where is None else sa.text(where)
    op.create_index(f"{table}_{name}", table, list(columns), unique=unique, sqlite_where=rule, postgresql_where=rule)


def upgrade() -> None:
    settings = op.create_table("rowan_settings", *_texts("name", key=True), *_texts("value"))
    first = {"store_id": uuid.uuid4().hex[:12], "cluster": "", "position": "0"}
    op.bulk_insert(settings, [{"name": name, "value": value} for name, value in first.items()])

    op.create_table(
        "rowan_agents",
        _serial("number"),
        *_texts("id"),
        sa.Column("parent_id", sa.Text),
        *_texts("record"),
        sqlite_autoincrement=True,
    )
    _index("rowan_agents", "id", "id", unique=True)
    _index("rowan_agents", "parent", "parent_id", where="parent_id IS NOT NULL")

    op.create_table(
        "rowan_runs",
        _serial("number"),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        *_texts("agent_id", "state"),
        _number("version"),
        sa.Column("due", sa.Double),
        sa.Column("finished_at", sa.Double),
        *_texts("record", "metadata"),
        sqlite_autoincrement=True,
    )
    _index("rowan_runs", "agent", "agent_id", "number")
    _index("rowan_runs", "state", "state", "number")
    _index("rowan_runs", "queue", "agent_id", "number", where="finished_at IS NULL")
    _index("rowan_runs", "due", "due", where="due IS NOT NULL")

    op.create_table(
        "rowan_journal",
        _serial("id"),
        sa.Column("run_id", sa.Text, sa.ForeignKey("rowan_runs.id"), nullable=False),
        _number("ordinal"),
        *_texts("kind"),
        sa.Column("key", sa.Text),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("position", sa.BigInteger),
        *_texts("body"),
        sqlite_autoincrement=True,
    )
    _index("rowan_journal", "run", "run_id", "ordinal", unique=True)
    _index("rowan_journal", "key", "key", where="key IS NOT NULL", unique=True)
    if op.get_bind().dialect.name == "postgresql":
        _index("rowan_journal", "position", "position", "id")

    op.create_table(
        "rowan_messages",
        *_texts("id", key=True),
        *_texts("agent_id"),
        _number("seq"),
        *_texts("branch"),
        sa.Column("call_id", sa.Text),
        sa.Column("covers", sa.BigInteger),
        *_texts("record"),
    )
    _index("rowan_messages", "agent", "agent_id", "seq", unique=True)
    _index("rowan_messages", "summary", "agent_id", "covers", where="covers IS NOT NULL")

    op.create_table("rowan_blobs", *_texts("owner", "digest", key=True), *_texts("data"))
    op.create_table("rowan_keys", *_texts("key", key=True), *_texts("request", "owner"), sa.Column("token", sa.Text))
    _index("rowan_keys", "owner", "owner")
    op.create_table(
        "rowan_labels",
        *_texts("label", key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        *_texts("owner"),
    )
    _index("rowan_labels", "owner", "owner")
    op.create_table("rowan_sources", *_texts("kind", "source_id", key=True), *_texts("digest"), _number("revision"))
    op.create_table("rowan_state", *_texts("owner", "extension", "key", key=True), *_texts("value"))
    op.create_table("rowan_leases", *_texts("worker", key=True), sa.Column("beat", sa.Double, nullable=False))
    op.create_table("rowan_consumers", *_texts("id", key=True), _number("position"))
