import asyncio

import pytest

from rowan_temporal import Phase, PhaseOutput, tool
from rowan_temporal.testing import Call, HttpError, ScriptedModel
from tests.support import ask, events_of, make_agent


def route(*phases, **more):
    return Call("route", decision=[phase if isinstance(phase, dict) else {"phase": phase} for phase in phases], **more)


def markdown(name, **fields):
    return Phase(name=name, description=f"About {name}.", content=f"Instructions of {name}.", **fields)


async def visited(run):
    return [event.phase for event in await events_of(run, "phase_entered")]


async def test_the_model_gets_route_only_when_there_is_somewhere_to_go(runtime, model):
    model.add("a", "b")
    await ask(runtime, await make_agent(runtime, model))
    await ask(runtime, await make_agent(runtime, model, phases=[markdown("plan")]))
    assert [request.tools for request in model.requests] == [[], ["route"]]
    assert b"About plan." in model.requests[1].raw


async def test_routes_targets_continue_and_previous_in_their_order_of_priority(runtime, model):
    payload = {"phase": "plan", "reason": "it is big", "payload": {"goal": "</payload></phase>"}}
    model.add(
        route(payload, instruction="be brief"),
        route("check", "continue"),  # `continue` wins over several decisions,
        route("stop"),  # the target over the route,
        route("previous"),
        "planned",
        ["All good.", route("stop")],
    )
    phases = [markdown("plan", target="check", input={"depth": 1}), markdown("check")]
    run, boundary = await ask(runtime, await make_agent(runtime, model, phases=phases))

    assert await visited(run) == ["default", "plan", "plan", "check", "plan", "check"]
    assert (boundary.outcome.message, (await run.snapshot()).phase) == ("All good.", "check")
    opening = model.requests[1].last
    assert all(words in opening for words in ("Instructions of plan.", "it is big", "be brief", '"depth": 1'))
    assert opening.count("</payload>") == opening.count("</phase>") == 1
    assert len({request.system for request in model.requests}) == 1


async def test_a_bad_route_goes_back_to_the_model(runtime, model):
    model.add(route("nowhere"), Call("route"), route(), route("stop", "plan"), "giving up")
    _, boundary = await ask(runtime, await make_agent(runtime, model, phases=[markdown("plan")]))
    assert boundary.outcome.message == "giving up"
    expected = ("Choose from: ", "decision", "empty", "alone")
    assert all(words in result for words, result in zip(expected, model.requests[-1].results, strict=True))


async def test_calls_beside_a_route_run_before_the_phase_ends(runtime, model):
    model.add([route("plan"), Call("note")], "done")
    note = tool(name="note")(lambda: "noted")
    await ask(runtime, await make_agent(runtime, model, phases=[markdown("plan")], tools=[note]))
    assert model.requests[1].results == ["Routed.", "noted"]


async def test_stop_makes_one_closing_pass_only_if_there_is_no_text(runtime, model):
    async def silent(ctx):
        return PhaseOutput(payload=7)

    model.add(route("stop"), "closing words", route("silent"), ["after code", Call("route")])
    agent = await make_agent(runtime, model, phases=[Phase(name="silent", run=silent)])
    assert (await ask(runtime, agent))[1].outcome.message == "closing words"
    assert model.requests[1].body["tool_choice"] == "none"
    assert (await ask(runtime, agent))[1].outcome.model_dump() == {"message": "after code", "payload": 7}


async def test_the_host_can_replace_default_and_stop(runtime, model):
    async def stop(ctx):
        return "signed off"

    model.add("working")
    phases = [markdown("default"), Phase(name="stop", run=stop)]
    run, boundary = await ask(runtime, await make_agent(runtime, model, phases=phases))
    assert (await visited(run), boundary.outcome.message) == (["default", "stop"], "signed off")
    assert (model.requests[0].tools, "Instructions of default." in model.requests[0].last) == ([], True)


async def test_a_loop_without_model_calls_is_bounded(runtime, model):
    async def spin(ctx):
        return PhaseOutput(route="continue")

    agent = await make_agent(
        runtime, model, phases=[Phase(name="spin", run=spin)], entry="spin", limits={"max_steps": 4}
    )
    assert (await ask(runtime, agent))[1].failure.code == "limit_exceeded"


async def test_a_phase_narrows_tools_and_may_name_a_model(runtime, model, tmp_path):
    model.add([Call("write", path="x", content=""), Call("read", path=".")], "done")
    phases = [markdown("look", tools=["Read", "nothing"], model="small")]
    await ask(runtime, await make_agent(runtime, model, phases=phases, entry="look", cwd=tmp_path))
    assert (model.requests[0].tools, model.requests[0].body["model"]) == (["read", "route"], "small")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("failing", ["model", "code"])
async def test_three_branches_join_with_all_three_outcomes(runtime, failing):
    async def asks(ctx):
        return PhaseOutput(message="asked", payload=await ctx.interaction.ask(prompt="?", id="q"))

    async def raises(ctx):
        raise ValueError("broken branch")

    def respond(call):
        if "parallel phases have ended" in call.text:
            return "joined"
        if "Instructions of fails" in call.text:
            return HttpError(400, "broken branch")
        if "Instructions of looks" in call.text:
            return "looked" if call.last == "seen" else Call("see")
        return route("looks", "fails", "asks")

    fails = markdown("fails", isolated=True) if failing == "model" else Phase(name="fails", run=raises)
    phases = [markdown("fan", target="join"), markdown("looks"), fails, Phase(name="asks", run=asks), markdown("join")]
    with ScriptedModel(respond=respond) as model:
        agent = await make_agent(runtime, model, phases=phases, entry="fan", tools=[tool(name="see")(lambda: "seen")])
        run, waiting = await ask(runtime, agent, "the task")
        assert [interaction.id for interaction in waiting.interactions] == ["q"]
        assert any(request.last == "seen" for request in model.requests)  # It waits only once nothing else can move.
        await run.respond_interaction("q", "the answer")
        assert (await run.wait()).outcome.message == "joined"

    joined = model.requests[-1].text
    assert all(words in joined for words in ("looked", "broken branch", "the answer"))
    assert "Instructions of looks" not in joined and "seen" not in joined
    for request in model.requests[1:-1]:
        assert ("the task" in request.text) == ("Instructions of looks" in request.text)
        assert "route" not in request.tools
    assert not any(message.branch for message in await runtime.history(agent))


async def test_branches_join_at_the_entry_phase_by_default_and_suspend_there_too(runtime, model):
    async def fan(ctx):
        if "branches" in ctx.payload:
            return PhaseOutput(message="joined", payload=[branch["payload"] for branch in ctx.payload["branches"]])
        return PhaseOutput(route=[{"phase": "square", "payload": {"n": n}} for n in (2, 3)])

    async def square(ctx):
        if not ctx.interaction.answers():
            ctx.interaction.request(id="ok", prompt=str(ctx.payload["n"]))
            await ctx.interaction.suspend()
        return PhaseOutput(payload=[ctx.payload["n"] ** 2, ctx.interaction.answers()["ok"]])

    phases = [Phase(name="fan", run=fan), Phase(name="square", run=square)]
    run, waiting = await ask(runtime, await make_agent(runtime, model, phases=phases, entry="fan"))
    for interaction in waiting.interactions:
        await run.respond_interaction(interaction.id, interaction.prompt)
    assert (await run.wait()).outcome.payload == [[4, "2"], [9, "3"]]


async def test_an_unknown_effect_in_a_branch_fails_the_run_but_spares_a_siblings_call(runtime):
    running = asyncio.Event()

    async def careful():
        running.set()
        await asyncio.sleep(4)

    async def broken():
        await running.wait()
        raise OSError

    def respond(call):
        name = next((name for name in ("careful", "broken") if f"Instructions of {name}" in call.text), None)
        return Call(name) if name else route("careful", "broken")

    with ScriptedModel(respond=respond) as model:
        agent = await make_agent(
            runtime, model, phases=[markdown("careful"), markdown("broken")], tools=[careful, broken]
        )
        run, boundary = await ask(runtime, agent)
    states = {event.tool_call.name: event.tool_call.state for event in await events_of(run, "tool_state_changed")}
    assert (states["careful"], states["broken"]) == ("completed", "indeterminate")
    assert boundary.failure.tool_call_ids[0] in (await runtime.history(agent))[-1].text
