"""A provider's bad hour loses no Run: it is waited out, or another model answers."""

import asyncio
from datetime import UTC, datetime

import pytest
from temporalio.api.enums.v1 import EventType

from rowan_temporal import InvalidArgument, Phase, tool
from rowan_temporal.activities import asking
from rowan_temporal.hosting.embedded import free_port
from rowan_temporal.testing import Call, Drop, HttpError, Pause, Raw, ScriptedModel, Stop, Stream, Thinking
from tests.durability.proxy import Proxy
from tests.support import (
    MODEL_WAITS,
    PROTOCOLS,
    ask,
    blocked_on,
    every_protocol,
    histories,
    make_agent,
    on_one_store,
    until,
)

DOWN = HttpError(503, {"error": {"message": "The service is down."}})
LATER = HttpError(429, {"error": {"message": "Rate limit reached. Try again in 600 seconds."}})


@pytest.fixture(autouse=True)
def short_clock(monkeypatch):
    for name in MODEL_WAITS:
        monkeypatch.setattr(asking, name, getattr(asking, name) / 40)


async def timers(runtime, run):
    events = [event for history in await histories(runtime, run) for event in history.events]
    return sum(event.event_type == EventType.EVENT_TYPE_TIMER_STARTED for event in events)


@every_protocol
async def test_an_outage_is_waited_out_on_timers(runtime, model, protocol):
    model.add(*[DOWN] * 4, HttpError(429), Stream("Hel", Drop()), DOWN, "hello")
    run, boundary = await ask(runtime, await make_agent(runtime, model.config(protocol)))
    snapshot = await run.snapshot()
    assert (boundary.outcome.message, snapshot.blocked_on, snapshot.retry_at) == ("hello", None, None)
    assert (await timers(runtime, run), snapshot.step_count) == (3, 1)


async def test_a_long_wait_is_visible_holds_no_worker_and_can_be_cancelled(runtime, model):
    model.add(LATER)
    run = await runtime.start(await make_agent(runtime, model), "go")
    assert "Rate limit reached" in await blocked_on(run)
    assert ((await run.snapshot()).retry_at - datetime.now(UTC)).total_seconds() > 550

    async def is_on_its_timer():
        described = await runtime.temporal.get_workflow_handle(run.id).describe()
        return not described.raw_description.pending_activities

    await until(is_on_its_timer)
    assert (await run.cancel()).type == "cancelled"
    await histories(runtime, run)


@on_one_store
async def test_a_parent_shows_that_its_sub_agent_is_waiting(runtime):
    agents = [{"name": "helper", "prompt": "Help."}, {"name": "boss", "prompt": "Lead.", "agents": ["helper"]}]
    down = [True]
    with ScriptedModel(Call("helper", task="x"), respond=lambda request: DOWN if down else "done") as model:
        run = await runtime.start(await make_agent(runtime, model, agents=agents, definition="boss"), "go")
        await blocked_on(run, "The service is down.")
        down.clear()
        assert await run.result() == "done"


@on_one_store
@pytest.mark.parametrize(
    ("settings", "requests"), [({"max_retries": 0}, 1), ({"max_retries": 6}, 7), ({"retry_for": 0}, 5)]
)
async def test_an_explicit_bound_holds(runtime, model, settings, requests):
    model.add(*[DOWN] * requests)
    _, boundary = await ask(runtime, await make_agent(runtime, model.config(**settings)))
    assert boundary.failure.code == "execution_failed" and "The service is down." in boundary.failure.message


@on_one_store
@pytest.mark.parametrize(("step", "setting"), [(DOWN, "retry_for"), (LATER, "retry_for"), (LATER, "max_duration")])
async def test_the_wait_ends_when_its_time_is_up(runtime, step, setting):
    with ScriptedModel(respond=lambda request: step) as model:
        config = model.config(retry_for=0.3) if setting == "retry_for" else model.config()
        agent = await make_agent(runtime, config, limits={"max_duration": 1} if setting == "max_duration" else {})
        assert setting in (await ask(runtime, agent))[1].failure.message


async def test_only_a_url_that_has_never_answered_this_store_fails_at_once(open_runtime, model):
    first = await open_runtime()
    model.add("hello", "back again")
    async with Proxy(int(model.url.rpartition(":")[2])) as proxy:
        config = model.config(base_url=proxy.reroute(f"{model.url}/v1"))
        await ask(first, await make_agent(first, config))
    await first.close()

    second = await open_runtime()
    _, boundary = await ask(second, await make_agent(second, model.config(base_url=f"http://127.0.0.1:{free_port()}")))
    assert "base_url" in boundary.failure.message
    run = await second.start(await make_agent(second, config), "go")
    await blocked_on(run, "Cannot connect")
    async with Proxy(int(model.url.rpartition(":")[2]), listen_on=proxy.port):
        assert await run.result() == "back again"


@on_one_store
async def test_summaries_and_code_phases_wait_too(runtime, model):
    async def drafts(ctx):
        return await ctx.model("Draft.")

    model.add(*[DOWN] * 6, "Much talk. " * 50, *[DOWN] * 6, "A summary.")
    agent = await make_agent(runtime, model, phases=[Phase(name="d", run=drafts)], entry="d")
    assert (await ask(runtime, agent))[1].type == "completed"
    assert (await (await runtime.compact(agent)).wait()).type == "completed"


@on_one_store
async def test_a_garbled_stream_is_part_of_an_outage_unless_it_stays_so(runtime, model):
    garbled = Raw(b'data: {"choices": [{"delta": {"content": "He\n\n')
    model.add(*[DOWN] * 6, garbled, "hello", *[garbled] * 5)
    agent = await make_agent(runtime, model)
    assert [(await ask(runtime, agent))[1].type for _ in range(2)] == ["completed", "failed"]


@on_one_store
@pytest.mark.parametrize("failures", [1, 6])
async def test_a_cut_reply_is_not_paid_for_again_after_an_outage(runtime, model, failures):
    model.add(["Hel", Stop("length")], *[DOWN] * failures, "lo")
    agent = await make_agent(runtime, model)
    run, boundary = await ask(runtime, agent)
    assert (boundary.outcome.message, (await run.snapshot()).step_count) == ("Hello", 2)
    assert [message.text for message in await runtime.history(agent)][1:] == ["Hello"]


@on_one_store
async def test_of_many_calls_in_one_run_only_one_keeps_trying(runtime):
    async def drafts(ctx):
        return "".join(await asyncio.gather(*(ctx.model(f"Draft {n}.") for n in range(4))))

    outage = iter([DOWN] * 26)
    with ScriptedModel(respond=lambda request: next(outage, "x")) as model:
        agent = await make_agent(runtime, model, phases=[Phase(name="d", run=drafts)], entry="d")
        assert (await ask(runtime, agent))[1].outcome.message == "xxxx"
    tries = sorted(sum(f"Draft {n}." in request.last for request in model.requests) for n in range(4))
    assert max(tries[:3]) <= 6 < tries[3]


# Falling back


@on_one_store
@pytest.mark.parametrize(("first", "second"), [(a, b) for a in PROTOCOLS for b in PROTOCOLS if a != b])
async def test_another_protocol_takes_over_in_a_tool_loop_with_thinking(runtime, first, second):
    work = tool(name="work")(lambda n: f"did {n}")
    with (
        ScriptedModel([Thinking("Mine."), Call("work", n=1)], DOWN, "done", strict=True) as own,
        ScriptedModel([Thinking("Theirs."), Call("work", n=2)], strict=True) as spare,
    ):
        models = [own.config(first, thinking="low", api_key="own-key-12345"), spare.config(second, thinking="low")]
        agent = await make_agent(runtime, models, tools=[work])
        run, boundary = await ask(runtime, agent)
    assert (boundary.outcome.message, own.requests[-1].results) == ("done", ["did 1", "did 2"])
    assert b"Mine." not in spare.requests[0].raw and "own-key" not in str(spare.requests[0].headers)
    assert b"Mine." in own.requests[-1].raw and b"Theirs." not in own.requests[-1].raw
    assert [m.origin.split()[0] for m in await runtime.history(agent) if m.origin] == [first, second, first]
    assert await timers(runtime, run) == 0


@on_one_store
@pytest.mark.parametrize("trouble", [DOWN, LATER, ["No.", Stop("refusal")]], ids=["outage", "limit", "refusal"])
async def test_a_later_model_answers_without_any_wait(runtime, model, trouble):
    model.add("hello")
    with ScriptedModel(trouble) as own:
        agent = await make_agent(runtime, [own.config(), model.config()])
        run = await runtime.start(agent, "go")
        assert await run.result() == "hello"
    assert [message.text for message in await runtime.history(agent)] == ["go", "hello"]


@on_one_store
@pytest.mark.parametrize(
    "trouble",
    [DOWN, HttpError(401), [Stop("refusal")], HttpError(413), ["And", Stop("length")]],
    ids=["outage", "key", "refusal", "overflow", "cut"],
)
async def test_when_the_later_model_is_no_help_the_first_is_waited_for(runtime, model, trouble):
    model.add(*[DOWN] * 6, "hello")
    with ScriptedModel(respond=lambda request: trouble) as spare:
        run = await runtime.start(await make_agent(runtime, [model.config(), spare.config()]), "go")
        assert await run.result() == "hello"


@on_one_store
async def test_a_wrong_setting_is_not_hidden_by_a_later_model_and_all_refusals_are_reported(runtime, model):
    model.add(HttpError(401), ["Not me.", Stop("refusal")])
    with ScriptedModel(["Nor me.", Stop("refusal")]) as spare:
        agents = [await make_agent(runtime, [model.config(), spare.config()]) for _ in range(2)]
        wrong, refused = [(await ask(runtime, agent))[1].failure for agent in agents]
    assert (wrong.code, refused.code) == ("configuration_unavailable", "model_refused")
    assert "Not me." in refused.message and "Nor me." in refused.message


@on_one_store
@pytest.mark.parametrize(("models", "problem"), [([], "at least 1"), (["openai/gpt-4o", "gpt-4o"], r"model\.1: write")])
async def test_a_bad_list_of_models_is_refused_by_position(runtime, models, problem):
    with pytest.raises(InvalidArgument, match=problem):
        await runtime.create_agent({"model": models})


@on_one_store
@pytest.mark.parametrize("trouble", [LATER, Stream(Pause(1.0), "late")], ids=["limit", "silence"])
async def test_a_model_that_hangs_or_wants_a_rest_is_not_tried_first_at_every_step(runtime, model, trouble):
    model.add(Call("work", n=1), "done")
    with ScriptedModel(trouble) as own:
        work = tool(name="work")(lambda n: n)
        agent = await make_agent(runtime, [own.config(timeout=0.5), model.config()], tools=[work])
        assert (await ask(runtime, agent))[1].outcome.message == "done"
    assert len(own.requests) == 1


@on_one_store
async def test_a_model_that_refused_is_not_asked_again_after_each_wait(runtime, model):
    model.add(*[DOWN] * 7, "hello")
    with ScriptedModel(["No.", Stop("refusal")]) as own:
        run, boundary = await ask(runtime, await make_agent(runtime, [own.config(), model.config()]))
    assert (boundary.outcome.message, (await run.snapshot()).step_count) == ("hello", 2)
