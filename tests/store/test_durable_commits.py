"""On PostgreSQL a commit is on disk before a tool starts, whatever the defaults are, and also behind PgBouncer."""

import asyncio
import os
import threading

import asyncpg
import pytest

from rowan_temporal import AgentRuntime, ConsumerAlreadyActive, InvalidArgument, StoreUnavailable, tool
from rowan_temporal.testing import Call, Pause, Stream
from tests.postgres import PostgresServer, find_pgbouncer, pgbouncer
from tests.support import ask, make_agent, until

needs_pgbouncer = pytest.mark.skipif(not (find_pgbouncer() or os.environ.get("CI")), reason="install pgbouncer")

NOTE_EACH_COMMIT = """
    CREATE TABLE commits (setting text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN INSERT INTO commits VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER note AFTER INSERT ON rowan_journal INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()
"""
LEFT_IN_SESSION = """
    SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('client_encoding', 'application_name')
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


async def execute(url, script):
    connection = await asyncpg.connect(url)
    await connection.execute(script)
    await connection.close()


async def column(url, query):
    connection = await asyncpg.connect(url)
    rows = await connection.fetch(query)
    await connection.close()
    return [row[0] for row in rows]


async def left_in_pool(pooled_url, size=12):
    """Holds many of the pool's connections at once, so as to look at each."""
    clients = [await asyncpg.connect(pooled_url, statement_cache_size=0) for _ in range(size)]
    for client in clients:
        await client.execute("BEGIN")
    found = [row[0] for client in clients for row in await client.fetch(LEFT_IN_SESSION)]
    for client in clients:
        await client.execute("ROLLBACK")
        await client.close()
    return found


def init(temporal_server, url, **options):
    return AgentRuntime.init(store=url, temporal=temporal_server.address, **{"worker": {"grace": 1}, **options})


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")])
async def test_a_weak_default_is_raised_and_a_strong_one_is_kept(temporal_server, postgres, model, default, used):
    url = postgres.new_database()
    await execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = {default}")
    model.add(Call("pay"), "paid")
    async with await init(temporal_server, url) as runtime:
        await execute(url, NOTE_EACH_COMMIT)
        await ask(runtime, await make_agent(runtime, model, tools=[tool(name="pay")(lambda: "ok")]))
    assert await column(url, "SELECT DISTINCT setting FROM commits") == [used]


@pytest.mark.usefixtures("postgres")
async def test_a_fence_outlives_a_crash_of_a_server_that_commits_lazily(temporal_server, model):
    crashed, finish = threading.Event(), threading.Event()

    def pay():
        server.crash()
        crashed.set()
        finish.wait(60)

    with PostgresServer() as server:
        url = server.new_database()
        await (await init(temporal_server, url, worker=False)).close()
        for setting in ("synchronous_commit = off", "wal_writer_delay = '10s'", "wal_writer_flush_after = '1GB'"):
            await execute(url, f"ALTER SYSTEM SET {setting}")
        await execute(url, "SELECT pg_reload_conf()")
        model.add(Call("pay"))
        async with await init(temporal_server, url, worker={"grace": 0}) as runtime:
            run = await runtime.start(await make_agent(runtime, model, tools=[pay]), "go")
            await until(crashed.is_set)
            await asyncio.to_thread(server.start)
            journal = await column(url, "SELECT t::text FROM rowan_journal t")
            await run.cancel()
            finish.set()
    assert any("tool_state_changed" in entry and "running" in entry for entry in journal)


@needs_pgbouncer
async def test_behind_a_session_pooler_everything_works_and_nothing_is_left(temporal_server, postgres, model):
    gate, seen = threading.Event(), []
    model.add(Call("pay"), Stream("paid ", Pause(gate), "in full"))
    with pgbouncer(postgres, pool_mode="session") as pooled:
        url = pooled(postgres.new_database())
        async with await init(temporal_server, url) as worker, await init(temporal_server, url, worker=False) as thin:
            consumer = await thin.consume(consumer_id="audit", on_event=seen.append)
            with pytest.raises(ConsumerAlreadyActive):
                await worker.consume(consumer_id="audit", on_event=seen.append)
            agent = await make_agent(worker, model, tools=[tool(name="pay")(lambda: "ok")])
            run = await thin.start(agent, "go")
            async for event in run.observe():
                if event.durability == "transient" and len(model.requests) == 2:  # It came by the live channel.
                    gate.set()
            assert (await run.wait()).outcome.message == "paid in full"
            await consumer.caught_up()
            assert seen and (await thin.health()).workers == 1
        assert await left_in_pool(url) == []


@needs_pgbouncer
@pytest.mark.parametrize(("mode", "rotates"), [("transaction", 0), ("transaction", 1), ("statement", 0)])
async def test_a_pooler_that_shares_sessions_is_refused_untouched(temporal_server, postgres, mode, rotates):
    url = postgres.new_database()
    with pgbouncer(postgres, pool_mode=mode, server_round_robin=rotates) as pooled:
        if mode == "transaction":
            await left_in_pool(pooled(url), size=2)  # Now it has a choice of connections.
        with pytest.raises(InvalidArgument, match="pool_mode=session"):
            await (await init(temporal_server, pooled(url))).close()
        if mode == "transaction":
            assert await left_in_pool(pooled(url)) == []
    assert await column(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


async def test_an_error_keeps_the_words_that_a_weak_password_shares(temporal_server, postgres):
    with pytest.raises(StoreUnavailable, match='role "postgres" does not exist'):
        await init(temporal_server, f"postgresql://postgres:postgres@127.0.0.1:{postgres.port}/postgres")
