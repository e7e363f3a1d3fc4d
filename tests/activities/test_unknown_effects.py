"""What becomes of one call whose effect is unknown: later attempts, `confirm`, and `on_indeterminate="ask"`."""

import asyncio

import pytest

from rowan_temporal import InvalidArgument, Phase, ToolContext, ToolError, ToolResult, tool
from rowan_temporal.activities import confirming
from rowan_temporal.testing import Call
from tests.activities.doubts import REFUND, Bank, held, shown
from tests.support import ask, call_states, events_of, make_agent, on_one_store, until

# Later attempts


async def test_an_error_after_an_attempt_that_may_have_paid_leaves_the_call_indeterminate(runtime, model):
    bank = Bank("hangs", "unreachable")
    model.add(REFUND)
    run, boundary = await ask(
        runtime, await make_agent(runtime, model, tools=[bank.tool(idempotent=True, timeout=0.2)])
    )
    assert await call_states(run) == [("refund", "pending", "running", "indeterminate")]
    assert "timed out" in boundary.failure.message and "cannot connect" in boundary.failure.message


@on_one_store
@pytest.mark.parametrize("ending", ["fails", "is cancelled"])
async def test_a_doubt_is_kept_while_a_later_attempt_is_suspended(runtime, model, ending):
    bank = Bank("drops", "suspends", "unreachable")
    model.add(REFUND)
    run, waiting = await ask(runtime, await make_agent(runtime, model, tools=[bank.tool(idempotent=True)]))
    await (run.respond_interaction(waiting.interactions[0].id, "x") if ending == "fails" else run.cancel())
    assert (await call_states(run))[0][-1] == "indeterminate"


@on_one_store
async def test_a_doubt_is_kept_when_a_closing_worker_hands_the_call_on(open_runtime, model):
    bank = Bank("hangs", "unreachable")
    model.add(REFUND)
    first, second = await open_runtime(), await open_runtime(worker=False)
    run = await second.start(await make_agent(first, model, tools=[bank.tool(idempotent=True)]), "go")
    await until(lambda: bank.paid)
    await first.close(grace=0)
    await open_runtime(bootstrap=lambda r: r.load_tools(source_id="test", values=[bank.tool(idempotent=True)]))
    assert (await call_states(run))[0][-1] == "indeterminate"


@on_one_store
async def test_a_first_attempt_that_reports_a_failure_is_only_a_failure(runtime, model):
    model.add(REFUND, "sorry")
    run, _ = await ask(runtime, await make_agent(runtime, model, tools=[Bank("unreachable").tool(idempotent=True)]))
    assert await call_states(run) == [("refund", "pending", "running", "failed")]


# confirm


async def test_what_confirm_finds_is_the_calls_result_and_hooks_see_it(open_runtime, model):
    bank, looked, heard = Bank("hangs"), [], []

    def find(args, ctx):
        looked.append((args, ctx.tool_call_id, ctx.run_metadata))
        return {"refund": "R7"}

    def audit(api):
        api.on("after_tool_call", lambda event: heard.append(event.result.content))

    runtime = await open_runtime(bootstrap=lambda r: r.load_extensions(source_id="audit", values=[audit]))
    model.add(REFUND, "done")
    agent = await make_agent(runtime, model, tools=[bank.tool(confirm=find, timeout=0.2)])
    run, boundary = await ask(runtime, agent, metadata={"tenant": 1})
    assert (boundary.type, model.requests[1].results, heard) == ("completed", ['{"refund": "R7"}'], [{"refund": "R7"}])
    assert looked == [({"order": "A1"}, bank.paid[0], {"tenant": 1})]
    assert (await call_states(run), (await run.snapshot()).unresolved) == (
        [("refund", "pending", "running", "completed")],
        [],
    )


def raises(error):
    def find(args, ctx):
        raise error

    return find


async def hangs(args, ctx):
    await asyncio.Event().wait()


NOTHING = [None, False, 0, "", [], {}, iter([]), {"ok": False}, ToolResult(ok=False, content="no such refund")]


@on_one_store
async def test_a_confirm_that_finds_nothing_proves_nothing(runtime, model, monkeypatch):
    monkeypatch.setattr(confirming, "CONFIRM_SECONDS", 0.3)
    finders = [lambda args, ctx, value=value: value for value in NOTHING]
    for find in [*finders, raises(ToolError("none")), raises(OSError()), raises(SystemExit()), hangs]:
        model.add(REFUND)
        _, boundary = await ask(runtime, await make_agent(runtime, model, tools=[Bank("drops").tool(confirm=find)]))
        assert boundary.failure.code == "tool_indeterminate"


@on_one_store
async def test_confirm_is_asked_only_when_the_effect_is_unknown(runtime, model):
    looked = []
    bank = Bank(None, "unreachable", "drops", "unreachable")
    model.add(REFUND, REFUND, REFUND, "done")
    refund = bank.tool(idempotent=True, confirm=lambda args, ctx: looked.append(ctx.tool_call_id) or "found")
    await ask(runtime, await make_agent(runtime, model, tools=[refund]))
    assert (model.requests[-1].results, looked) == (["refunded", "cannot connect", "found"], bank.paid[1:])


@on_one_store
@pytest.mark.parametrize("way", ["cancel", "terminate", "close"])
async def test_a_call_that_is_cut_short_is_confirmed_too(open_runtime, model, way):
    bank = Bank("hangs")
    refund = bank.tool(confirm=lambda args, ctx: "found")
    model.add(REFUND, *["done"] * (way == "close"))
    worker, client = await open_runtime(), await open_runtime(worker=False)
    run = await client.start(await make_agent(worker, model, tools=[refund]), "go")
    await until(lambda: bank.paid)
    if way == "close":
        await worker.close(grace=0)
        await open_runtime(bootstrap=lambda r: r.load_tools(source_id="test", values=[refund]))
    else:
        await (run.cancel() if way == "cancel" else client.temporal.get_workflow_handle(run.id).terminate())
    assert (await call_states(run), len(bank.paid)) == ([("refund", "pending", "running", "completed")], 1)


def test_a_confirm_that_cannot_be_called_is_refused_at_once():
    with pytest.raises(InvalidArgument, match=r"must take \(args, ctx\)"):
        Bank().tool(confirm=lambda order: True)


# on_indeterminate="ask"


async def asking(runtime, model, bank, **options):
    """A Run that waits for its refund to be resolved, and its question."""
    tools = [bank.tool(), *options.pop("tools", ())]
    run, boundary = await ask(runtime, await make_agent(runtime, model, tools=tools, on_indeterminate="ask", **options))
    (question,) = boundary.interactions
    assert (question.kind, question.tool_call_id, question.payload["args"]) == ("resolution", bank.paid[0], REFUND.args)
    return run, question


async def test_the_same_run_goes_on_with_what_a_person_found(runtime, open_runtime, model):
    bank, sent = Bank("drops"), []
    model.add([REFUND, Call("email")], "done", "hello")
    run, question = await asking(runtime, model, bank, tools=[tool(name="email")(lambda: sent.append(1) or "sent")])
    snapshot = await run.snapshot()
    following = await runtime.start(snapshot.agent_id, "Hello?")
    assert (snapshot.unresolved, sent) == ([question.tool_call_id], [])
    assert [found.id for found in (await runtime.list_runs(unresolved=True)).items] == [run.id]
    assert (await following.snapshot()).state == "queued"

    client = await open_runtime(worker=False)
    for _ in range(2):
        await client.resolve_tool_call(question.tool_call_id, "Refund R7 was paid", metadata={"by": "finance"})
    assert [(await each.wait()).outcome.message for each in (run, following)] == ["done", "hello"]
    assert (model.requests[1].results, len(bank.paid)) == (["Refund R7 was paid", "sent"], 1)
    assert (await call_states(run))[0] == ("refund", "pending", "running", "indeterminate")
    assert [event.answer_metadata for event in await events_of(run, "tool_call_resolved")] == [{"by": "finance"}]
    assert (await runtime.list_runs(unresolved=True)).items == []


@on_one_store
async def test_a_call_that_is_found_to_have_failed_may_be_made_again(runtime, model):
    bank = Bank("drops")
    model.add(REFUND, REFUND, "done")
    run, question = await asking(runtime, model, bank)
    await runtime.resolve_tool_call(question.tool_call_id, ToolResult(ok=False, content="not in the books"))
    assert ((await run.wait()).type, model.requests[-1].results) == ("completed", ["not in the books", "refunded"])


@on_one_store
async def test_a_plain_yes_does_not_resolve_a_call(runtime, model):
    model.add(REFUND, "done")
    run, question = await asking(runtime, model, Bank("drops"))
    for answer in (True, False, "y", {"content": "paid"}):
        with pytest.raises(InvalidArgument, match="resolve_tool_call"):
            await run.respond_interaction(question.id, answer)
    await run.respond_interaction(question.id, {"ok": True, "content": "paid"})
    assert ((await run.wait()).type, model.requests[-1].results) == ("completed", ["paid"])


@pytest.mark.parametrize("way", ["decline", "cancel"])
async def test_a_run_that_ends_unresolved_leaves_its_doubt_and_its_hold(runtime, model, way):
    model.add(REFUND)
    run, question = await asking(runtime, model, Bank("drops"))
    await (run.cancel() if way == "cancel" else run.respond_interaction(question.id, cancel=True))
    assert (await events_of(run))[-1].to_state == ("cancelled" if way == "cancel" else "failed")
    snapshot = await run.snapshot()
    assert snapshot.unresolved == [question.tool_call_id]
    _, hold = await held(runtime, model, snapshot.agent_id)
    assert shown(hold) == [(question.tool_call_id, REFUND.args)]
    assert "Outcome unknown" in model.requests[-1].results[0]


async def test_a_code_phases_call_returns_what_a_person_found(runtime, model):
    async def pay(ctx):
        return {"payload": (await ctx.call_tool("refund", REFUND.args)).content, "message": "paid"}

    run, question = await asking(runtime, model, Bank("drops"), phases=[Phase(name="pay", run=pay)], entry="pay")
    await runtime.resolve_tool_call(question.tool_call_id, {"refund": "R7"})
    assert (await run.wait()).outcome.payload == {"refund": "R7"}


@on_one_store
async def test_a_code_phase_that_stops_waiting_for_a_resolution_fails(runtime, model):
    async def pay(ctx):
        try:
            await asyncio.wait_for(ctx.call_tool("refund", REFUND.args), 1.5)
        except TimeoutError:
            return "Refunded, surely."

    run, question = await asking(runtime, model, Bank("drops"), phases=[Phase(name="pay", run=pay)], entry="pay")
    assert (await events_of(run))[-1].failure.tool_call_ids == [question.tool_call_id]


async def test_a_sub_agents_question_is_resolved_from_its_parent(runtime, model):
    agents = [{"name": "helper", "prompt": "Help."}, {"name": "boss", "prompt": "Delegate.", "agents": ["helper"]}]
    model.add(Call("helper", task="refund A1"), REFUND, "It is refunded.", "done")
    run, question = await asking(runtime, model, Bank("drops"), agents=agents, definition="boss")
    assert (await run.snapshot()).unresolved == [question.tool_call_id]
    await runtime.resolve_tool_call(question.tool_call_id, "paid")
    assert ((await run.wait()).outcome.message, model.requests[2].results) == ("done", ["paid"])


# Asking from a tool


@on_one_store
async def test_a_plain_function_that_suspends_does_not_go_on_to_pay(runtime, model):
    paid = []

    def refund(order: str, ctx: ToolContext):
        if not ctx.interaction.answers():
            ctx.interaction.request(kind="permission", id="sure", prompt="Refund?")
            ctx.interaction.suspend()
        paid.append(order)

    model.add(REFUND, "done")
    run, waiting = await ask(runtime, await make_agent(runtime, model, tools=[refund]))
    assert (waiting.type, paid) == ("input_required", [])
    await run.respond_interaction("sure", True)
    assert ((await run.wait()).type, paid) == ("completed", ["A1"])


@on_one_store
async def test_every_tool_with_an_effect_can_be_made_to_ask(runtime, model):
    model.add([Call("look"), REFUND])
    tools = [Bank().tool(), tool(name="look", read_only=True)(lambda: "seen")]
    _, waiting = await ask(runtime, await make_agent(runtime, model, tools=tools, approve=["*"]))
    assert [question.payload["tool_name"] for question in waiting.interactions] == ["refund"]
