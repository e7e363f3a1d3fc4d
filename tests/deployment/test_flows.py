"""What worker.py serves from workflows/ and activities/."""

import pytest
from temporalio.worker import Worker

import worker
from rowan_temporal import RowanPlugin
from rowan_temporal.hosting.embedded import free_port
from rowan_temporal.testing import Call, HttpError, ScriptedModel
from tests.deployment.support import REFUND, answer, create
from tests.support import ask, call_states, events_of
from workflows.ticket import AnswerTicket, Reply, Ticket


@pytest.fixture
async def runtime(open_runtime):
    return await open_runtime(bootstrap=worker.bootstrap)


async def test_the_coding_flow_replans_on_feedback_and_goes_back_when_the_check_fails(runtime, model, tmp_path):
    model.add("1. Write yes.", "1. Write 42.")
    model.add(Call("write", path="a", content="41"), "Wrote it.", Call("write", path="a", content="42"), "Fixed it.")
    check = "grep -q 42 a || { echo wrong number; exit 1; }"
    run, waiting = await ask(runtime, await create(runtime, model, "coding", {"check": check}, cwd=tmp_path))
    assert "1. Write yes." in waiting.interactions[0].prompt

    assert "1. Write 42." in (await answer(run, "use a number")).interactions[0].prompt
    assert "use a number" in model.requests[1].last
    assert [request.tools for request in model.requests] == [["read"], ["read"]]

    assert "passes" in (await answer(run, True)).outcome.message
    assert (tmp_path / "a").read_text() == "42"
    assert "wrong number" in model.requests[4].last
    entered = [event.phase for event in await events_of(run, "phase_entered")]
    assert entered == ["plan", "approve"] * 2 + ["implement", "verify"] * 2


async def test_a_refused_plan_changes_nothing(runtime, model, tmp_path):
    model.add(Call("write", path="a", content="early"), "1. Delete it all.")
    run, _ = await ask(runtime, await create(runtime, model, "coding", cwd=tmp_path))
    assert "not approved" in (await answer(run, False)).outcome.message
    assert not list(tmp_path.iterdir())


async def test_the_review_joins_its_branches_and_names_the_one_that_failed(runtime, tmp_path):
    def review(request):
        if "security" in request.last:
            return HttpError(400, "no thanks")
        return "Off by one." if "correctness" in request.last else "Untested."

    with ScriptedModel(respond=review) as model:
        outcome = (await ask(runtime, await create(runtime, model, "review", cwd=tmp_path)))[1].outcome
    assert outcome.message.startswith("Off by one.\n\nUntested.\n\nOne angle was not reviewed")
    assert outcome.payload == {"complete": False}


async def test_a_refund_waits_for_approval_and_is_keyed_by_its_tool_call(runtime, model, payments):
    model.add(REFUND, "Refunded.")
    run, waiting = await ask(runtime, await create(runtime, model, "support"))
    assert payments.refunds == []
    assert (await answer(run, True)).outcome.message == "Refunded."
    assert payments.refunds == [("/refunds", waiting.interactions[0].tool_call_id, REFUND.args)]
    assert "R1" in model.requests[1].last


@pytest.mark.parametrize(("case", "words"), [("denied", "Denied"), ("closed", "nothing was"), ("4xx", "no such order")])
async def test_a_refund_that_surely_did_not_happen_fails_and_the_model_is_told(
    runtime, model, payments, monkeypatch, case, words
):
    payments.reply = (404, "no such order")
    if case == "closed":
        monkeypatch.setenv("PAYMENTS_URL", f"http://127.0.0.1:{free_port()}")
    model.add(REFUND, "Sorry.")
    run, _ = await ask(runtime, await create(runtime, model, "support"))
    assert (await answer(run, case != "denied")).outcome.message == "Sorry."
    assert (await call_states(run))[0][-1] == "failed"
    assert words in model.requests[1].last
    assert len(payments.refunds) == (case == "4xx")


async def test_a_refund_whose_reply_was_lost_is_found_by_its_key_and_the_run_goes_on(runtime, model, payments):
    payments.reply = None
    payments.look_up = lambda key: [{"id": "R2", "idempotency_key": key, "status": "succeeded"}]
    model.add(REFUND, "Refunded.")
    run, _ = await ask(runtime, await create(runtime, model, "support"))
    assert (await answer(run, True)).outcome.message == "Refunded."
    assert "R2" in model.requests[1].last and len(payments.refunds) == 1


@pytest.mark.parametrize("status", [None, 408, 409, 502])
async def test_a_refund_with_no_clear_reply_is_indeterminate_until_a_person_resolves_it(
    runtime, model, payments, status
):
    payments.reply = status and (status, "")
    payments.look_up = lambda key: [
        {"idempotency_key": "another call's", "status": "succeeded"},
        {"idempotency_key": key, "status": "pending"},
    ]
    model.add(REFUND, "It went through.")
    agent = await create(runtime, model, "support")
    failure = (await answer((await ask(runtime, agent))[0], True)).failure
    assert failure.code == "tool_indeterminate"
    assert failure.tool_call_ids == [key for _, key, _ in payments.refunds]

    await runtime.resolve_tool_call(failure.tool_call_ids[0], {"refund": "R7"})
    await ask(runtime, agent, "Any news?")
    assert "R7" in model.requests[1].text


async def test_a_ticket_is_answered_or_else_escalated_at_its_deadline(runtime, model):
    queue, agent = f"{runtime.task_queue}-app", await create(runtime, model, "support")

    async def answer_ticket(id, *deadline):
        ticket = Ticket(agent, "Where is my order?", *deadline)
        return await runtime.temporal.execute_workflow(AnswerTicket.run, ticket, id=f"{agent}-{id}", task_queue=queue)

    async with Worker(runtime.temporal, task_queue=queue, workflows=[AnswerTicket], plugins=[RowanPlugin(runtime)]):
        model.add("On its way.", REFUND)
        assert await answer_ticket("quick") == Reply("On its way.")
        await ask(runtime, agent)  # Its open approval holds back the next Run.
        assert (await answer_ticket("late", 0.2)).escalated
    (late,) = (await runtime.list_runs(metadata={"ticket": f"{agent}-late"})).items
    assert late.state == "cancelled"
