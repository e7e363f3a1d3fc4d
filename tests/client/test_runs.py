import asyncio
import threading

import pytest

from rowan_temporal import ImagePart, RowanError, tool
from rowan_temporal.testing import Call, Pause, ScriptedModel, Stream
from tests.support import ask, call_states, events_of, histories, make_agent, until


async def code_of(awaitable):
    with pytest.raises(RowanError) as caught:
        await awaitable
    return caught.value.code


async def test_a_run_completes_and_its_agent_remembers(runtime, model):
    model.add("Hello there.", "You said hi.")
    agent = await make_agent(runtime, model)
    run, first = await ask(runtime, agent, "hi", metadata={"tenant": "a"})
    _, second = await ask(runtime, agent, "what did I say?")

    assert (first.type, first.outcome.message, second.outcome.message) == ("completed", "Hello there.", "You said hi.")
    assert [message.text for message in model.requests[1].messages] == ["hi", "Hello there.", "what did I say?"]
    assert [message.role for message in await runtime.history(agent)] == ["user", "assistant"] * 2
    snapshot = await run.snapshot()
    assert (snapshot.state, snapshot.phase, snapshot.metadata) == ("completed", "default", {"tenant": "a"})
    assert (snapshot.step_count, snapshot.message_count, snapshot.outcome) == (1, 2, first.outcome)
    assert snapshot.usage.output_tokens > 0
    assert snapshot.created_at <= snapshot.began_at <= snapshot.finished_at
    assert await run.wait() == first


async def test_an_agent_runs_one_at_a_time_in_order_while_other_agents_go_on(runtime, model):
    gate = threading.Event()
    model.add(Stream(Pause(gate), "one"), "other", "two", "three")
    agent = await make_agent(runtime, model)
    runs = [await runtime.start(agent, text) for text in ("1", "2", "3")]
    await until(lambda: model.requests)
    assert (await ask(runtime, await make_agent(runtime, model)))[1].outcome.message == "other"
    assert [(await run.snapshot()).state for run in runs] == ["running", "queued", "queued"]
    assert (await runs[0].status()).step.startswith("model ")
    assert (await runs[1].status()).state == "queued"

    gate.set()
    await runs[2].wait()
    assert [message.text for message in await runtime.history(agent)] == ["1", "one", "2", "two", "3", "three"]


async def test_a_key_gives_one_run_from_any_process_and_refuses_another_request(runtime, open_runtime, model):
    model.add("once", "other agent")
    agent, thin = await make_agent(runtime, model), await open_runtime(worker=False)
    runs = await asyncio.gather(*(r.start(agent, "pay", idempotency_key="k") for r in (runtime, thin) * 4))
    await runs[0].wait()

    assert {run.id for run in runs} == {(await thin.start(agent, "pay", idempotency_key="k")).id}
    assert await code_of(runtime.start(agent, "pay twice", idempotency_key="k")) == "idempotency_conflict"
    assert await code_of(runtime.start(agent, "pay", idempotency_key="k", metadata={"a": 1})) == "idempotency_conflict"
    assert (await ask(runtime, await make_agent(runtime, model), "pay", idempotency_key="k"))[0].id != runs[0].id


async def test_agent_keys_ignore_secrets(runtime, model):
    first = await runtime.create_agent({"model": model.config(api_key="one")}, idempotency_key="k")
    assert await runtime.create_agent({"model": model.config(api_key="two")}, idempotency_key="k") == first
    conflict = runtime.create_agent({"model": model.config(temperature=1)}, idempotency_key="k")
    assert await code_of(conflict) == "idempotency_conflict"


async def test_a_new_configuration_applies_to_runs_that_have_not_begun(runtime, model):
    gate = threading.Event()
    model.add(Stream(Pause(gate), Call("nothing")), "a", "b")
    agent = await runtime.create_agent({"model": model.config(id="old")})
    await runtime.start(agent, "1")
    second = await runtime.start(agent, "2")
    await until(lambda: model.requests)
    await runtime.update_agent_config(agent, {"model": model.config(id="new"), "identity": "v2"})
    gate.set()
    await second.wait()

    assert [request.body["model"] for request in model.requests] == ["old", "old", "new"]
    assert (await runtime.get_agent(agent)).identity == "v2"


async def test_bad_input_is_refused_by_name_and_nothing_is_written(runtime, model):
    agent = await make_agent(runtime, model)
    refusals = {
        "modle": runtime.create_agent({"modle": "openai/gpt-4o"}),
        "provider/id": runtime.create_agent({"model": "gpt-4o"}),
        "base_url": runtime.create_agent({"model": {"provider": "mine", "id": "x"}}),
        "limits.max_steps": runtime.create_agent({"model": model.config(), "limits": {"max_steps": 0}}),
        "input is over the limit": runtime.start(agent, "x" * (16 << 20)),
        "input is empty": runtime.start(agent, "  "),
        "input must be text": runtime.start(agent, 5),
        "metadata is over the limit": runtime.start(agent, "x", metadata={"a": "x" * 70_000}),
        "metadata must be JSON": runtime.start(agent, "x", metadata={"a": float("nan")}),
        "idempotency_key is over": runtime.start(agent, "x", idempotency_key="k" * 257),
        "output_type": runtime.start(agent, "x", output_type={"type": "nonsense"}),
        "states must be": runtime.list_runs(states=["done"]),
        "limit must be": runtime.list_runs(limit=0),
    }
    for words, attempt in refusals.items():
        with pytest.raises(RowanError, match=words) as caught:
            await attempt
        assert caught.value.code == "invalid_argument"

    assert await code_of(runtime.start("agent_nobody", "x")) == "agent_not_found"
    assert await code_of(runtime.history("agent_nobody")) == "agent_not_found"
    assert await code_of(runtime.run("run_nothing").wait()) == "run_not_found"
    assert await code_of(runtime.list_runs(after="nonsense")) == "invalid_cursor"
    assert ((await runtime.list_runs()).items, len((await runtime.list_agents()).items)) == ([], 1)


async def test_a_closed_runtime_says_so_even_to_those_who_wait(open_runtime, model):
    thin = await open_runtime(worker=False)
    run = await thin.start(await make_agent(thin, model), "never served")
    waiting = asyncio.create_task(run.wait())
    await asyncio.sleep(0.05)
    await thin.close()
    await thin.close()
    for attempt in (waiting, run.snapshot(), thin.list_runs(), thin.create_agent({"model": "openai/x"})):
        assert await code_of(attempt) == "runtime_closed"


async def test_lists_filter_and_page(open_runtime, model):
    thin = await open_runtime(worker=False)
    agents = [await thin.create_agent({"model": model.config()}, metadata={"team": n % 2}) for n in range(3)]
    runs = [await thin.start(agents[n % 2], "x", metadata={"n": n, "odd": n % 2 == 1, "tags": [1]}) for n in range(5)]
    await runs[4].cancel()

    async def ids(**filters):
        return [item.id for item in (await thin.list_runs(**filters)).items]

    page = await thin.list_runs(limit=3)
    assert [item.id for item in page.items] + await ids(after=page.next) == [run.id for run in runs]
    assert (await thin.list_runs(limit=5)).next is None
    assert await ids(agent_id=agents[1]) == await ids(metadata={"odd": True, "tags": [1]}) == [runs[1].id, runs[3].id]
    assert await ids(metadata={"n": 1.0}) == await ids(id_prefix=runs[1].id[:14]) == [runs[1].id]
    assert await ids(metadata={"n": True}) == await ids(metadata={"n": "1"}) == []
    assert await ids(states=["cancelled"]) == await ids(newest_first=True, limit=1) == [runs[4].id]
    assert [agent.id for agent in (await thin.list_agents(metadata={"team": 0})).items] == agents[::2]


async def test_cancel_keeps_the_text_so_far(runtime, model):
    gate = threading.Event()
    model.add(Stream("Half a ", "thought", Pause(gate), "never"), "fresh")
    agent = await make_agent(runtime, model)
    run, text = await runtime.start(agent, "go"), ""
    async for event in run.observe():
        text += event.text if event.kind == "message_delta" else ""
        if text == "Half a thought":
            break
    boundary = await run.cancel("enough")
    gate.set()

    assert (boundary.type, boundary.reason) == ("cancelled", "enough")
    assert await run.cancel("again") == await run.wait() == boundary
    kept = (await runtime.history(agent))[-1]
    assert (kept.text, kept.interrupted) == ("Half a thought", True)
    assert (await ask(runtime, agent))[1].outcome.message == "fresh"
    assert await histories(runtime, run)


async def test_cancel_needs_no_worker_and_a_queued_run_leaves_no_message(open_runtime, model):
    model.add("served")
    thin = await open_runtime(worker=False)
    agent = await make_agent(thin, model)
    head, middle, last = [await thin.start(agent, text) for text in ("head", "middle", "last")]
    assert [(await run.cancel()).type for run in (middle, head)] == ["cancelled"] * 2

    await open_runtime()
    assert (await last.wait()).outcome.message == "served"
    assert [message.text for message in await thin.history(agent)] == ["last", "served"]
    assert [event.to_state for event in await events_of(head)] == ["queued", "cancelled"]


@pytest.mark.parametrize("placement", ["auto", "local"])
async def test_cancel_during_two_tool_calls_leaves_a_valid_conversation(open_runtime, model, placement):
    started, stopped, runtime = [], [], await open_runtime(placement=placement)

    @tool(read_only=True)
    async def look(n: int):
        started.append(n)
        try:
            await asyncio.sleep(60)
        finally:
            stopped.append(n)

    @tool
    async def pay():
        started.append("pay")

    model.add([Call("look", n=1), Call("look", n=2), Call("pay")], "next")
    agent = await make_agent(runtime, model, tools=[look, pay])
    run = await runtime.start(agent, "go")
    await until(lambda: len(started) == 2)
    assert (await run.cancel()).type == "cancelled"
    await until(lambda: len(stopped) == 2)

    looked = ("look", "pending", "running", "failed")
    assert await call_states(run) == [looked, looked, ("pay", "pending", "failed")]
    assert (await ask(runtime, agent))[1].type == "completed"
    assert "pay" not in started


@pytest.mark.parametrize(("limit", "calls"), [({"max_steps": 3}, 3), ({"max_tokens": 1}, 1)])
async def test_limits_are_checked_before_money_is_spent(runtime, model, limit, calls):
    model.add(*[Call("nothing")] * calls, "still usable")
    agent = await make_agent(runtime, model, limits=limit)
    failure = (await ask(runtime, agent))[1].failure
    assert (failure.code, len(model.requests)) == ("limit_exceeded", calls)
    assert f"limits.{next(iter(limit))}" in failure.message
    assert (await ask(runtime, agent))[1].type == "completed"


async def test_max_cost_uses_the_models_known_prices(runtime, model):
    model.add(Call("nothing"))
    agent = await make_agent(runtime, model.config(provider="openai", id="gpt-4o"), limits={"max_cost": 1e-9})
    run, boundary = await ask(runtime, agent)
    assert "max_cost" in boundary.failure.message
    assert (await run.snapshot()).usage.cost > 0


async def test_max_duration_stops_a_stream_but_does_not_count_waiting(runtime, model):
    gate = threading.Event()
    model.add("warm", Call("pay"), Stream("slow", Pause(gate)))
    await ask(runtime, await make_agent(runtime, model))
    pay = tool(name="pay")(lambda: "paid")
    agent = await make_agent(runtime, model, tools=[pay], approve=["pay"], limits={"max_duration": 6})
    run, waiting = await ask(runtime, agent)
    await asyncio.sleep(6.2)
    await run.respond_interaction(waiting.interactions[0].id, True)
    assert "max_duration" in (await run.wait()).failure.message
    assert model.requests[2].results == ["paid"]
    gate.set()


async def test_awkward_text_images_and_large_values_are_stored_and_sent(runtime, model):
    @tool(read_only=True)
    async def echo(text: str):
        return text * 6 + "\0\udc80"

    big = "é" * 250_000
    model.add([Call("echo", text=big)] * 10, "bad \0 \ud83d end")
    agent = await make_agent(runtime, model.config(context_window=10**8), tools=[echo])
    run, boundary = await ask(runtime, agent, ["nul \0 lone \ud800 " + "x" * 3_000_000, ImagePart(data="aGk=")])

    assert boundary.outcome.message == "bad \0 \ufffd end"
    history = await runtime.history(agent)
    assert history[0].text.startswith("nul \0 lone \ufffd x")
    assert history[2].content[0].content == big * 6 + "\0\ufffd"
    assert b"data:image/png;base64,aGk=" in model.requests[0].raw
    assert all(len(result.encode()) <= 50_000 for result in model.requests[1].results)
    assert sum(event.ByteSize() for event in (await histories(runtime, run))[0].events) < 30_000


async def test_twenty_runs_from_two_runtimes_share_one_store(open_runtime):
    with ScriptedModel(respond=lambda call: "done" if len(call.results) == 3 else Call("nothing")) as model:
        runtimes = [await open_runtime(), await open_runtime()]
        agents = [(runtime, await make_agent(runtime, model)) for runtime in runtimes * 10]
        results = await asyncio.gather(*(ask(runtime, agent) for runtime, agent in agents))
    assert [boundary.type for _, boundary in results] == ["completed"] * 20
