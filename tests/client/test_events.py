import asyncio
import threading

import asyncpg
import pytest

from rowan_temporal import ConsumerAlreadyActive, InvalidCursor
from rowan_temporal.testing import Call, Drop, Pause, Stream, Thinking
from tests.support import ask, events_of, location, make_agent, until


def joined(events, kind="message_delta"):
    """By message id, its deltas' text. A hole or an overlap fails."""
    texts = {}
    for event in events:
        if event.kind == kind:
            assert event.offset == len(texts.setdefault(event.message_id, ""))
            texts[event.message_id] += event.text
    return texts


async def test_durable_events_tell_the_whole_story_and_resume_from_any_cursor(runtime, model):
    model.add(Call("missing"), "done")
    run, boundary = await ask(runtime, await make_agent(runtime, model), metadata={"m": 1})
    events = await events_of(run)

    assert [event.kind.partition("_")[0] for event in events] == [
        *("run", "run", "message", "phase"),
        *("message", "tool", "message", "tool"),
        *("message", "run"),
    ]
    assert events[-1].outcome == boundary.outcome
    assert len({event.id for event in events}) == len(events)
    assert {(event.run_id, event.durability, event.metadata["m"]) for event in events} == {(run.id, "durable", 1)}
    for index, event in enumerate(events):
        assert [later async for later in run.observe(after=event.cursor)] == events[index + 1 :]
    assert [event async for event in run.observe(after=(await run.snapshot()).cursor)] == []
    for cursor in ("nonsense", f"{run.id}.99999999", events[0].cursor.replace(run.id, "run_other")):
        with pytest.raises(InvalidCursor):
            await anext(run.observe(after=cursor))


@pytest.mark.parametrize("remote", [False, True])
async def test_an_observer_that_comes_mid_message_gets_the_text_so_far(runtime, open_runtime, model, remote):
    second, third = threading.Event(), threading.Event()
    model.add(Stream(Thinking("hmm"), "naïve 🙂", " one", Pause(second), " two", Pause(third), " three"))
    run = await runtime.start(await make_agent(runtime, model), "go")
    async for event in run.observe():
        if event.kind == "message_delta" and event.text.endswith("one"):
            break

    seen = []
    async for event in ((await open_runtime(worker=False)) if remote else runtime).run(run.id).observe():
        seen.append(event)
        if event.kind == "message_delta":
            (second if event.offset == 0 else third).set()
    message = [event.message for event in seen if event.kind == "message_committed"][-1]
    assert [event.text for event in seen if event.kind == "message_delta"] == ["naïve 🙂 one", " two", " three"]
    assert (joined(seen), joined(seen, "thinking_delta")) == ({message.id: message.text}, {message.id: "hmm"})


async def test_a_stalled_observer_slows_nothing_and_misses_nothing(runtime, open_runtime, model):
    gate = threading.Event()
    model.add(Stream(Pause(gate), *["word "] * 3000, Call("missing")), *[["step", Call("missing")]] * 5, "end")
    run = await runtime.start(await make_agent(runtime, model), "go")
    observer = (await open_runtime(worker=False)).run(run.id).observe()
    seen = [await anext(observer)]
    gate.set()
    await run.wait()
    seen += [event async for event in observer]

    assert [event for event in seen if event.durability == "durable"] == await events_of(run)
    replies = [e.message for e in seen if e.kind == "message_committed" and e.message.role == "assistant"]
    assert joined(seen) == {message.id: message.text for message in replies}


async def test_a_dropped_stream_is_retried_under_a_new_message_id(runtime, model):
    heard = threading.Event()
    model.add(Stream("a", "b", "c", "d", Pause(heard), Drop()), "whole")
    agent = await make_agent(runtime, model)
    seen = []
    async for event in (await runtime.start(agent, "go")).observe():
        seen.append(event)
        if "abcd" in joined(seen).values():
            heard.set()

    (retry,) = [event for event in seen if event.kind == "model_retry"]
    _, reply = await runtime.history(agent)
    assert (retry.attempt, joined(seen)) == (1, {retry.message_id: "abcd", reply.id: "whole"})


async def test_a_consumer_gets_every_event_in_order_and_resumes_from_its_checkpoint(runtime, open_runtime, model):
    model.add("a", "b", "c")
    agent, thin, got = await make_agent(runtime, model), await open_runtime(worker=False), []
    runs = [(await ask(runtime, agent))[0]]
    consumer = await thin.consume(consumer_id="audit", on_event=got.append)
    for other in (runtime, thin):
        with pytest.raises(ConsumerAlreadyActive):
            await other.consume(consumer_id="audit", on_event=print)
    runs.append((await ask(runtime, agent))[0])
    await until(lambda: len(got) == 12)
    await consumer.stop()

    runs.append((await ask(runtime, agent))[0])
    await (await runtime.consume(consumer_id="audit", on_event=got.append)).caught_up()
    assert got == [event for run in runs for event in await events_of(run)]


async def test_a_callback_that_raises_gets_the_same_event_again(runtime, model):
    model.add("a")
    run, _ = await ask(runtime, await make_agent(runtime, model))
    got = []

    async def flaky(event):
        got.append(event.id)
        if len(got) in (2, 3):
            raise OSError

    await (await runtime.consume(consumer_id="audit", on_event=flaky)).caught_up()
    ids = [event.id for event in await events_of(run)]
    assert got == [ids[0], ids[1], ids[1], *ids[1:]]


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_a_consumer_sees_a_transaction_that_commits_after_a_later_one(store, open_runtime, model):
    early, late = [await open_runtime(worker=False) for _ in range(2)]
    slow, quick = [await each.start(await make_agent(each, model), "x") for each in (early, late)]
    got = []
    consumer = await late.consume(
        consumer_id="audit", on_event=lambda event: got.append((event.run_id, event.to_state))
    )

    connection = await asyncpg.connect(location(store))
    async with connection.transaction():  # The cancel writes its event, then waits here to update its Run.
        await connection.execute("SELECT FROM rowan_runs WHERE id = $1 FOR NO KEY UPDATE", slow.id)
        cancelling = asyncio.create_task(slow.cancel())
        await until(
            lambda: connection.fetchval(
                "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            )
        )
        await quick.cancel()
        await consumer.caught_up()
        assert got[-1] == (quick.id, "cancelled")
    await connection.close()
    await cancelling
    await consumer.caught_up()
    assert got[-1] == (slow.id, "cancelled")
