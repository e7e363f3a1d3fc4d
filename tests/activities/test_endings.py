"""`completed` means that the model finished its answer, whoever called it."""

import json

import pytest

from rowan_temporal import Phase, PhaseFailed, ToolError, tool
from rowan_temporal.testing import Call, HttpError, Raw, ScriptedModel, Stop, Thinking
from tests.support import ask, events_of, every_protocol, make_agent, on_one_store

pytestmark = on_one_store
CUT, REFUSED = Stop("length"), Stop("refusal")
PROMISE = "Your refund is on its way."


@tool
def refund():
    raise ToolError("The card has expired.")


def route(*phases):
    return Call("route", decision=[{"phase": phase} for phase in phases])


@every_protocol
async def test_text_from_before_a_call_is_never_the_answer(runtime, model, protocol):
    model.add([PROMISE, Call("refund")], *[Thinking("Oh dear.")] * 4)
    run, boundary = await ask(runtime, await make_agent(runtime, model.config(protocol), tools=[refund]))
    assert (boundary.type, (await run.snapshot()).step_count) == ("failed", 5)
    assert "no answer in 4 tries" in boundary.failure.message


@every_protocol
async def test_an_empty_reply_is_asked_for_again_and_leaves_no_trace(runtime, model, protocol):
    model.add([PROMISE, Call("refund")], Thinking("Oh dear."), " \n", "It failed.")
    agent = await make_agent(runtime, model.config(protocol), tools=[refund])
    assert (await ask(runtime, agent))[1].outcome.message == "It failed."
    assert [message.role for message in await runtime.history(agent)] == ["user", "assistant", "tool", "assistant"]


@every_protocol
async def test_a_refusal_fails_the_run_with_its_reason(runtime, model, protocol):
    model.add([PROMISE, Call("refund")], ["I cannot help with that.", Call("refund"), REFUSED])
    agent = await make_agent(runtime, model.config(protocol), tools=[refund])
    run, boundary = await ask(runtime, agent)
    assert boundary.failure.code == "model_refused" and "I cannot help with that." in boundary.failure.message
    assert [m.stop for m in await runtime.history(agent) if m.role == "assistant"] == ["stop", "refusal"]
    assert (await run.snapshot()).tool_call_count == 1


@every_protocol
async def test_a_reply_that_is_cut_is_continued_and_joined(runtime, model, protocol):
    model.add([Thinking("Hm."), "The total is 1", CUT], ["2", CUT], "5 euros.")
    run = await runtime.start(await make_agent(runtime, model.config(protocol)), "go")
    events = await events_of(run)
    (message,) = [e.message for e in events if e.kind == "message_committed" and e.message.role == "assistant"]
    assert (await run.result(), message.text, message.stop) == ("The total is 125 euros.",) * 2 + ("stop",)
    assert "".join(e.text for e in events if e.kind == "message_delta") == message.text
    assert model.requests[2].messages[-2].text == "The total is 12"
    snapshot = await run.snapshot()
    assert snapshot.step_count == 3 and snapshot.usage.input_tokens > 2 * message.usage.input_tokens


@every_protocol
@pytest.mark.parametrize("reply", [["and ", CUT], [Thinking("Hm."), CUT]], ids=["text", "thinking"])
async def test_a_reply_that_never_ends_fails_and_names_the_setting(runtime, model, protocol, reply):
    model.add(*[reply] * 4, "hello")
    agent = await make_agent(runtime, model.config(protocol))
    failure = (await ask(runtime, agent))[1].failure
    assert failure.code == "limit_exceeded" and "max_tokens" in failure.message
    assert (await ask(runtime, agent))[1].outcome.message == "hello"


async def test_going_on_keeps_to_the_runs_limits(runtime, model):
    model.add(*[["and ", CUT]] * 2)
    _, boundary = await ask(runtime, await make_agent(runtime, model, limits={"max_steps": 2}))
    assert "max_steps" in boundary.failure.message


@pytest.mark.parametrize("ending", [[["The user", CUT]] * 4, [["No.", REFUSED]], [""] * 4], ids=["cut", "no", "empty"])
async def test_an_unfinished_summary_leaves_the_conversation_as_it_was(runtime, model, ending):
    model.add("The code word is pineapple. " * 20, "Noted.", *ending, "hello")
    agent = await make_agent(runtime, model)
    for _ in range(2):
        await ask(runtime, agent)
    assert (await (await runtime.compact(agent)).wait()).type == "failed"
    await ask(runtime, agent)
    assert "pineapple" in model.requests[-1].text and "<summary>" not in model.requests[-1].text


async def test_a_summary_that_is_cut_is_continued(runtime, model):
    model.add("Much talk. " * 50, "Noted.", ["The word is pine", CUT], "apple.", "hello")
    agent = await make_agent(runtime, model)
    for _ in range(2):
        await ask(runtime, agent)
    await (await runtime.compact(agent)).wait()
    await ask(runtime, agent)
    assert "<summary>The word is pineapple.</summary>" in model.requests[-1].text


async def test_a_code_phase_gets_only_finished_answers(runtime, model):
    async def drafts(ctx):
        first = await ctx.model("Draft.")
        try:
            return await ctx.model("Again.")
        except PhaseFailed as error:
            return f"{first} {error.failure.code}"

    model.add(["Dear ", CUT], "customer.", ["No.", REFUSED])
    _, boundary = await ask(runtime, await make_agent(runtime, model, phases=[Phase(name="d", run=drafts)], entry="d"))
    assert boundary.outcome.message == "Dear customer. model_refused"


async def test_a_branch_or_sub_agent_that_is_refused_reports_an_error_and_no_text(runtime, model):
    agents = [{"name": "helper", "prompt": "Help."}, {"name": "boss", "prompt": "Lead.", "agents": ["helper"]}]
    model.add(Call("helper", task="x"), [PROMISE, REFUSED], route("side", "side"), *[[PROMISE, REFUSED]] * 2, "done")
    agent = await make_agent(runtime, model, agents=agents, phases=[{"name": "side"}], definition="boss")
    await ask(runtime, agent)
    assert model.requests[2].last.startswith("The sub-agent failed (model_refused)")
    assert model.requests[-1].text.count("<error>") == 2 and "<message>" not in model.requests[-1].text


@pytest.mark.parametrize(
    ("steps", "answer"),
    [
        ([[PROMISE, Call("refund"), route("stop")], "It failed."], "It failed."),
        ([[PROMISE, Call("refund")], route("stop"), [PROMISE, Call("refund")], "It failed."], "It failed."),
        ([["All done.", route("stop")]], "All done."),
    ],
)
async def test_routing_to_stop_takes_no_earlier_promise_for_the_answer(runtime, model, steps, answer):
    model.add(*steps)
    _, boundary = await ask(runtime, await make_agent(runtime, model, tools=[refund], phases=[{"name": "side"}]))
    assert boundary.outcome.message == answer


async def test_a_call_that_the_server_found_invalid_is_sent_back_to_the_model(runtime, model):
    error = {"error": {"code": "tool_use_failed", "message": "Failed to call a function.", "failed_generation": "<f"}}
    model.add(HttpError(400, error), "hello")
    assert (await ask(runtime, await make_agent(runtime, model)))[1].outcome.message == "hello"
    assert "Failed to call a function." in model.requests[1].last


def priced(dollars):
    function = {"name": "refund", "arguments": "{}"}
    choice = {"delta": {"tool_calls": [{"index": 0, "id": "c", "function": function}]}, "finish_reason": "tool_calls"}
    event = {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1, "cost": dollars}}
    return Raw(f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n".encode())


async def test_a_cost_that_only_the_server_knows_counts_against_the_limit(runtime, model):
    model.add(priced(0.6), priced(0.6))
    run, boundary = await ask(runtime, await make_agent(runtime, model, tools=[refund], limits={"max_cost": 1}))
    assert "max_cost (1)" in boundary.failure.message and (await run.snapshot()).usage.cost == 1.2


async def test_a_limit_on_a_cost_that_cannot_be_known_fails_the_run_before_any_tool(runtime, model):
    model.add(Call("refund"))
    run, boundary = await ask(runtime, await make_agent(runtime, model, tools=[refund], limits={"max_cost": 1}))
    assert "max_cost cannot be kept" in boundary.failure.message and (await run.snapshot()).tool_call_count == 0


async def test_text_from_before_a_code_phases_call_is_not_the_answer_either(runtime, model):
    async def pay(ctx):
        await ctx.call_tool("refund")

    model.add([PROMISE, route("pay")], "It is done.")
    agent = await make_agent(runtime, model, tools=[refund], phases=[Phase(name="pay", run=pay)])
    assert (await ask(runtime, agent))[1].outcome.message == "It is done."


async def test_text_from_before_a_branchs_call_is_not_the_answer_either(runtime):
    def respond(request):
        if "final answer" in request.last:
            return "It failed."
        if "Card expired." in request.last:
            return route("stop")
        return "Card expired." if "expired" in request.last else Call("refund")

    with ScriptedModel([PROMISE, route("side", "side")], respond=respond) as model:
        agent = await make_agent(runtime, model, tools=[refund], phases=[{"name": "side"}])
        assert (await ask(runtime, agent))[1].outcome.message == "It failed."


async def test_a_model_that_begins_afresh_is_not_joined_to_itself(runtime, model):
    answer = "The refund of order 42 went through on Monday, and a receipt is on its way."
    model.add([answer[:50], CUT], answer)
    assert (await ask(runtime, await make_agent(runtime, model)))[1].outcome.message == answer


async def test_a_summary_gets_more_room_when_thinking_has_used_it_up(runtime, model):
    model.add("Much talk. " * 50, [Thinking("Hmm."), CUT], "A summary.")
    agent = await make_agent(runtime, model.config(context_window=4096, max_tokens=2000))
    await ask(runtime, agent)
    assert (await (await runtime.compact(agent)).wait()).type == "completed"
    assert [json.loads(request.raw)["max_tokens"] for request in model.requests[1:]] == [512, 2000]


async def test_a_route_with_a_number_that_would_be_rounded_goes_back_to_the_model(runtime, model):
    async def pay(ctx):
        return ctx.payload["amount"]

    for amount in ("1.000000000000000001", '"1.000000000000000001"'):
        model.add(Call.raw("route", f'{{"decision": [{{"phase": "pay", "payload": {{"amount": {amount}}}}}]}}'))
    agent = await make_agent(runtime, model, phases=[Phase(name="pay", run=pay)])
    assert (await ask(runtime, agent))[1].outcome.message == "1.000000000000000001"
