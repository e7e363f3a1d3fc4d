"""Write stores of schema 0001 that have unresolved calls: `python -m tests.durability.make_doubt_fixtures`.

Run it in a checkout of release 0.1.0, which kept no holds. The migration must find them in what it left.
"""

import asyncio
import contextlib
import lzma
import os
import sqlite3
import tempfile
from pathlib import Path

from rowan_temporal import AgentRuntime
from rowan_temporal.testing import Call, ScriptedModel, TemporalServer
from tests.durability.make_fixtures import FIXTURES, MODEL, check_anonymous, dump, model_environment
from tests.postgres import PostgresServer
from tests.support import VIEW, ask, histories, load

AGENTS = [{"name": "helper", "prompt": "Help."}, {"name": "boss", "prompt": "Delegate.", "agents": ["helper"]}]
CONFIG = {"model": MODEL, "resource_view": VIEW, "definition": "boss"}


def refund(order: str):
    raise ConnectionError("the line dropped")


async def leave_doubts(runtime, model):
    async def create(name, **config):
        return await runtime.create_agent({**CONFIG, **config}, metadata={"name": name})

    async def talk(agent, *steps, **options):
        model.add(*steps)
        run, boundary = await ask(runtime, agent, **options)
        await histories(runtime, run)
        return boundary

    await load(runtime, tools=[refund], agents=AGENTS)
    doubter = await create("doubter")
    await talk(doubter, "hello")
    await runtime.fork_agent(doubter, metadata={"name": "early fork"})
    await talk(doubter, Call("refund", order="A1"))
    await runtime.fork_agent(doubter, metadata={"name": "late fork"})
    await talk(await create("parent"), Call("helper", task="refund"), Call("refund", order="B2"))
    failed = await talk(await create("resolved"), Call("refund", order="C3"))
    await runtime.resolve_tool_call(failed.failure.tool_call_ids[0], "paid")
    for name in ("resolved above", "resolved below"):
        failed = await talk(await create(name), Call("helper", task="refund"), Call("refund", order="D4"))
        child = (await runtime.list_runs(newest_first=True)).items[0]
        await runtime.resolve_tool_call(
            (failed if name == "resolved above" else child).failure.tool_call_ids[0], "paid"
        )
    of_the_command = await create("command", approve=["bash", "write", "edit"])
    await talk(of_the_command, "hello", metadata={"choices": {"model": {}, "agent": None}})


async def main(folder):
    with PostgresServer() as postgres, TemporalServer() as server, ScriptedModel() as model:
        os.environ.update(model_environment(model))
        url = postgres.new_database()
        for store in (folder / "rowan.db", url):
            async with await AgentRuntime.init(store, server.address) as runtime:
                await leave_doubts(runtime, model)
        files = {"postgres": dump(url)}
    with contextlib.closing(sqlite3.connect(folder / "rowan.db")) as database:
        files["sqlite"] = "\n".join(database.iterdump()).encode()
    check_anonymous(files, folder)
    for name, data in files.items():
        (FIXTURES / f"0.1.0-doubts.{name}.sql.xz").write_bytes(lzma.compress(data))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
