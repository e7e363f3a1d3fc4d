import signal
import socket

from temporalio.api.enums.v1 import EventType

from tests.durability.rig import answer, endings
from tests.support import blocked_on, call_states, events_of, histories, scheduled, until


def is_listening(address):
    host, _, port = address.partition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


async def test_a_new_process_on_the_same_file_ends_every_run_of_a_killed_one_and_repeats_no_effect(rig):
    first = await rig.worker_process()
    client, local_client = await rig.client(), await rig.client(placement="local")
    runs = [
        await rig.start(client, "job model: pay think"),
        await rig.start(client, "job regular: pay! pay"),
        await rig.start(local_client, "job local: tip! tip"),
        await rig.start(client, "job idempotent: put!"),
        await rig.start(client, "job reader: look!"),
        await rig.start(client, "job between: pay! tip", metadata={"die_after": "tool"}),
    ]
    runs.append(await rig.start_behind(client, runs[1], "job next: tip"))
    await rig.reached(regular=1, local=1, idempotent=1, reader=1, between=1)
    await rig.thinking("model")
    await client.close()
    await local_client.close()
    address = rig.ledger.read("ready")[0]["address"]
    assert is_listening(address)

    rig.ledger.release("between")
    assert await first.ended() == -signal.SIGKILL
    await until(lambda: not is_listening(address))

    rig.release_all()
    second = await rig.worker_process()
    client = await rig.client()
    model, regular, local, idempotent, reader, between, following = runs = [client.run(run.id) for run in runs]
    assert await endings(model, between, following) == ["done model", "done between", "done next"]
    assert [rig.ledger.tools(job) for job in ("model", "between")] == [["pay"], ["pay", "tip"]]
    assert rig.director.thinking == ["model", "model"]

    for run, job, name in ((regular, "regular", "pay"), (local, "local", "tip")):
        failure, (effect,) = (await run.wait()).failure, rig.ledger.effects(job)
        assert (failure.code, failure.tool_call_ids) == ("tool_indeterminate", [effect["call"]])
        assert await call_states(run) == [(name, "pending", "running", "indeterminate")]
    assert scheduled((await histories(client, local))[0]) == []
    assert any("Outcome unknown" in request.text and "job next" in request.last for request in rig.model.requests)

    for run, job in ((idempotent, "idempotent"), (reader, "reader")):
        assert await endings(run) == [f"done {job}"]
        before, after = rig.ledger.effects(job)
        assert (before["call"], before["pid"], after["pid"]) == (after["call"], first.pid, second.pid)


async def test_the_next_run_starts_though_the_worker_died_on_finishing_the_one_before(on_postgres):
    rig = on_postgres
    worker, client = await rig.worker_process(), await rig.client()
    first = await rig.start(client, "job first: pay!", metadata={"die_after": "run"})
    second = await rig.start_behind(client, first, "job second: pay")
    rig.release_all()
    assert await worker.ended() == -signal.SIGKILL
    assert [(await run.snapshot()).state for run in (first, second)] == ["completed", "queued"]

    await rig.worker()
    assert await endings(first, second) == ["done first", "done second"]
    assert [effect["effect"] for effect in rig.ledger.effects()] == ["first/0.0", "second/0.0"]


async def test_waiting_runs_outlive_a_process_for_each_answer_even_one_that_loads_its_code_late(on_sqlite):
    rig = on_sqlite
    worker, client = await rig.worker_process(), await rig.client()
    phase = await rig.start(client, "code phase: pay ask ask")
    approval = await rig.start(client, "job approval: refund")
    parent = await rig.start(client, "job parent: cashier tip")
    assert await endings(phase, approval, parent) == ["input_required"] * 3
    worker.kill()

    worker = await rig.worker_process(late=True)
    await answer(phase, "one")
    await answer(approval)
    assert "load_phases" in await blocked_on(phase, "'code'")
    assert "load_tools" in await blocked_on(approval, "'refund'")
    assert rig.ledger.tools("approval") == []
    rig.ledger.release("code")
    assert await endings(phase, approval) == ["input_required", "done approval"]
    worker.kill()

    await rig.worker_process()
    await answer(phase, "two")
    await answer(parent)
    assert (await phase.wait()).outcome.payload == ["phase/0.0", "one", "two"]
    assert await endings(parent) == ["done parent"]
    assert [rig.ledger.tools(job) for job in ("phase", "approval", "parent")] == [
        ["pay"],
        ["refund"],
        ["pay", "refund", "tip"],
    ]


async def test_branches_get_their_own_results_when_their_workflow_task_runs_again_in_another_order(on_sqlite):
    rig = on_sqlite
    worker, client = await rig.worker_process(), await rig.client(placement="local")
    run = await rig.start(client, "fork")
    await rig.reached(left=1, right=3)
    worker.kill()

    rig.release_all()
    await rig.worker()
    assert (await run.wait()).outcome.payload == {"left": "done left", "right": "done right"}
    assert [rig.ledger.tools(job) for job in ("left", "right")] == [
        ["look", "look", "tip", "put"],
        ["tip", "put", "look", "look"],
    ]
    calls = [event.tool_call for event in await events_of(run, "tool_state_changed") if event.tool_call.result]
    assert [call.result.content.split()[0] for call in calls] == [call.args["effect"] for call in calls]
    types = [event.event_type for history in await histories(client, run) for event in history.events]
    assert EventType.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT in types


async def test_an_observer_is_told_to_drop_the_reply_of_a_killed_worker(on_sqlite):
    rig = on_sqlite
    doomed = await rig.worker_process()
    run, events = await rig.start(await rig.client(), "job a: think"), []
    async for event in run.observe():
        events.append(event)
        if event.kind == "message_delta" and doomed.exit_code is None:
            doomed.kill()
            rig.release_all()
            await rig.worker()
    streamed = [(event.kind, event.message_id) for event in events if event.durability == "transient"]
    (_, orphan), (_, final) = streamed[0], streamed[-1]
    assert orphan != final
    assert list(dict.fromkeys(streamed)) == [
        ("message_delta", orphan),
        ("model_retry", orphan),
        ("message_delta", final),
    ]
