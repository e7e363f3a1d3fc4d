"""A conversation never outgrows the engine."""

import asyncio
import gzip
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from rowan_temporal import InMemoryStore, Phase, RowanPlugin, tool
from rowan_temporal.testing import Call, ScriptedModel
from rowan_temporal.workflows import run as run_workflow
from rowan_temporal.workflows import visit
from tests.support import ask, events_of, histories, load, make_agent, on_one_store, until
from tests.workflows.recorded import FLOWS, RESOURCES


async def replay(runtime, recorded):
    for history in recorded:
        await Replayer(workflows=[], plugins=[RowanPlugin(runtime)]).replay_workflow(history)


@pytest.fixture
def short_histories(monkeypatch):
    monkeypatch.setattr(visit, "CONTINUE_AT_EVENTS", 12)


@on_one_store
async def test_300_steps_with_8_kb_results_keep_under_1_mb_of_history_and_replay(runtime):
    left = iter(range(300, -1, -1))
    with ScriptedModel(respond=lambda call: Call("work", n=n) if (n := next(left)) else "done", record=False) as model:
        agent = await make_agent(
            runtime, model.config(context_window=10**8), tools=[tool(name="work")(lambda n: "x" * 8192)]
        )
        run, boundary = await ask(runtime, agent)
    assert (boundary.type, (await run.snapshot()).tool_call_count) == ("completed", 300)
    recorded = await histories(runtime, run)
    assert sum(event.ByteSize() for history in recorded for event in history.events) < 500_000
    await replay(runtime, recorded)


async def test_continue_as_new_loses_no_answer_and_no_steering(runtime, short_histories):
    paid = []

    def respond(call):
        return "done" if len(call.results) == 8 else Call("pay", n=len(call.results))

    with ScriptedModel(respond=respond) as model:
        agent = await make_agent(runtime, model, tools=[tool(name="pay")(lambda n: paid.append(n))], approve=["pay"])
        run = await runtime.start(agent, "go")
        while (boundary := await run.wait()).type == "input_required":  # Each answer lands as the workflow moves on.
            await asyncio.gather(
                run.respond_interaction(boundary.interactions[0].id, True), run.steer(f"steer {len(paid)}")
            )

    assert (boundary.outcome.message, paid) == ("done", list(range(8)))
    assert [m.text for m in await runtime.history(agent) if m.role == "user"] == [
        "go",
        *(f"steer {n}" for n in range(8)),
    ]
    recorded = await histories(runtime, run)
    assert len(recorded) > 4
    await replay(runtime, recorded)


async def test_continue_as_new_works_between_phases_and_inside_branches(runtime, short_histories):
    async def asks(ctx):
        return await ctx.interaction.ask(prompt="?", id="q")

    def respond(call):
        if "parallel phases have ended" in call.text:
            return call.text
        if "Toil." in call.text:
            return "toiled" if len(call.results) == 7 else Call("nothing")
        return Call("route", decision=[{"phase": name} for name in ("toil", "toil", "asks")])

    with ScriptedModel(respond=respond) as model:
        agent = await make_agent(
            runtime, model, phases=[Phase(name="toil", content="Toil."), Phase(name="asks", run=asks)]
        )
        run, _ = await ask(runtime, agent)
        await run.respond_interaction("q", "answered")
        message = (await run.wait()).outcome.message
    assert (message.count("toiled"), "answered" in message, len(model.requests)) == (2, True, 16)
    await replay(runtime, await histories(runtime, run))


async def test_cancel_ends_a_run_that_keeps_continuing_as_new(runtime, short_histories):
    with ScriptedModel(respond=lambda call: Call("nothing")) as model:
        run = await runtime.start(await make_agent(runtime, model), "go")
        await until(lambda: len(model.requests) > 6)
        assert (await run.cancel()).type == "cancelled"
        assert len(await histories(runtime, run)) > 1
    assert (await events_of(run))[-1].to_state == "cancelled"


@pytest.mark.parametrize("suspends", [True, False])
async def test_a_long_code_phase_needs_suspend_and_is_told_so(runtime, model, monkeypatch, suspends):
    monkeypatch.setattr(run_workflow, "GIVE_UP_AT_EVENTS", 60)

    async def long(ctx):
        for done in range(ctx.interaction.checkpoint() or 0, 20):
            await ctx.call_tool("nothing")
            if suspends and done % 5 == 4:
                await ctx.interaction.suspend(checkpoint=done + 1)
        return "done"

    run, boundary = await ask(
        runtime, await make_agent(runtime, model, phases=[Phase(name="long", run=long)], entry="long")
    )
    if suspends:
        assert (boundary.outcome.message, (await run.snapshot()).tool_call_count) == ("done", 20)
    else:
        assert (boundary.failure.code, "suspend" in boundary.failure.message) == ("limit_exceeded", True)


async def test_editing_a_code_phase_that_has_ended_blocks_nothing(open_runtime, model):
    async def before(ctx):
        return "prepared"

    async def after(ctx):
        return "edited"

    def resources(function):
        return {"phases": [Phase(name="prepare", run=function, target="default")], "tools": [tool(name="t")(lambda: 1)]}

    model.add(Call("t"), "done")
    first = await open_runtime()
    run, waiting = await ask(first, await make_agent(first, model, **resources(before), entry="prepare", approve=["t"]))
    await first.close()
    second = await open_runtime()
    await make_agent(second, model, **resources(after))
    await second.run(run.id).respond_interaction(waiting.interactions[0].id, True)
    assert (await second.run(run.id).wait()).outcome.message == "done"


@on_one_store
async def test_the_committed_histories_replay_and_a_changed_phase_does_not(open_runtime):
    runtime = await open_runtime(worker=False)
    await load(runtime, **RESOURCES)
    recorded = {
        path.name.partition(".")[0]: WorkflowHistory.from_json(
            path.name.split(".")[1], gzip.decompress(path.read_bytes()).decode()
        )
        for path in (Path(__file__).parent / "histories").rglob("*.json.gz")
    }
    assert {name.partition("-")[0] for name in recorded} == FLOWS.keys()
    await replay(runtime, recorded.values())

    async def edited(ctx):
        await ctx.call_tool("pay", {"cents": 5000})

    changed = await open_runtime(store=InMemoryStore(), worker=False)
    await load(changed, phases=[Phase(name="refund", run=edited, version="1")])
    with pytest.raises(Exception, match=r"Nondeterminism|other requests"):
        await replay(changed, [recorded["code-0"]])
