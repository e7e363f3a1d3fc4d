import contextlib
import sqlite3

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from rowan_temporal import (
    AgentRuntime,
    InMemoryStore,
    InvalidArgument,
    PostgresStore,
    SqliteStore,
    StoreUnavailable,
    TemporalUnavailable,
    UnsupportedStoreVersion,
    tool,
)
from rowan_temporal.hosting.embedded import free_port
from rowan_temporal.store import migrate, schema
from rowan_temporal.testing import Call
from tests.support import ask, make_agent, stored_bytes


async def test_the_migrations_build_the_schema_that_the_code_uses(runtime, store):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": migrate.VERSION_TABLE})
        return compare_metadata(context, schema.metadata)

    engine = store.engine(reading=True)
    async with engine.connect() as connection:
        found = await connection.run_sync(differences)
    await engine.dispose()
    assert [item[1].name for item in found] == ([] if isinstance(store, PostgresStore) else ["rowan_journal_position"])


async def test_a_database_from_a_newer_release_is_refused_untouched(open_runtime, store):
    await (await open_runtime()).close()
    engine = store.engine(reading=False)
    async with engine.begin() as connection:
        await connection.execute(sa.text(f"UPDATE {migrate.VERSION_TABLE} SET version_num = '9999'"))
    await engine.dispose()
    before = await stored_bytes(store)
    with pytest.raises(UnsupportedStoreVersion, match="Upgrade"):
        await open_runtime()
    assert await stored_bytes(store) == before


async def test_what_cannot_be_reached_is_named(tmp_path, postgres):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    nowhere = f"127.0.0.1:{free_port()}"
    attempts = [
        (StoreUnavailable, "ROWAN_STORE", {"store": SqliteStore(tmp_path / "notes.txt")}),
        (StoreUnavailable, "ROWAN_STORE", {"store": SqliteStore(tmp_path / "notes.txt/x.db")}),
        (StoreUnavailable, nowhere, {"store": f"postgresql://me:canary-password@{nowhere}/db"}),
        (InvalidArgument, "Percent-encode", {"store": f"postgresql://me:canary/password@{nowhere}/db"}),
        (InvalidArgument, "Percent-encode", {"store": f"postgresql://me:canary?password@{nowhere}/db"}),
        (InvalidArgument, "Percent-encode", {"store": f"postgresql://me:canary#password@{nowhere}/db"}),
        (InvalidArgument, "postgresql://", {"store": "mysql://x"}),
        (InvalidArgument, "TEMPORAL_ADDRESS", {"store": postgres.new_database()}),
        (TemporalUnavailable, "TEMPORAL_ADDRESS", {"store": InMemoryStore(), "temporal": nowhere}),
        (InvalidArgument, "placement", {"placement": "fast"}),
    ]
    for error, words, options in attempts:
        with pytest.raises(error, match=words) as caught:
            await AgentRuntime.init(**options)
        assert "canary" not in str(caught.value)
    assert (tmp_path / "notes.txt").read_text() == "not a database " * 100


async def test_the_default_store_is_under_dot_rowan_and_tools_keep_off_it(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    model.add(
        [Call("write", path=".rowan/rowan.db", content=""), Call("read", path=".rowan/rowan.db.d/ports.json")], "ok"
    )
    async with await AgentRuntime.init() as runtime:
        agent = await runtime.create_agent({"model": model.config(), "cwd": "."})
        assert (await ask(runtime, agent))[1].type == "completed"
    assert all("store" in result for result in model.requests[1].results)
    with contextlib.closing(sqlite3.connect(tmp_path / ".rowan/rowan.db")) as database:
        assert database.execute("SELECT state FROM rowan_runs").fetchall() == [("completed",)]


async def test_a_caller_that_polls_without_a_pause_does_not_starve_the_worker(runtime, model):
    model.add("done")
    run = await runtime.start(await make_agent(runtime, model), "go")
    for _ in range(200_000):
        if (await run.snapshot()).state == "completed":
            break
    assert (await run.snapshot()).state == "completed"


async def test_a_step_costs_a_fixed_number_of_statements_and_transactions(runtime, model):
    counts = {"statements": 0, "transactions": 0}

    def on_statement(connection, cursor, statement, *_):
        # The outbox and the lease keep their own time.
        counts["statements"] += "rowan_leases" not in statement and "due <=" not in statement

    def on_commit(connection):
        counts["transactions"] += 1

    async def cost(steps):
        model.add(*[Call("work", n=n) for n in range(steps)], "done")
        before = dict(counts)
        await ask(runtime, agent)
        return {name: counts[name] - before[name] for name in counts}

    agent = await make_agent(runtime, model, tools=[tool(name="work", quick=True)(lambda n: "ok")])
    listeners = [(sa.Engine, "before_cursor_execute", on_statement), (sa.Engine, "commit", on_commit)]
    await cost(1)
    for listener in listeners:
        sa.event.listen(*listener)
    try:
        short, long = await cost(10), await cost(50)
    finally:
        for listener in listeners:
            sa.event.remove(*listener)
    assert round((long["transactions"] - short["transactions"]) / 40) == 3
    assert round((long["statements"] - short["statements"]) / 40) <= 10
