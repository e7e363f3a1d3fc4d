"""A doubt outlives its Run, and holds the next call of its tool for a person."""

import asyncio
import contextlib
import threading

import pytest

from rowan_temporal import InvalidArgument, Phase, RunStateConflict, ToolResult, tool
from rowan_temporal.testing import Call, HttpError, Pause, Stream
from tests.activities.doubts import REFUND, Bank, doubt, held, shown
from tests.support import ask, call_states, make_agent, on_one_store, until

A1 = {"order": "A1"}
HELPER = {"name": "helper", "prompt": "Help."}
BOSS = {"name": "boss", "prompt": "Delegate.", "agents": ["helper"]}
DELEGATE = Call("helper", task="refund A1")


async def with_helper(runtime, model, *tools):
    return await make_agent(runtime, model, tools=tools, agents=[HELPER, BOSS], definition="boss")


async def unresolved_runs(runtime):
    return [run.id for run in (await runtime.list_runs(unresolved=True)).items]


async def test_a_queued_run_that_asks_again_waits_for_a_person_who_is_shown_the_doubt(runtime, model):
    bank = Bank("hangs")
    model.add(REFUND, REFUND)
    agent = await make_agent(runtime, model, tools=[bank.tool(timeout=0.2)])
    first, second = await runtime.start(agent, "Refund me."), await runtime.start(agent, "Hello?")
    (call_id,) = (await first.wait()).failure.tool_call_ids
    boundary = await second.wait()

    assert len(bank.paid) == 1
    (question,) = boundary.interactions
    assert question.kind == "permission" and shown(question) == [(call_id, A1)]
    assert all(text in question.prompt for text in (call_id, '{"order": "A1"}', "timed out"))
    assert (await first.snapshot()).unresolved == [call_id]
    assert await unresolved_runs(runtime) == [first.id]
    assert [run.id for run in (await runtime.list_runs(unresolved=False)).items] == [second.id]


async def test_a_denial_keeps_the_hold_and_one_approval_lifts_it(runtime, model):
    bank = Bank("drops")
    agent = await make_agent(runtime, model, tools=[bank.tool()])
    call_id = await doubt(runtime, model, agent)
    run, question = await held(runtime, model, agent, REFUND, REFUND, REFUND, "done")
    await run.respond_interaction(question.id, False)
    (again,) = (await run.wait()).interactions
    assert (len(bank.paid), shown(again)) == (1, [(call_id, A1)])

    await run.respond_interaction(again.id, True)
    assert (await run.wait()).type == "completed"
    assert len(bank.paid) == 3
    assert len(await unresolved_runs(runtime)) == 1  # Nobody has found out what became of the first.


@pytest.mark.parametrize("result", ["Refund R7 was paid", ToolResult(ok=False, content="not in the books")])
async def test_resolving_lifts_the_hold_and_tells_the_model(runtime, model, result):
    bank = Bank("drops")
    agent = await make_agent(runtime, model, tools=[bank.tool()])
    call_id = await doubt(runtime, model, agent)
    await runtime.resolve_tool_call(call_id, result)
    assert await unresolved_runs(runtime) == []
    model.add(REFUND, "done")
    assert (await ask(runtime, agent))[1].type == "completed"
    assert f"A person has checked tool call {call_id}" in model.requests[-1].text


@on_one_store
async def test_other_tools_other_agents_and_talking_go_on(runtime, model):
    bank = Bank("drops")
    agent = await make_agent(runtime, model, tools=[bank.tool(), tool(name="email")(lambda: "sent")])
    await doubt(runtime, model, agent)
    stranger = await runtime.create_agent({"model": model.config(), "resource_view": {"tools": ["test"]}})
    model.add(Call("email"), "I have told them.", REFUND, "done")
    assert [(await ask(runtime, who))[1].type for who in (agent, stranger)] == ["completed"] * 2


async def test_a_model_that_has_not_heard_a_finding_is_still_held(runtime, model):
    bank = Bank("drops")
    agent = await make_agent(runtime, model, tools=[bank.tool()])
    call_id = await doubt(runtime, model, agent)
    run, question = await held(runtime, model, agent, REFUND, REFUND, "I give up.")
    await runtime.resolve_tool_call(call_id, "Refund R7 was paid")
    assert (await run.snapshot()).interactions == [question]

    await run.respond_interaction(question.id, False)
    (again,) = (await run.wait()).interactions
    assert "Refund R7 was paid" in again.prompt
    await run.respond_interaction(again.id, False)
    assert ((await run.wait()).type, len(bank.paid)) == ("completed", 1)

    model.add(Call("refund", order="B2"), "done")
    assert (await ask(runtime, agent))[1].type == "completed"


async def test_the_hold_covers_forks_made_before_and_after_and_outlives_their_source(runtime, model):
    bank = Bank("drops")
    agent = await make_agent(runtime, model, tools=[bank.tool()])
    early = await runtime.fork_agent(await runtime.fork_agent(agent))
    call_id = await doubt(runtime, model, agent)
    rewound = await runtime.fork_agent(agent, at=(await runtime.history(agent))[0].id)
    late = await runtime.fork_agent(agent)
    await runtime.delete_agent(agent)
    await runtime.prune(older_than=0)
    for fork in (early, rewound, late):
        run, question = await held(runtime, model, fork)
        assert shown(question) == [(call_id, A1)]
        await run.cancel()
    assert len(bank.paid) == 1

    await runtime.resolve_tool_call(call_id, "Refund R7 was paid")
    model.add("hello", REFUND, "done")
    assert [(await ask(runtime, fork))[1].type for fork in (late, early)] == ["completed"] * 2
    assert ["R7" in request.text for request in model.requests[-3:-1]] == [True, False]  # Only one had seen the call.


@on_one_store
async def test_an_approval_given_without_the_doubt_does_not_count(runtime, model):
    bank = Bank("drops")
    agent = await make_agent(runtime, model, tools=[bank.tool()], approve=["refund"])
    fork = await runtime.fork_agent(agent)
    waiting, plain = await held(runtime, model, agent)
    failing, question = await held(runtime, model, fork)
    await failing.respond_interaction(question.id, True)
    (call_id,) = (await failing.wait()).failure.tool_call_ids

    await waiting.respond_interaction(plain.id, True)
    (again,) = (await waiting.wait()).interactions
    assert (len(bank.paid), shown(plain), shown(again)) == (1, [], [(call_id, A1)])
    model.add("done")
    await waiting.respond_interaction(again.id, True)
    assert ((await waiting.wait()).type, len(bank.paid)) == ("completed", 2)


@on_one_store
async def test_a_call_that_was_suspended_when_the_doubt_arose_is_held(runtime, model):
    bank = Bank("suspends", "drops")
    agent = await make_agent(runtime, model, tools=[bank.tool()])
    model.add(REFUND)
    run, waiting = await ask(runtime, await runtime.fork_agent(agent))
    call_id = await doubt(runtime, model, agent)
    await run.respond_interaction(waiting.interactions[0].id, "savings")
    assert shown((await run.wait()).interactions[0]) == [(call_id, A1)]


@on_one_store
async def test_a_cancelled_call_holds_a_code_phase_and_survives_a_new_configuration(runtime, model):
    async def pay(ctx):
        return str((await ctx.call_tool("refund", A1)).content)

    bank = Bank("hangs")
    model.add(REFUND)
    agent = await make_agent(runtime, model, tools=[bank.tool()], phases=[Phase(name="pay", run=pay)])
    run = await runtime.start(agent, "go")
    await until(lambda: bank.paid)
    await run.cancel()
    definition = {"name": "assistant", "phases": {"entry_phase_id": "pay"}}
    view = {"tools": ["test"], "phases": ["test"]}
    await runtime.update_agent_config(agent, {"model": model.config(), "definition": definition, "resource_view": view})
    assert shown((await ask(runtime, agent))[1].interactions[0]) == [(bank.paid[0], A1)]


@on_one_store
async def test_a_hold_that_nobody_answers_in_time_denies_the_call(runtime, model):
    bank = Bank("drops")
    agent = await make_agent(runtime, model, tools=[bank.tool()], approval_timeout=0.2)
    await doubt(runtime, model, agent)
    model.add(REFUND, "sorry")
    run = await runtime.start(agent, "again")
    assert (await call_states(run), len(bank.paid)) == ([("refund", "pending", "failed")], 1)


@pytest.mark.parametrize("resolved", ["the sub-agent's call", "the delegating call"])
async def test_a_sub_agents_doubt_holds_the_tool_that_ran_for_the_whole_family(runtime, model, resolved):
    bank = Bank("drops")
    agent = await with_helper(runtime, model, bank.tool())
    model.add(DELEGATE)
    delegating = await doubt(runtime, model, agent)
    for steps in ([REFUND], [DELEGATE, REFUND]):
        run, question = await held(runtime, model, agent, *steps)
        assert shown(question) == [(bank.paid[0], A1)]
        await run.cancel()
    cancelled = (await run.snapshot()).unresolved

    await runtime.resolve_tool_call(delegating if resolved == "the delegating call" else bank.paid[0], "paid")
    assert (await unresolved_runs(runtime), len(cancelled)) == ([run.id], 1)
    model.add(DELEGATE, REFUND, "refunded", "done")
    assert (await ask(runtime, agent))[1].type == "completed"


@pytest.mark.parametrize("mishap", ["hangs", None], ids=["while it pays", "after it has paid"])
async def test_a_run_queued_behind_a_cancelled_parent_does_not_repeat_its_sub_agents_refund(runtime, model, mishap):
    bank, never = Bank(mishap), threading.Event()
    agent = await with_helper(runtime, model, bank.tool())
    model.add(DELEGATE, REFUND, *[] if mishap else [Stream("Refunded", Pause(never))], REFUND)
    parent, following = await runtime.start(agent, "Refund me."), await runtime.start(agent, "Hello?")
    await until(lambda: bank.paid and len(model.requests) == (2 if mishap else 3))
    await parent.cancel()
    boundary = await following.wait()
    never.set()
    assert len(bank.paid) == 1
    assert shown(boundary.interactions[0]) == [(bank.paid[0], A1)]


@on_one_store
async def test_a_parent_is_told_what_its_failed_sub_agent_had_done(runtime, model):
    agent = await with_helper(runtime, model, Bank().tool(), tool(name="look", read_only=True)(lambda: "seen"))
    model.add(DELEGATE, Call("look"), REFUND, HttpError(400, "bad request"), "done")
    await ask(runtime, agent)
    assert "these tools took effect: refund." in model.requests[-1].last


@on_one_store
@pytest.mark.parametrize("way", ["branch", "code", "sub-agent"])
async def test_the_model_is_told_of_effects_outside_its_conversation_in_work_that_failed(runtime, model, way):
    async def pay_and_fail(ctx):
        await (ctx.delegate("Refund A1.") if way == "sub-agent" else ctx.call_tool("refund", A1))
        raise RuntimeError("after paying")

    async def idle(ctx):
        return "nothing to do"

    phases = [Phase(name="pay", run=pay_and_fail), Phase(name="idle", run=idle)]
    routes = ["pay", "idle"] if way == "branch" else ["pay"]
    model.add(Call("route", decision=[{"phase": name} for name in routes]))
    model.add(*[REFUND, "refunded"] * (way == "sub-agent"), "done")
    agent = await make_agent(runtime, model, tools=[Bank().tool()], phases=phases)
    for _ in range(1 if way == "branch" else 2):
        await ask(runtime, agent)
    assert "these tools took effect: refund." in model.requests[-1].text


@on_one_store
async def test_a_phase_that_stops_waiting_for_a_call_cannot_silently_make_it_again(runtime, model):
    paid = []

    async def refund(order: str):
        paid.append(order)
        await asyncio.sleep(1)

    async def impatient(ctx):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ctx.call_tool("refund", A1), 0.5)
        return str([(await ctx.call_tool("refund", A1)).ok for _ in range(2)])

    agent = await make_agent(runtime, model, tools=[refund], phases=[Phase(name="p", run=impatient)], entry="p")
    run, boundary = await ask(runtime, agent)
    assert len(paid) == 1
    (question,) = boundary.interactions
    assert "stopped waiting" in question.prompt and shown(question)[0][1] == A1
    await run.respond_interaction(question.id, True)
    assert ((await run.wait()).outcome.message, len(paid)) == ("[True, True]", 3)


@on_one_store
async def test_a_tool_that_suspended_with_a_checkpoint_is_in_doubt_when_its_run_ends(runtime, model):
    async def refund(order: str, ctx):
        ctx.interaction.request(prompt="Email a receipt?")
        await ctx.interaction.suspend(checkpoint={"paid": True})

    model.add(REFUND)
    agent = await make_agent(runtime, model, tools=[refund])
    run, _ = await ask(runtime, agent)
    await run.cancel()
    assert shown((await held(runtime, model, agent))[1]) == [(*(await run.snapshot()).unresolved, A1)]


@on_one_store
async def test_a_delegating_call_stays_listed_while_it_holds_another_tool(runtime, model):
    bank = Bank("drops")
    agent = await with_helper(runtime, model, bank.tool(), tool(name="email")(lambda: "sent"))
    model.add(DELEGATE, Call("email"))
    delegating = await doubt(runtime, model, agent)
    await runtime.resolve_tool_call(bank.paid[0], "paid")
    assert [run.unresolved for run in (await runtime.list_runs(unresolved=True)).items] == [[delegating]]
    await runtime.resolve_tool_call(delegating, "It emailed and paid.")
    model.add(Call("email"), "done")
    assert (await ask(runtime, agent))[1].type == "completed"


@on_one_store
async def test_only_an_indeterminate_call_can_be_resolved_and_only_one_way(runtime, model):
    bank = Bank(None, "drops")
    agent = await make_agent(runtime, model, tools=[bank.tool()])
    model.add(REFUND)
    call_id = await doubt(runtime, model, agent)
    with pytest.raises(RunStateConflict, match="completed"):
        await runtime.resolve_tool_call(bank.paid[0], "paid")
    with pytest.raises(InvalidArgument, match="unresolved"):
        await runtime.resolve_tool_call("call_nothing", "paid")
    with pytest.raises(InvalidArgument, match="ok=False"):
        await runtime.resolve_tool_call(call_id, False)
    await asyncio.gather(*(runtime.resolve_tool_call(call_id, "paid") for _ in range(3)))
    with pytest.raises(RunStateConflict, match="differently"):
        await runtime.resolve_tool_call(call_id, ToolResult(ok=False))
