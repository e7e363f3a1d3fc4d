"""A SQLite store that is deleted, replaced or copied while a runtime has it open."""

import asyncio
import os
import shutil
import subprocess
import sys
import threading

import pytest

from rowan_temporal import AgentRuntime, ConsumerAlreadyActive, SqliteStore, StoreUnavailable, tool
from rowan_temporal.testing import Call, Pause, Stream
from tests.support import ask, make_agent, until


@pytest.fixture
def store(tmp_path):
    return SqliteStore(tmp_path / "my project?/.rowan/rowan.db")


LOSSES = {
    "folder deleted": lambda path, other: shutil.rmtree(path.parent),
    "log deleted": lambda path, other: os.remove(f"{path}-wal"),
    "file replaced": lambda path, other: os.replace(other, path),
    "file overwritten": lambda path, other: subprocess.run(["cp", other, path], check=True),
}


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_lost_store_accepts_nothing_runs_no_tool_and_is_unhealthy(open_runtime, store, model, tmp_path, loss):
    await (await open_runtime(store=tmp_path / "other.db", worker=False)).close()
    runtime, gate, paid = await open_runtime(worker={"grace": 0}), threading.Event(), []
    model.add(Stream(Pause(gate), Call("pay")))
    agent = await make_agent(runtime, model, tools=[tool(name="pay")(lambda: paid.append(1))])
    await runtime.start(agent, "go")
    await until(lambda: model.requests)

    LOSSES[loss](store.path, tmp_path / "other.db")
    gate.set()
    commands = runtime.start(agent, "more"), runtime.create_agent({"model": model.config()})
    health, *refusals = await asyncio.gather(runtime.health(), *commands, return_exceptions=True)
    assert [type(refusal) for refusal in refusals] == [StoreUnavailable] * 2
    assert "while it was in use" in str(refusals[0])
    assert not health.store and not paid
    await runtime.close()
    assert store.path.parent.exists() == (loss != "folder deleted")


async def test_a_store_that_is_moved_back_goes_on(runtime, store, model, tmp_path, caplog):
    gate = threading.Event()
    model.add(Stream(Pause(gate), "done"))
    run = await runtime.start(await make_agent(runtime, model), "go")
    await until(lambda: model.requests)
    store.path.parent.rename(tmp_path / "away")
    gate.set()
    await until(lambda: "deleted or moved" in caplog.text, 10)
    (tmp_path / "away").rename(store.path.parent)
    assert (await run.wait()).outcome.message == "done"


async def test_on_the_embedded_server_nothing_is_made_in_place_of_a_deleted_folder(store, model):
    async with await AgentRuntime.init(store=store, worker={"grace": 0}) as runtime:
        agent = await runtime.create_agent({"model": model.config()})
        shutil.rmtree(store.path.parent)
        with pytest.raises(StoreUnavailable, match="deleted"):
            await runtime.start(agent, "go")
    assert not store.path.exists()


async def test_watching_the_file_does_not_drop_this_processs_lock_on_it(runtime, store, model):
    model.add("done")
    await ask(runtime, await make_agent(runtime, model))
    # The last connection to close removes the log, and knows that it is the last by the locks.
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM sqlite_master'); c.close()"
    subprocess.run([sys.executable, "-c", code, store.path], check=True)
    assert os.path.exists(f"{store.path}-wal") and (await runtime.health()).store


async def test_a_consumer_stays_exclusive_when_its_lock_file_is_deleted(runtime, open_runtime, store, model):
    consumer = await runtime.consume(consumer_id="audit", on_event=lambda event: None)
    for path in store.folder.glob("*.lock"):
        path.unlink()
    model.add("done")
    await ask(runtime, await make_agent(runtime, model))
    await consumer.caught_up()
    with pytest.raises(ConsumerAlreadyActive):
        await (await open_runtime(worker=False)).consume(consumer_id="audit", on_event=lambda event: None)


async def test_a_copy_does_not_join_the_originals_live_channel(open_runtime, store, tmp_path):
    await open_runtime(worker=False)
    (link,) = (store.folder / "live").iterdir()
    # Stand in for the original's process, to count who connects to it.
    callers, target = [], link.readlink()
    target.unlink()
    async with await asyncio.start_unix_server(lambda _, writer: callers.append(writer), target):
        subprocess.run(["cp", "-r", store.path.parent, tmp_path / "copy"], check=True)
        await open_runtime(store=tmp_path / "copy/rowan.db", worker=False)
        assert not callers
        await open_runtime(worker=False)
        assert len(callers) == 1
        callers[0].close()
