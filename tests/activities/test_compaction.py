import pytest

from rowan_temporal import Phase, tool
from rowan_temporal.testing import Call, HttpError, ScriptedModel
from tests.support import ask, events_of, make_agent

WINDOW = 4000


def is_summary(call):
    return "<transcript>" in call.last


def worker(steps):
    """A model that calls `work` so many times, whatever it can still see."""
    left = iter(range(steps))

    def respond(call):
        if is_summary(call):
            return "SUMMARY"
        return "done" if (n := next(left, None)) is None else Call("work", n=n)

    return respond


def work(n: int, size: int = 1000):
    return f"result {n} " + "x" * size


@pytest.mark.parametrize("declared", [WINDOW, None])
async def test_a_run_outlasts_its_window_whether_or_not_that_is_known(runtime, declared):
    with ScriptedModel(respond=worker(40), context_window=WINDOW) as model:
        phases = [Phase(name="toil", content="PHASE INSTRUCTIONS")]
        agent = await make_agent(
            runtime, model.config(context_window=declared), tools=[work], phases=phases, entry="toil"
        )
        run, boundary = await ask(runtime, agent, "THE TASK")

    assert boundary.outcome.message == "done"
    working = [request for request in model.requests if not is_summary(request)]
    assert all("THE TASK" in request.text and "PHASE INSTRUCTIONS" in request.text for request in working)
    assert "SUMMARY" in working[-1].text and "result 39" in working[-1].last and "result 1 " not in working[-1].text
    assert len({request.raw for request in model.requests}) == len(model.requests)
    assert len(working) == 41 if declared else len(working) > 41
    assert not any(request.tools for request in model.requests if is_summary(request))
    assert sum(message.role == "tool" for message in await runtime.history(agent)) == 40
    assert "compact" in [event.phase for event in await events_of(run, "phase_entered")]


async def test_one_result_larger_than_the_window_and_a_summary_request_that_overflows_too(runtime):
    with ScriptedModel(respond=worker(1), context_window=WINDOW // 2) as model:
        agent = await make_agent(runtime, model, tools=[tool(name="work")(lambda n: work(n, 49_000))])
        assert (await ask(runtime, agent))[1].outcome.message == "done"
    assert len({request.raw for request in model.requests}) == len(model.requests)
    assert sum(map(is_summary, model.requests)) > 1


async def test_a_task_that_can_never_fit_fails_clearly_and_leaves_the_agent_usable(runtime):
    with ScriptedModel(respond=worker(0), context_window=WINDOW) as model:
        agent = await make_agent(runtime, model)
        failure = (await ask(runtime, agent, "word " * 10_000))[1].failure
        assert (failure.code, "context_window" in failure.message, len(model.requests)) == ("limit_exceeded", True, 1)
        assert (await ask(runtime, agent, "short"))[1].outcome.message == "done"


@pytest.mark.parametrize("fault", [[HttpError(400, "no")], [" "] * 4], ids=["error", "empty"])
async def test_a_failed_summary_changes_nothing_and_compaction_also_works_on_demand(
    runtime, open_runtime, model, fault
):
    model.add("first answer " * 50, "second", *fault, "SUMMARY", "third")
    agent = await make_agent(runtime, model)
    for text in ("first question", "second question"):
        await ask(runtime, agent, text)
    assert "summary" in (await (await runtime.compact(agent)).wait()).failure.message
    assert (await (await runtime.compact(agent)).wait()).type == "completed"
    await runtime.close()

    await ask(await open_runtime(), agent, "third question")
    assert "first answer" in model.requests[-2].last
    assert "SUMMARY" in model.requests[-1].text and "first answer" not in model.requests[-1].text
    assert "second question" in model.requests[-1].text


async def test_an_unknown_effect_survives_every_summary_until_a_person_resolves_it(runtime, model):
    model.add(Call("pay"), *["filler " * 100, "SUMMARY"] * 2, "a", "filler " * 200, "b", "SUMMARY", "c")
    agent = await make_agent(runtime, model, tools=[tool(name="pay")(lambda: 1 / 0)])
    (call_id,) = (await ask(runtime, agent))[1].failure.tool_call_ids
    for _ in range(2):
        await ask(runtime, agent)
        await (await runtime.compact(agent)).wait()
    await ask(runtime, agent)
    assert call_id in model.requests[-1].messages[0].text

    await runtime.resolve_tool_call(call_id, "it went through")
    await ask(runtime, agent)
    await ask(runtime, agent)
    await (await runtime.compact(agent)).wait()
    await ask(runtime, agent)
    assert call_id not in model.requests[-1].text


async def test_the_model_can_route_to_compact_and_comes_back(runtime, model):
    model.add(["filler " * 200, Call("route", decision=[{"phase": "compact"}])], "SUMMARY", "back")
    agent = await make_agent(runtime, model, phases=[Phase(name="toil", content="Toil.")], entry="toil")
    run, boundary = await ask(runtime, agent, "THE TASK")
    assert [event.phase for event in await events_of(run, "phase_entered")] == ["toil", "compact", "toil"]
    assert boundary.outcome.message == "back"
    assert "THE TASK" in model.requests[2].text and "filler" not in model.requests[2].text


async def test_the_host_can_replace_compact_with_markdown_or_code(runtime):
    async def first_words(ctx):
        return f"CODE {ctx.input[:10]}"

    for phase, words in (
        (Phase(name="compact", content="Be terse."), "Be terse."),
        (Phase(name="compact", run=first_words), "CODE"),
    ):
        with ScriptedModel(respond=worker(16), context_window=WINDOW) as model:
            agent = await make_agent(runtime, model.config(context_window=WINDOW), tools=[work], phases=[phase])
            assert (await ask(runtime, agent))[1].outcome.message == "done"
        assert any(words in request.text for request in model.requests)


async def test_a_request_that_is_larger_than_a_rate_limit_is_compacted(runtime, model):
    too_large = {"error": {"message": "Request too large for gpt-4o on tokens per min: Limit 900, Requested 1200."}}
    model.add("Much talk. " * 400, HttpError(429, too_large), "A summary.", "hello")
    agent = await make_agent(runtime, model)
    await ask(runtime, agent)
    assert (await ask(runtime, agent))[1].outcome.message == "hello"
    assert [is_summary(request) for request in model.requests] == [False, False, True, False]
