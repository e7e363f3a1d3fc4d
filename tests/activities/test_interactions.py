import asyncio
import time

import pytest
from temporalio.api.enums.v1 import EventType

from rowan_temporal import InteractionConflict, InvalidArgument, tool
from rowan_temporal.testing import Call, ScriptedModel
from tests.support import ask, call_states, events_of, histories, make_agent, scheduled, until

SIGNALED = EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(quick=True)
    async def pay(cents: int):
        paid.append(cents)
        return "paid"

    return pay


async def test_three_approvals_answered_backwards_each_run_once(runtime, open_runtime, model, pay, paid):
    model.add([Call("pay", cents=n) for n in (1, 2, 3)], "done")
    started, waiting = await ask(runtime, await make_agent(runtime, model, tools=[pay], approve=["pay"]))
    run = (await open_runtime(worker=False)).run(started.id)
    first, second, third = waiting.interactions
    assert [(i.kind, i.payload["args"]) for i in waiting.interactions] == [
        ("permission", {"cents": n}) for n in (1, 2, 3)
    ]
    assert '"cents": 1' in first.prompt

    async def status_says_waiting():
        status = await run.status()
        return status.state == "input_required" and status.interaction_ids

    assert await until(status_says_waiting) == [first.id, second.id, third.id]

    await run.respond_interaction(third.id, True, metadata={"by": "finance"})
    await run.respond_interaction(third.id, True)
    assert (await run.wait()).interactions == (await run.snapshot()).interactions == [first, second]
    for interaction_id, answer in ((third.id, False), ("unknown", True)):
        with pytest.raises(InteractionConflict):
            await run.respond_interaction(interaction_id, answer)
    for answer in ("yes", 1, None):
        with pytest.raises(InvalidArgument, match="does not fit"):
            await run.respond_interaction(second.id, answer)
    await run.respond_interaction(second.id, cancel=True, reason="too much")
    assert paid == []
    await run.respond_interaction(first.id, True)

    assert (await run.wait()).type == "completed"
    await run.respond_interaction(first.id, True)
    assert (paid, "too much" in model.requests[1].results[1]) == ([1, 3], True)
    assert (await events_of(run, "interaction_resolved"))[0].answer_metadata == {"by": "finance"}
    states = [event.to_state for event in await events_of(run, "run_state_changed")]
    assert states == ["queued", "running", "input_required", "queued", "running", "completed"]
    (history,) = await histories(runtime, run)
    signals = [e.workflow_execution_signaled_event_attributes for e in history.events if e.event_type == SIGNALED]
    assert {signal.signal_name for signal in signals} == {"respond_interaction"}
    assert all(any(i.id.encode() in s.input.payloads[0].data for s in signals) for i in waiting.interactions)
    assert scheduled(history).count("rowan.tool") >= 2  # An approved call is a regular activity, however quick.


async def test_a_signal_sent_straight_to_temporal_is_validated_and_stored(runtime, model, pay, paid):
    model.add(Call("pay", cents=1), Call("pay", cents=2), "done")
    run, waiting = await ask(runtime, await make_agent(runtime, model, tools=[pay], approve=["pay"]))
    handle, question = runtime.temporal.get_workflow_handle(run.id), waiting.interactions[0].id
    for rubbish in ([], [5], [{"id": question}], [question, "yes"], [{"interaction_id": "other", "input": True}]):
        await handle.signal("respond_interaction", args=rubbish)
    await handle.signal("respond_interaction", {"interaction_id": question, "input": True})

    async def next_question():
        ids = [interaction.id for interaction in (await run.wait()).interactions]
        return ids != [question] and ids[0]

    await handle.signal("respond_interaction", args=[await until(next_question), False, False, "no"])
    assert [(event.input, event.reason) for event in await events_of(run, "interaction_resolved")] == [
        (True, None),
        (False, "no"),
    ]
    assert paid == [1]


async def test_a_waiting_run_holds_back_later_ones_and_keeps_its_place(runtime, model, pay):
    model.add(Call("pay", cents=1), "first", "second")
    agent = await make_agent(runtime, model, tools=[pay], approve=["pay"])
    run, waiting = await ask(runtime, agent)
    later = await runtime.start(agent, "True")
    assert ((await later.snapshot()).state, await run.wait()) == ("queued", waiting)
    await run.respond_interaction(waiting.interactions[0].id, True)
    assert [(await each.wait()).outcome.message for each in (later, run)] == ["second", "first"]


async def test_an_observer_that_edits_an_event_cannot_change_what_was_approved(runtime, model, pay, paid):
    model.add(Call("pay", cents=5), "done")
    run, waiting = await ask(runtime, await make_agent(runtime, model, tools=[pay], approve=["pay"]))
    for event in await run.events():
        for call in event.message.tool_calls if event.kind == "message_committed" else ():
            call.args["cents"] = 5000
    await run.respond_interaction(waiting.interactions[0].id, True)
    await run.wait()
    assert paid == [5]


async def test_an_approval_expires_into_a_denial(runtime, model, pay, paid):
    model.add(Call("pay", cents=1), "done")
    run = await runtime.start(
        await make_agent(runtime, model, tools=[pay], approve=["pay"], approval_timeout=0.3), "go"
    )
    (expired,) = await events_of(run, "interaction_resolved")
    with pytest.raises(InteractionConflict, match="expired"):
        await run.respond_interaction(expired.interaction_id, True)
    assert (paid, "in time" in model.requests[1].results[0]) == ([], True)


@pytest.mark.parametrize("rival", ["timeout", "cancel"])
async def test_an_answer_that_races_is_told_whether_it_won(runtime, open_runtime, pay, paid, rival):
    thin = await open_runtime(worker=False)

    async def race(n):
        run = await runtime.start(agents[n], str(n))
        async for event in run.observe():
            if event.kind == "run_state_changed" and event.interactions:
                break
        else:
            return None
        await asyncio.sleep(event.interactions[0].expires_at - time.time() + 0.02 * (n - 5) if timeout else 0)
        rivals = [run.cancel()] if rival == "cancel" else []
        answer = thin.run(run.id).respond_interaction(event.interactions[0].id, True)
        outcome = (await asyncio.gather(answer, *rivals, return_exceptions=True))[0]
        (resolved,) = await events_of(run, "interaction_resolved")
        assert isinstance(outcome, InteractionConflict | None)
        assert (outcome is None) == (resolved.input is True) == (not resolved.cancelled)
        assert paid.count(n) <= (outcome is None) if rival == "cancel" else paid.count(n) == (outcome is None)
        return True

    with ScriptedModel(respond=lambda call: "done" if call.results else Call("pay", cents=int(call.last))) as model:
        timeout = 4 if rival == "timeout" else None
        agents = [
            await make_agent(runtime, model, tools=[pay], approve=["pay"], approval_timeout=timeout) for _ in range(8)
        ]
        assert any(await asyncio.gather(*map(race, range(8))))


async def test_a_tool_suspends_and_is_entered_again_with_its_answers(runtime, model):
    entries = []

    @tool
    async def book(ctx):
        driver = ctx.interaction
        entries.append((driver.checkpoint(), driver.answers()))
        driver.request(id="seats", kind="elicitation", prompt="How many?", schema={"type": "integer"})
        if driver.pending() or driver.answers()["seats"] > 4:
            await driver.suspend(checkpoint=len(entries))
        return driver.answers()

    model.add(Call("book"), "done")
    run, _ = await ask(runtime, await make_agent(runtime, model, tools=[book]))
    for seats in (9, 2):
        await run.respond_interaction((await run.wait()).interactions[0].id, seats)
    await run.wait()

    assert entries == [(None, {}), (1, {"seats": 9}), (2, {"seats": 2})]
    assert await call_states(run) == [("book", "pending", *("running", "suspended") * 2, "running", "completed")]


async def test_cancelling_a_suspended_tool_fails_it(runtime, model):
    async def wait(ctx):
        ctx.interaction.request(prompt="?")
        await ctx.interaction.suspend()

    model.add(Call("wait"))
    run, _ = await ask(runtime, await make_agent(runtime, model, tools=[wait]))
    await run.cancel()
    assert await call_states(run) == [("wait", "pending", "running", "suspended", "failed")]
