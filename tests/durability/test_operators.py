"""What an operator can do to a workflow in the Temporal UI, or to the cluster as a whole."""

import asyncio

import pytest
from temporalio.api.enums.v1 import EventType

from rowan_temporal import TemporalUnavailable
from rowan_temporal.testing import TemporalServer
from tests.durability.rig import answer, endings
from tests.support import call_states, events_of, histories, reset_to_start


@pytest.mark.parametrize(("act", "ending"), [("terminate", "runtime_interrupted"), ("cancel", "cancelled")])
async def test_a_workflow_ended_from_outside_ends_its_run_and_frees_its_queue(on_sqlite, act, ending):
    rig = on_sqlite
    runtime = await rig.worker()
    texts = ["job tool: pay!", "job model: think", "job waiting: refund", "code phase: ask", "job parent: cashier"]
    runs = [await rig.start(runtime, text) for text in texts]
    await rig.reached(tool=1)
    await rig.thinking("model")
    assert await endings(*runs[2:]) == ["input_required"] * 3
    following = await rig.start_behind(runtime, runs[0], "job next: tip")
    (child,) = [runtime.run(run.id) for run in (await runtime.list_runs()).items if run.parent_run_id]
    observers = asyncio.gather(*map(events_of, [*runs, child]))

    for run in runs:
        await getattr(runtime.temporal.get_workflow_handle(run.id), act)()
    await observers
    assert await endings(*runs, child, following) == [*[ending] * 5, "cancelled", "done next"]
    assert await call_states(runs[0]) == [("pay", "pending", "running", "indeterminate")]
    assert sorted(effect["effect"] for effect in rig.ledger.effects()) == ["next/0.0", "parent/0.0/0.0", "tool/0.0"]


async def test_a_parent_is_told_that_its_sub_agents_workflow_was_terminated(on_sqlite):
    rig = on_sqlite
    runtime = await rig.worker()
    parent = await rig.start(runtime, "job parent: cashier")
    await parent.wait()
    (child,) = [run for run in (await runtime.list_runs()).items if run.parent_run_id]
    await runtime.temporal.get_workflow_handle(child.id).terminate()
    assert (await events_of(parent))[-1].to_state == "completed"
    assert "runtime_interrupted" in rig.model.requests[-1].last


async def test_a_workflow_that_is_reset_catches_up_with_the_store_and_repeats_nothing(on_sqlite):
    rig = on_sqlite
    runtime, local_client = await rig.worker(), await rig.client(placement="local")
    runs = {
        "tool": await rig.start(runtime, "job tool: tip pay pay! tip"),
        "local": await rig.start(local_client, "job local: tip tip! tip"),
        "waiting": await rig.start(runtime, "job waiting: pay refund refund"),
        "phase": await rig.start(runtime, "code phase: pay+tip ask ask pay"),
        "parent": await rig.start(runtime, "job parent: helper cashier"),
        "finished": await rig.start(runtime, "job finished: pay"),
    }
    await answer(runs["waiting"])
    await answer(runs["phase"], "one")
    assert await endings(runs["waiting"], runs["phase"], runs["parent"]) == ["input_required"] * 3
    await histories(runtime, runs["finished"])
    await rig.reached(tool=3, local=2)

    for run in runs.values():
        await reset_to_start(runtime, run)
    await answer(runs["waiting"])
    await answer(runs["phase"], "two")
    await answer(runs["parent"])
    rig.release_all()

    for job, run in runs.items():
        assert (await events_of(run))[-1].to_state == "completed", job
        closing = (await histories(runtime, run))[-1].events[-1]
        assert closing.event_type == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED, job
    assert (await runs["phase"].wait()).outcome.payload == ["phase/0.0", "phase/0.1", "one", "two", "phase/3.0"]
    assert [len(rig.ledger.effects(job)) for job in runs] == [4, 3, 3, 3, 4, 1]


async def test_a_store_with_unfinished_runs_refuses_another_cluster_until_it_is_adopted(on_sqlite):
    rig = on_sqlite
    old, straggler = await rig.worker(), await rig.client()
    waiting = await rig.start(old, "job waiting: refund")
    queued = await rig.start_behind(old, waiting, "job queued: pay")
    agent = (await waiting.snapshot()).agent_id
    await waiting.wait()
    await old.close()

    rig.where["temporal"] = rig.enter_context(TemporalServer()).address
    with pytest.raises(TemporalUnavailable, match="adopt=True"):
        await rig.worker()
    new = await rig.worker(adopt=True)
    assert (await events_of(new.run(waiting.id)))[-1].failure.code == "runtime_interrupted"
    assert await endings(new.run(queued.id)) == ["done queued"]
    with pytest.raises(TemporalUnavailable, match="moved"):
        await straggler.start(agent, "job lost: pay")
    assert rig.ledger.tools("waiting") == []
