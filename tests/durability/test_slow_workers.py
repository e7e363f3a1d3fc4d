"""A worker that is silent may be dead or only busy, and the store's lease has to tell which."""

import asyncio
import signal

from rowan_temporal.store.leases import SILENCE
from rowan_temporal.workflows.stepping import HEARTBEAT_TIMEOUT
from tests.durability.rig import PATIENCE, endings
from tests.support import call_states, events_of, until


async def test_a_worker_that_thaws_after_its_lease_has_lapsed_overwrites_nothing(on_postgres):
    rig = on_postgres
    frozen, client = await rig.worker_process(), await rig.client()
    texts = ["job ordinary: pay! pay", "job idempotent: put! pay", "job model: think"]
    runs = [await rig.start(client, text) for text in texts]

    async def records():
        return [
            (await run.wait(), await events_of(run), await client.history((await run.snapshot()).agent_id))
            for run in runs
        ]

    await rig.reached(ordinary=1, idempotent=1)
    await rig.thinking("model")
    frozen.send(signal.SIGSTOP)

    await rig.worker()
    await rig.thinking("model", times=2)
    rig.release_all()
    assert await endings(*runs) == ["tool_indeterminate", "done idempotent", "done model"]
    before = await records()

    frozen.send(signal.SIGCONT)
    frozen.send(signal.SIGTERM)  # A drain lets it try to commit whatever it holds.
    assert await frozen.ended() == 0
    assert await records() == before
    assert await call_states(runs[0]) == [("pay", "pending", "running", "indeterminate")]
    assert [rig.ledger.tools(job) for job in ("ordinary", "idempotent")] == [["pay"], ["put", "put", "pay"]]


async def test_tools_that_block_a_thread_or_the_event_loop_outlast_heartbeat_and_lease(on_postgres):
    rig = on_postgres
    await rig.worker_process()
    client = await rig.client()
    runs = [await rig.start(client, "job silent: pay!"), await rig.start(client, "job thread: grind!")]
    await rig.reached(silent=1, thread=1)
    runs.append(await rig.start(client, "job loop: hog!"))
    await rig.reached(loop=1)
    await rig.worker()

    async def redelivered():
        pending = (await client.temporal.get_workflow_handle(runs[-1].id).describe()).raw_description.pending_activities
        return any(activity.attempt > 1 for activity in pending)

    await until(redelivered, PATIENCE)
    await asyncio.sleep(SILENCE + HEARTBEAT_TIMEOUT.total_seconds())
    rig.release_all()
    assert await endings(*runs) == ["done silent", "done thread", "done loop"]
    assert [effect["tool"] for effect in rig.ledger.effects("loop")] == ["hog"]
    assert len(rig.ledger.effects()) == 3
