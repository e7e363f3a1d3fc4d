import asyncio

from rowan_temporal import Phase, PhaseOutput, tool
from rowan_temporal.testing import Call, ScriptedModel
from tests.support import ask, histories, make_agent, until

HELPER = {"name": "helper", "description": "Helps.", "prompt": "You are the helper."}


def boss(**fields):
    return {"name": "boss", "prompt": "You are the boss.", "agents": ["helper"], **fields}


def named(name, log=None):
    return tool(name=name)(lambda: log is None or log.append(name))


async def children_of(runtime, run):
    return [item for item in (await runtime.list_runs()).items if item.parent_run_id == run.id]


async def test_a_definition_is_a_tool_whose_approvals_and_usage_flow_up(runtime, model):
    paid = []
    model.add(Call("helper", task="pay it"), Call("pay"), "paid it", "all done")
    tools = [named("pay", paid), named("forbidden")]
    agent = await make_agent(
        runtime, model, agents=[HELPER, boss(tools=["pay"])], tools=tools, definition="boss", approve=["pay"]
    )
    run, waiting = await ask(runtime, agent, "private words", metadata={"tenant": 1})
    assert waiting.interactions[0].payload["tool_name"] == "pay"
    await run.respond_interaction(waiting.interactions[0].id, True)
    assert (await run.wait()).outcome.message == "all done"

    child = model.requests[1]
    assert (child.system, child.tools, [m.text for m in child.messages]) == ("You are the helper.", ["pay"], ["pay it"])
    assert (paid, model.requests[3].results) == (["pay"], ["paid it"])
    (below,), above = await children_of(runtime, run), await run.snapshot()
    assert (below.step_count, above.step_count, below.metadata) == (2, 4, {"tenant": 1})
    assert above.usage.total_tokens > below.usage.total_tokens > 0
    started = (await histories(runtime, runtime.run(below.id)))[0].events[0].workflow_execution_started_event_attributes
    assert started.parent_workflow_execution.workflow_id == run.id


async def test_a_code_phase_delegates_in_parallel_with_typed_results(runtime):
    async def fan(ctx):
        endings = await asyncio.gather(
            *(ctx.delegate(str(n), tools=["a", "c"], output_type=int) for n in (2, 3)),
            ctx.delegate("x", definition="typo"),
        )
        return PhaseOutput(
            message="ok", payload=[endings[0].outcome.payload, endings[1].outcome.payload, endings[2].failure.code]
        )

    with ScriptedModel(respond=lambda call: str(int(call.last[0]) ** 2)) as model:
        phases, tools = [Phase(name="fan", run=fan, tools=["a", "b"])], [named(name) for name in "abc"]
        _, boundary = await ask(runtime, await make_agent(runtime, model, phases=phases, tools=tools, entry="fan"))
    assert boundary.outcome.payload == [4, 9, "configuration_unavailable"]
    assert [request.tools for request in model.requests] == [["a"], ["a"]]


async def test_cancellation_flows_down_and_what_the_child_spent_flows_up(runtime, model):
    model.add(Call("helper", task="t"), Call("pay"))
    agent = await make_agent(
        runtime, model, agents=[HELPER, boss()], tools=[named("pay")], definition="boss", approve=["pay"]
    )
    run, _ = await ask(runtime, agent)
    await run.cancel()
    (child,) = await children_of(runtime, run)
    assert (await runtime.run(child.id).cancel()).reason == "its parent ended"

    async def counted():
        return (await run.snapshot()).step_count == 2

    await until(counted)
    assert (await run.snapshot()).usage.total_tokens > child.usage.total_tokens > 0


async def test_a_budget_flows_down_and_leaves_the_agent_usable(runtime, model):
    model.add(Call("helper", task="t"), Call("x"), Call("x"), "next run")
    agent = await make_agent(runtime, model, agents=[HELPER, boss()], definition="boss", limits={"max_steps": 3})
    assert (await ask(runtime, agent))[1].failure.code == "limit_exceeded"
    assert (await ask(runtime, agent))[1].outcome.message == "next run"


async def test_depth_is_bounded(runtime):
    with ScriptedModel(respond=lambda call: call.last if call.results else Call("helper", task="deeper")) as model:
        agent = await make_agent(runtime, model, agents=[{**HELPER, "agents": ["helper"]}], definition="helper")
        assert "at most 3 deep" in (await ask(runtime, agent))[1].outcome.message
    assert len((await runtime.list_runs()).items) == 4


async def test_a_childs_unknown_effect_fails_its_parent(runtime, model):
    model.add(Call("helper", task="t"), Call("pay"))
    tools = [tool(name="pay")(lambda: 1 / 0)]
    run, boundary = await ask(
        runtime, await make_agent(runtime, model, agents=[HELPER, boss()], tools=tools, definition="boss")
    )
    (child,) = await children_of(runtime, run)
    assert boundary.failure.code == "tool_indeterminate" and child.failure.tool_call_ids[0] in boundary.failure.message


async def test_a_child_that_is_cancelled_on_its_own_is_reported_to_the_parents_model(runtime, model):
    model.add(Call("helper", task="t"), Call("pay"), "never mind")
    agent = await make_agent(
        runtime, model, agents=[HELPER, boss()], tools=[named("pay")], definition="boss", approve=["pay"]
    )
    run, _ = await ask(runtime, agent)
    await runtime.run((await children_of(runtime, run))[0].id).cancel("not needed")
    await until(lambda: len(model.requests) == 3)
    assert "not needed" in model.requests[2].last
