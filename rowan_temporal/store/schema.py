"""The tables, the same on every database. A change here needs a migration."""

import sqlalchemy as sa

metadata = sa.MetaData()
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> sa.Index:
    return sa.Index(name, *columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _text(name: str, *rules: sa.ForeignKey, key: bool = False) -> sa.Column[str]:
    return sa.Column(name, sa.Text, *rules, nullable=False, primary_key=key)


def _number(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False)


settings = sa.Table("rowan_settings", metadata, _text("name", key=True), _text("value"))

agents = sa.Table(
    "rowan_agents",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    _text("id"),
    sa.Column("parent_id", sa.Text),
    _text("record"),
    # For a fork: the Agent from which its line of forks began. They share their holds.
    sa.Column("family", sa.Text),
    sa.Index("rowan_agents_id", "id", unique=True),
    _partial("rowan_agents_family", "family", where="family IS NOT NULL"),
    _partial("rowan_agents_parent", "parent_id", where="parent_id IS NOT NULL"),
    sqlite_autoincrement=True,
)

runs = sa.Table(
    "rowan_runs",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    _text("agent_id"),
    _text("state"),
    _number("version"),
    # The outbox: when a worker should next compare the Run with its workflow. Null behind the head of a queue.
    sa.Column("due", sa.Double),
    sa.Column("finished_at", sa.Double),
    _text("record"),
    _text("metadata"),
    # True while it has an unresolved call, and otherwise null.
    sa.Column("unresolved", sa.Boolean),
    _partial("rowan_runs_unresolved", "number", where="unresolved IS NOT NULL"),
    sa.Index("rowan_runs_agent", "agent_id", "number"),
    sa.Index("rowan_runs_state", "state", "number"),
    _partial("rowan_runs_queue", "agent_id", "number", where="finished_at IS NULL"),
    _partial("rowan_runs_due", "due", where="due IS NOT NULL"),
    sqlite_autoincrement=True,
)

# Events and step results. Two writers that start from the same version of a Run collide on its next ordinal.
journal = sa.Table(
    "rowan_journal",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    _text("run_id", sa.ForeignKey(runs.c.id)),
    _number("ordinal"),
    _text("kind"),
    sa.Column("key", sa.Text),
    sa.Column("at", sa.Double, nullable=False),
    # Commit order, on a database whose ids do not follow it.
    sa.Column("position", sa.BigInteger),
    _text("body"),
    sa.Index("rowan_journal_run", "run_id", "ordinal", unique=True),
    _partial("rowan_journal_key", "key", where="key IS NOT NULL", unique=True),
    sa.Index("rowan_journal_position", "position", "id").ddl_if(dialect="postgresql"),
    sqlite_autoincrement=True,
)

messages = sa.Table(
    "rowan_messages",
    metadata,
    _text("id", key=True),
    _text("agent_id"),
    _number("seq"),
    _text("branch"),
    sa.Column("call_id", sa.Text),
    sa.Column("covers", sa.BigInteger),
    _text("record"),
    sa.Index("rowan_messages_agent", "agent_id", "seq", unique=True),
    _partial("rowan_messages_summary", "agent_id", "covers", where="covers IS NOT NULL"),
)

# `scope` is a family, or one Agent whose model has yet to hear that the call took effect.
holds = sa.Table(
    "rowan_holds",
    metadata,
    _text("call_id", key=True),
    _text("scope", key=True),
    _text("tool"),
    _text("cause"),
    _text("record"),
    sa.Index("rowan_holds_scope", "scope", "tool"),
    sa.Index("rowan_holds_cause", "cause"),
)

# Immutable values: an Agent's configurations, a Run's large payloads, the contents of sources.
blobs = sa.Table("rowan_blobs", metadata, _text("owner", key=True), _text("digest", key=True), _text("data"))

keys = sa.Table(
    "rowan_keys",
    metadata,
    _text("key", key=True),
    _text("request"),
    _text("owner"),
    sa.Column("token", sa.Text),
    sa.Index("rowan_keys_owner", "owner"),
)

# One row for each top-level entry of an Agent's or a Run's metadata.
labels = sa.Table(
    "rowan_labels",
    metadata,
    _text("label", key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    _text("owner"),
    sa.Index("rowan_labels_owner", "owner"),
)

sources = sa.Table(
    "rowan_sources",
    metadata,
    _text("kind", key=True),
    _text("source_id", key=True),
    _text("digest"),
    _number("revision"),
)

state = sa.Table(
    "rowan_state",
    metadata,
    _text("owner", key=True),
    _text("extension", key=True),
    _text("key", key=True),
    _text("value"),
)

leases = sa.Table("rowan_leases", metadata, _text("worker", key=True), sa.Column("beat", sa.Double, nullable=False))

consumers = sa.Table("rowan_consumers", metadata, _text("id", key=True), _number("position"))
