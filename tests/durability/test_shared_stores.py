"""Several processes on one store."""

import asyncio
import signal

import asyncpg

from rowan_temporal.store import schema
from tests.durability.rig import endings
from tests.support import events_of, until


async def test_processes_that_migrate_one_empty_database_at_once_all_get_the_same_store(on_each_store):
    rig = on_each_store
    openers = await asyncio.gather(*(rig.spawn("opener").ready() for _ in range(3)))
    rig.release_all()
    assert [await opener.ended() for opener in openers] == [0] * 3
    client = await rig.client()
    assert [entry["task_queue"] for entry in rig.ledger.read("opened")] == [client.task_queue] * 3
    assert len((await client.list_agents()).items) == 3


async def test_two_processes_that_start_the_same_keys_at_once_make_one_run_of_each(on_each_store):
    rig = on_each_store
    await rig.worker_process()
    runtime = await rig.worker()
    agent, texts = await rig.agent(runtime), [f"job r{n}: pay" for n in range(10)]
    clients = await asyncio.gather(*(rig.spawn("client", agent=agent, texts=texts).ready() for _ in range(2)))
    stalled = (await rig.start(runtime, "job watched: put! pay pay")).observe()
    await anext(stalled)

    rig.release_all()
    others = await asyncio.gather(*(rig.start(runtime, f"job other{n}: tip pay") for n in range(10)))
    assert [await client.ended() for client in clients] == [0, 0]
    accepted = {(entry["text"], entry["run"]) for entry in rig.ledger.read("accepted")}
    assert len(accepted) == len(texts)
    ids = [dict(accepted)[text] for text in texts]
    assert await endings(*map(runtime.run, ids)) == [f"done r{n}" for n in range(10)]
    assert await endings(*others) == [f"done other{n}" for n in range(10)]

    assert (await runtime.start(agent, texts[0], idempotency_key=texts[0])).id == ids[0]
    assert [effect["run"] for effect in rig.ledger.effects() if effect["run"] in ids] == ids
    assert [event async for event in stalled][-1].to_state == "completed"
    assert "locked" not in (rig.ledger.folder / "processes.log").read_text()


async def test_a_run_whose_client_died_between_commit_and_delivery_is_executed(on_sqlite):
    rig = on_sqlite
    runtime = await rig.worker()
    agent, text = await rig.agent(runtime), "job a: pay"
    rig.release_all()
    assert await rig.spawn("client", agent=agent, texts=[text], dies=True).ended() == -signal.SIGKILL
    assert rig.ledger.read("accepted") == []

    (run,) = (await runtime.list_runs()).items
    assert await endings(runtime.run(run.id)) == ["done a"]
    assert (await runtime.start(agent, text, idempotency_key=text)).id == run.id
    assert rig.ledger.tools("a") == ["pay"]


async def test_deltas_reach_another_process_while_the_message_is_unfinished(on_each_store):
    rig = on_each_store
    await rig.worker_process()
    deltas = []
    async for event in (await rig.start(await rig.client(), "job a: think")).observe():
        if event.kind == "message_delta":
            deltas.append((event.offset, event.text))
            rig.director.go_on.set()  # The model says no more until its first word has arrived here.
    assert deltas == [(0, "done "), (5, "a")]


async def test_a_consumer_sees_a_transaction_that_commits_after_a_later_one(on_postgres):
    rig, seen = on_postgres, []
    first, second = await rig.client(), await rig.client()
    slow, quick = await rig.start(first, "job slow: pay"), await rig.start(second, "job quick: pay")
    consumer = await second.consume(consumer_id="audit", on_event=lambda event: seen.append(event.id))

    # A Run's events are written before its row, so a lock on the row holds them uncommitted with their ids taken.
    holder = await asyncpg.connect(rig.where["store"])
    rig.push_async_callback(holder.close)
    async with holder.transaction():
        await holder.execute(f"SELECT 1 FROM {schema.runs.name} WHERE id = $1 FOR NO KEY UPDATE", slow.id)
        cancelling = asyncio.create_task(slow.cancel())
        await until(lambda: holder.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        await quick.cancel()
        await consumer.caught_up()
        assert seen[-1] == (await events_of(quick))[-1].id
    await cancelling
    await consumer.caught_up()
    assert seen[-1] == (await events_of(slow))[-1].id
    assert sorted(seen) == sorted([event.id for run in (slow, quick) for event in await events_of(run)])
