"""Doubts that release 0.1.0 recorded hold their tools once the store is migrated."""

import contextlib
import lzma
import re
import sqlite3

import asyncpg

from rowan_temporal import PostgresStore
from rowan_temporal.hosting.embedded import free_port
from rowan_temporal.testing import Call
from tests.activities.doubts import REFUND, Bank, held, shown
from tests.durability.make_doubt_fixtures import AGENTS
from tests.durability.make_fixtures import FIXTURES, model_environment
from tests.support import ask, blocked_on, load, location, make_agent


async def restore(store, model_url=None):
    kind = "postgres" if isinstance(store, PostgresStore) else "sqlite"
    script = lzma.decompress((FIXTURES / f"0.1.0-doubts.{kind}.sql.xz").read_bytes()).decode()
    if model_url:
        script = re.sub(r"http://127.0.0.1:\d+/v1", model_url, script)
    if kind == "sqlite":
        with contextlib.closing(sqlite3.connect(store.path)) as database:
            database.executescript(script)
    else:
        connection = await asyncpg.connect(location(store))
        await connection.execute(script)
        await connection.close()


async def test_what_the_release_left_unresolved_is_listed_and_held(store, open_runtime, model, monkeypatch):
    for name, value in model_environment(model).items():
        monkeypatch.setenv(name, value)
    await restore(store)
    runtime = await open_runtime()
    await load(runtime, tools=[Bank().tool()], agents=AGENTS)
    agents = {agent.metadata["name"]: agent.id for agent in (await runtime.list_agents()).items}
    doubter, parent, child = (await runtime.list_runs(unresolved=True)).items
    assert (doubter.agent_id, parent.agent_id, child.parent_run_id) == (agents["doubter"], agents["parent"], parent.id)

    expected = {name: [(*doubter.unresolved, {"order": "A1"})] for name in ("doubter", "early fork", "late fork")}
    expected |= {"parent": [(*child.unresolved, {"order": "B2"})], "command": []}
    for name, earlier in expected.items():
        run, question = await held(runtime, model, agents[name])
        assert shown(question) == earlier, name
        await run.cancel()

    await runtime.resolve_tool_call(parent.unresolved[0], "paid")
    for name in ("resolved", "resolved above", "resolved below", "parent"):
        model.add(Call("helper", task="refund"), REFUND, "refunded", "done")
        assert (await ask(runtime, agents[name]))[1].type == "completed", name


async def test_a_server_that_answered_the_release_is_waited_for_from_the_first_call(store, open_runtime, model):
    url = f"http://127.0.0.1:{free_port()}/v1"
    await restore(store, url)
    runtime = await open_runtime()
    run = await runtime.start(await make_agent(runtime, model.config(base_url=url)), "go")
    await blocked_on(run, "Cannot connect")
    await run.cancel()
