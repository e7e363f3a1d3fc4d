import asyncio
import time

import pytest

from rowan_temporal import StoreUnavailable, TemporalUnavailable
from rowan_temporal.testing import TemporalServer
from tests.durability.processes import insist
from tests.durability.proxy import Proxy
from tests.durability.rig import PATIENCE, answer, endings
from tests.postgres import PostgresServer
from tests.support import call_states, until

OUTAGE = 15
BOUND = 60


async def in_tools(rig):
    """Runs in a regular and in a local tool, of which two will return during the outage. A second worker stands by."""
    await rig.worker()
    client, local_client = await rig.client(), await rig.client(placement="local")
    runs = [
        await rig.start(client, "job during: pay!"),
        await rig.start(local_client, "job local-during: tip!"),
        await rig.start(client, "job after: pay!"),
        await rig.start(local_client, "job local-after: tip!"),
    ]
    await until(lambda: len(rig.ledger.effects()) == 4, PATIENCE)
    await rig.worker()
    return client, runs


async def let_two_return(rig):
    rig.ledger.release("during")
    rig.ledger.release("local-during")
    await until(lambda: len(rig.ledger.read("returns")) == 2)


async def last_of(events):
    return [event async for event in events][-1]


async def assert_each_completed_once(rig, runs):
    rig.release_all()
    for run, job in zip(runs, ("during", "local-during", "after", "local-after"), strict=True):
        assert await insist(lambda run=run: endings(run)) == [f"done {job}"]
        (name,) = rig.ledger.tools(job)
        assert await call_states(run) == [(name, "pending", "running", "completed")]


async def test_while_temporal_is_down_commands_are_accepted_and_tools_run_on(rig):
    server = rig.enter_context(TemporalServer())
    rig.where["temporal"] = server.address
    client, runs = await in_tools(rig)
    waiting, unwanted = await rig.start(client, "job waiting: refund"), await rig.start(client, "job unwanted: refund")
    assert await endings(waiting, unwanted) == ["input_required"] * 2

    server.kill()
    back_at = time.monotonic() + OUTAGE
    await let_two_return(rig)
    agent = await rig.agent(client)
    async with asyncio.timeout(BOUND):
        accepted = await client.start(agent, "job accepted: pay", idempotency_key="once")
        assert (await client.start(agent, "job accepted: pay", idempotency_key="once")).id == accepted.id
        await answer(waiting)
        assert (await unwanted.cancel()).type == "cancelled"
        assert (await runs[2].status()).state == "running"
        with pytest.raises(TemporalUnavailable, match="TEMPORAL_ADDRESS"):
            await rig.client()
    await asyncio.sleep(back_at - time.monotonic())
    await asyncio.to_thread(server.start)

    assert await endings(accepted, waiting) == ["done accepted", "done waiting"]
    await assert_each_completed_once(rig, runs)
    assert [rig.ledger.tools(job) for job in ("accepted", "waiting", "unwanted")] == [["pay"], ["refund"], []]


async def test_while_the_store_is_down_calls_fail_in_bounded_time_and_finished_results_are_held(on_postgres):
    rig = on_postgres
    server = rig.enter_context(PostgresServer())
    rig.where["store"] = server.new_database()
    client, runs = await in_tools(rig)
    agent, thinker = await rig.agent(client), await rig.start(client, "job thinker: think")
    await rig.thinking("thinker")

    def start():
        return client.start(agent, "job refused: pay", idempotency_key="once")

    observer = thinker.observe()
    await anext(observer)
    await asyncio.to_thread(server.crash)
    observed = asyncio.create_task(last_of(observer))
    back_at = time.monotonic() + OUTAGE
    await let_two_return(rig)
    rig.director.go_on.set()
    async with asyncio.timeout(BOUND):
        calls = [start(), runs[0].snapshot(), runs[0].cancel(), client.list_runs(), rig.agent(client), rig.client()]
        assert {type(error) for error in await asyncio.gather(*calls, return_exceptions=True)} == {StoreUnavailable}
    await asyncio.sleep(back_at - time.monotonic())
    await asyncio.to_thread(server.start)

    assert await endings(await insist(start), thinker) == ["done refused", "done thinker"]
    assert (await observed).outcome.message == "done thinker"
    assert (rig.ledger.tools("refused"), len((await client.list_runs(agent_id=agent)).items)) == (["pay"], 1)
    await asyncio.sleep(OUTAGE / 2)  # Time in which a lease that the outage had ended would be seen to have lapsed.
    await assert_each_completed_once(rig, runs)


async def test_calls_to_a_store_that_has_gone_silent_fail_in_bounded_time_too(on_postgres, postgres):
    rig = on_postgres
    proxy = await rig.enter_async_context(Proxy(postgres.port))
    runtime = await rig.worker(store=proxy.reroute(rig.where["store"]))
    agent, run = await rig.agent(runtime), await rig.start(runtime, "job a: pay!")
    await rig.reached(a=1)

    def start():
        return runtime.start(agent, "job b: pay", idempotency_key="once")

    proxy.flowing.clear()
    rig.release_all()
    calls = [asyncio.create_task(call) for call in (start(), run.snapshot())]
    await asyncio.wait(calls, timeout=BOUND)
    outcomes = [type(call.exception()) if call.done() else "it hangs" for call in calls]
    proxy.flowing.set()
    assert outcomes == [StoreUnavailable] * 2

    following = await insist(start)
    assert await insist(lambda: endings(run, following)) == ["done a", "done b"]
    assert [effect["effect"] for effect in rig.ledger.effects()] == ["a/0.0", "b/0.0"]


async def test_a_commit_whose_reply_is_lost_is_not_applied_twice(on_postgres, postgres):
    rig = on_postgres
    proxy = await rig.enter_async_context(Proxy(postgres.port))
    runtime = await rig.worker(store=proxy.reroute(rig.where["store"]))
    agent = await rig.agent(runtime)
    proxy.commits_to_hide = 1_000_000

    run = await insist(lambda: runtime.start(agent, "job a: pay tip refund helper", idempotency_key="once"))
    (question,) = (await run.wait()).interactions
    await insist(lambda: run.steer("by the way", idempotency_key="once"))
    await insist(lambda: run.respond_interaction(question.id, True))
    assert await endings(run) == ["done a"]
    assert proxy.commits_to_hide < 1_000_000 - 5
    proxy.commits_to_hide = 0
    assert rig.ledger.tools("a") == ["pay", "tip", "refund", "pay", "look"]
    said = [message.text for message in await runtime.history(agent)]
    assert (len(said), said.count("by the way"), len((await runtime.list_runs()).items)) == (11, 1, 2)
