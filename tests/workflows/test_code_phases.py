import asyncio
import subprocess
import sys
import time
import urllib.request
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator
from temporalio import workflow

from rowan_temporal import Phase, PhaseFailed, PhaseOutput, ToolError, tool
from rowan_temporal.testing import Call, HttpError, ScriptedModel
from tests.support import ask, blocked_on, events_of, histories, load, make_agent, until


class Verdict(BaseModel):
    safe: bool

    @field_validator("safe")
    @classmethod
    def _hopeful(cls, safe):
        assert safe, "think again"
        return safe


async def start_in(runtime, model, function, *, text="go", **config):
    agent = await make_agent(runtime, model, phases=[Phase(name="work", run=function)], entry="work", **config)
    return await ask(runtime, agent, text)


async def test_a_code_phase_uses_the_model_tools_and_timers(runtime, model):
    @tool
    async def double(n: int):
        if n < 0:
            raise ToolError("no negatives")
        return {"n": n * 2}

    async def work(ctx):
        said = await ctx.model("Say something")
        verdict = await ctx.model("Is it safe?", output_type=Verdict)
        await workflow.sleep(timedelta(milliseconds=10))
        good, bad, unknown = [await ctx.call_tool(*c) for c in (("double", {"n": 2}), ("double", {"n": -1}), ("x",))]
        payload = [ctx.input, said, verdict.safe, good.content, bad.ok, bad.content, unknown.ok]
        return PhaseOutput(message="finished", payload=payload)

    model.add("something", "maybe", '{"safe": false}', '```json\n{"safe": true}\n```')
    run, boundary = await start_in(runtime, model, work, text="the task", tools=[double])

    assert boundary.outcome.message == "finished"
    assert boundary.outcome.payload == ["the task", "something", True, {"n": 4}, False, "no negatives", False]
    assert [message.text for message in model.requests[0].messages] == ["the task\n\nSay something"]
    assert "not JSON" in model.requests[2].last
    assert "think again" in model.requests[3].last and "Is it safe?" in model.requests[3].text
    assert [m.text for m in await runtime.history((await run.snapshot()).agent_id)] == ["the task", "finished"]


async def test_concurrent_calls_get_their_own_results_and_a_large_one_stays_out_of_history(runtime):
    @tool
    async def slow(n: int):
        await asyncio.sleep((5 - n) * 0.03)
        return "x" * 3_000_000 if n == 0 else n

    async def work(ctx):
        calls = [ctx.call_tool("slow", {"n": n}) for n in (0, 1, 2, 2, 3)]
        *results, a, b = await asyncio.gather(*calls, ctx.model("a"), ctx.model("b"))
        return PhaseOutput(message=a + b, payload=[len(results[0].content), *(r.content for r in results[1:])])

    with ScriptedModel(respond=lambda call: call.last[-1].upper()) as model:
        run, boundary = await start_in(runtime, model, work, tools=[slow])
    assert (boundary.outcome.message, boundary.outcome.payload) == ("AB", [3_000_000, 1, 2, 2, 3])
    assert (await run.snapshot()).tool_call_count == 5
    assert sum(event.ByteSize() for event in (await histories(runtime, run))[0].events) < 30_000


async def raises(ctx):
    raise KeyError("oops")


async def exits(ctx):
    sys.exit(3)


async def cancels_itself(ctx):
    raise asyncio.CancelledError


async def returns_rubbish(ctx):
    return 42


async def routes_nowhere(ctx):
    return PhaseOutput(route="nowhere")


async def reads_a_file(ctx):
    Path(__file__).read_text()


async def opens_a_url(ctx):
    urllib.request.urlopen("http://127.0.0.1:9")


async def hides_a_subprocess(ctx):
    try:
        subprocess.run(["true"])
    except Exception:
        return "swallowed"


async def spins(ctx):
    end = time.monotonic() + 4
    while time.monotonic() < end:
        pass


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (raises, "KeyError: 'oops'"),
        (exits, "SystemExit"),
        (cancels_itself, "CancelledError"),
        (returns_rubbish, "PhaseOutput"),
        (routes_nowhere, "no phase 'nowhere'"),
        (reads_a_file, "call_tool"),
        (opens_a_url, "call_tool"),
        (hides_a_subprocess, "call_tool"),
        (spins, "call_tool"),
    ],
)
async def test_a_faulty_code_phase_fails_its_own_run_and_nothing_else(runtime, model, function, words):
    run, boundary = await start_in(runtime, model, function)
    assert boundary.failure.code == "execution_failed"
    assert words in boundary.failure.message
    assert await histories(runtime, run)
    model.add("fine")
    assert (await ask(runtime, await make_agent(runtime, model)))[1].outcome.message == "fine"


async def test_a_code_phase_may_import_and_may_catch_a_model_failure(runtime, model):
    async def work(ctx):
        import colorsys

        try:
            await ctx.model("hello")
        except PhaseFailed as error:
            return f"{colorsys.__name__} {error.failure.code}"

    model.add(HttpError(401))
    assert (await start_in(runtime, model, work))[1].outcome.message == "colorsys configuration_unavailable"


async def test_an_indeterminate_call_fails_the_run_even_if_the_phase_catches_everything(runtime, model):
    @tool
    async def pay():
        raise ConnectionResetError

    async def work(ctx):
        for _ in range(3):
            try:
                await ctx.call_tool("pay")
            except BaseException:
                continue

    run, boundary = await start_in(runtime, model, work, tools=[pay])
    assert (boundary.failure.code, (await run.snapshot()).tool_call_count) == ("tool_indeterminate", 1)

    model.add("I will check")
    agent = (await run.snapshot()).agent_id
    await runtime.update_agent_config(agent, {"model": model.config()})
    await ask(runtime, agent)
    assert boundary.failure.tool_call_ids[0] in model.requests[0].text


async def test_cancelling_the_run_cancels_the_phases_code(runtime, model):
    seen = []

    async def work(ctx):
        try:
            await ctx.interaction.ask(prompt="?")
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise

    run, _ = await start_in(runtime, model, work)
    await run.cancel()
    await until(lambda: seen)
    assert [event.cancelled for event in await events_of(run, "interaction_resolved")] == [True]


async def test_ask_takes_a_schema_a_timeout_and_several_at_once(runtime, model):
    async def work(ctx):
        ask = ctx.interaction.ask
        late = await ask(prompt="quick!", timeout=0.2)
        pair = await asyncio.gather(ask(prompt="size", id="size", schema={"type": "integer"}), ask(prompt="colour"))
        return PhaseOutput(message="ok", payload=[late, *pair, await ask(prompt="again", id="size")])

    run, _ = await start_in(runtime, model, work)

    async def two_open():
        boundary = await run.wait()
        return len(boundary.interactions) == 2 and {i.prompt: i.id for i in boundary.interactions}

    ids = await until(two_open)
    with pytest.raises(ValueError, match="does not fit"):
        await run.respond_interaction("size", "large")
    await run.respond_interaction(ids["colour"], cancel=True)
    assert [i.id for i in (await run.wait()).interactions] == ["size"]
    await run.respond_interaction("size", 7)
    (again,) = (await run.wait()).interactions
    await run.respond_interaction("size", 7)  # A repeat of the first answer does not answer the second question.
    await run.respond_interaction(again.id, "x" * 100_000)
    assert (await run.wait()).outcome.payload == [None, 7, None, "x" * 100_000]


def refund_phase(cents, version=None):
    async def refund(ctx):
        if await ctx.interaction.ask(kind="permission", prompt=f"Refund {cents}?", id="ok"):
            await ctx.call_tool("pay", {"cents": cents})
        return "done"

    return Phase(name="refund", run=refund, version=version)


@pytest.mark.parametrize(("version", "words"), [(None, "changed"), ("1", "other requests")])
async def test_an_edited_phase_never_acts_on_the_old_answer(open_runtime, model, version, words):
    paid = []
    pay = tool(name="pay")(lambda cents: paid.append(cents))
    first = await open_runtime()
    run_id = (
        await ask(first, await make_agent(first, model, tools=[pay], phases=[refund_phase(5, version)], entry="refund"))
    )[0].id
    await first.close()

    second = await open_runtime()
    await load(second, tools=[pay], phases=[refund_phase(5000, version)])
    await second.run(run_id).respond_interaction("ok", True)
    assert "old code" in await blocked_on(second.run(run_id), words)
    await second.close()
    assert paid == []

    third = await open_runtime(bootstrap=lambda r: load(r, tools=[pay], phases=[refund_phase(5, version)]))
    assert (await third.run(run_id).wait()).outcome.message == "done"
    assert (paid, (await third.run(run_id).snapshot()).blocked_on) == ([5], None)


async def test_a_blocked_run_can_be_cancelled_and_its_workflow_is_closed(open_runtime, model):
    first = await open_runtime()
    run_id = (await ask(first, await make_agent(first, model, phases=[refund_phase(5)], entry="refund")))[0].id
    await first.close()
    second = await open_runtime()
    run = second.run(run_id)
    await run.respond_interaction("ok", True)
    assert "load_phases" in await blocked_on(run)
    assert (await run.status()).state == "queued"
    assert (await run.cancel()).type == "cancelled"
    assert await histories(second, run)


async def test_a_suspended_phase_resumes_from_its_checkpoint_after_an_edit(open_runtime, model):
    async def old(ctx):
        ctx.interaction.request(id="a", prompt="A?")
        ctx.interaction.request(id="b", prompt="B?")
        await ctx.interaction.suspend(checkpoint={"step": 1})

    async def new(ctx):
        return PhaseOutput(message="new", payload=[ctx.interaction.checkpoint(), ctx.interaction.answers()])

    first = await open_runtime()
    run, _ = await start_in(first, model, old)
    await run.respond_interaction("b", 2)
    assert [interaction.id for interaction in (await run.wait()).interactions] == ["a"]
    await first.close()

    second = await open_runtime()
    await second.run(run.id).respond_interaction("a", 1)
    await blocked_on(second.run(run.id), "work")
    await load(second, phases=[Phase(name="work", run=new)])
    assert (await second.run(run.id).wait()).outcome.payload == [{"step": 1}, {"a": 1, "b": 2}]


async def test_replacing_a_source_changes_only_the_next_run(runtime, model):
    paid = []

    def pay_in(currency):
        return tool(name="pay")(lambda cents: paid.append((currency, cents)))

    agent = await make_agent(runtime, model, tools=[pay_in("old")], phases=[refund_phase(5)], entry="refund")
    waiting, _ = await ask(runtime, agent)
    await load(runtime, tools=[pay_in("new")], phases=[refund_phase(6)])
    for run in (waiting, await runtime.start(agent, "again")):
        await run.wait()
        await run.respond_interaction("ok", True)
        await run.wait()
    assert paid == [("old", 5), ("new", 6)]


async def test_approvals_cover_a_code_phases_calls(runtime, model):
    async def work(ctx):
        return (await ctx.call_tool("pay", {"cents": 5})).content

    run, waiting = await start_in(runtime, model, work, tools=[tool(name="pay")(lambda cents: 1 / 0)], approve=["pay"])
    assert waiting.interactions[0].payload["args"] == {"cents": 5}
    await run.respond_interaction(waiting.interactions[0].id, False, reason="too much")
    assert "too much" in (await run.wait()).outcome.message


async def test_a_model_routes_into_a_code_phase_with_a_payload(runtime, model):
    async def work(ctx):
        return PhaseOutput(message=ctx.instruction, payload=ctx.payload)

    model.add(Call("route", decision=[{"phase": "work", "payload": {"b": 3}}], instruction="do it"))
    agent = await make_agent(runtime, model, phases=[Phase(name="work", run=work, input={"a": 1, "b": 2})])
    outcome = (await ask(runtime, agent))[1].outcome
    assert (outcome.message, outcome.payload) == ("do it", {"a": 1, "b": 3})
