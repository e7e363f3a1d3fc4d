from datetime import timedelta

import pytest

from rowan_temporal import (
    AgentNotFound,
    InvalidArgument,
    InvalidCursor,
    Phase,
    RunNotFound,
    RunStateConflict,
    ToolResult,
    tool,
)
from rowan_temporal.testing import Call
from tests.support import ask, events_of, histories, make_agent, stored_bytes, until


async def test_a_fork_has_the_conversation_through_a_message_and_goes_its_own_way(runtime, model):
    model.add(Call("missing"), "one", "two", "forked")
    agent = await make_agent(runtime, model.config(api_key="literal-key"))
    await ask(runtime, agent, "first")
    await ask(runtime, agent, "second")
    history = await runtime.history(agent)

    fork = await runtime.fork_agent(agent, at=history[1].id, idempotency_key="k")
    assert await runtime.fork_agent(agent, at=history[1].id, idempotency_key="k") == fork
    await ask(runtime, fork, "instead")
    assert [message.role for message in model.requests[-1].messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert await runtime.history(agent) == history
    with pytest.raises(InvalidArgument):
        await runtime.fork_agent(agent, at="msg_unknown")


async def test_deleting_leaves_none_of_the_agents_content_and_spares_its_forks(runtime, store, model):
    async def work(ctx):
        await ctx.call_tool("echo", {"text": "PRIVATE" * 1000})
        await ctx.delegate("PRIVATE task")
        return await ctx.interaction.ask(prompt="PRIVATE?", id="q")

    model.add("shared", "PRIVATE reply", "from the fork")
    resources = {"phases": [Phase(name="work", run=work)], "tools": [tool(name="echo")(lambda text: text)]}
    agent = await runtime.create_agent({"model": model.config()}, metadata={"name": "PRIVATE"})
    await ask(runtime, agent, "shared")
    fork = await runtime.fork_agent(agent, metadata={})
    await make_agent(runtime, model, **resources)
    config = {
        "model": model.config(),
        "resource_view": {"phases": ["test"], "tools": ["test"]},
        "definition": {"name": "assistant", "phases": {"entry_phase_id": "work"}},
        "contexts": [{"name": "c", "value": "PRIVATE"}],
    }
    await runtime.update_agent_config(agent, config)
    run, _ = await ask(runtime, agent, "PRIVATE input", metadata={"note": "PRIVATE"})
    with pytest.raises(RunStateConflict):
        await runtime.delete_agent(agent)
    await run.respond_interaction("q", "PRIVATE answer")
    await run.wait()
    assert b"PRIVATE" in await stored_bytes(store)

    await runtime.delete_agent(agent)
    assert b"PRIVATE" not in await stored_bytes(store)
    with pytest.raises(AgentNotFound):
        await runtime.history(agent)
    assert (await runtime.list_runs()).items == []
    assert (await ask(runtime, fork))[1].outcome.message == "from the fork"
    assert model.requests[-1].messages[0].text == "shared"


async def test_prune_drops_old_runs_but_keeps_conversations_unread_events_and_unknown_effects(runtime, model):
    model.add("one", Call("pay"), "two", "three")
    agent = await make_agent(runtime, model, tools=[tool(name="pay")(lambda: 1 / 0)])
    old, doubtful = [(await ask(runtime, agent))[0] for _ in range(2)]
    cursor = (await events_of(old))[1].cursor
    consumer = await runtime.consume(consumer_id="audit", on_event=lambda event: None)
    await consumer.caught_up()
    await consumer.stop()
    unread, _ = await ask(runtime, agent)
    await histories(runtime, unread)
    history = await runtime.history(agent)

    assert await runtime.prune(older_than=timedelta(hours=1)) == 0
    assert await runtime.prune(older_than=0) == 1
    assert [run.id for run in (await runtime.list_runs()).items] == [doubtful.id, unread.id]
    with pytest.raises(InvalidCursor):
        await anext(old.observe(after=cursor))
    with pytest.raises(RunNotFound):
        await old.snapshot()
    await runtime.delete_consumer("audit")
    assert await until(lambda: runtime.prune(older_than=0)) == 1
    assert await runtime.history(agent) == history
    assert (await ask(runtime, agent))[1].outcome.message == "three"


async def test_the_model_hears_the_next_run_after_pruning_one_that_ended_in_a_branch(runtime, model):
    async def fails(ctx):
        await ctx.call_tool("nothing")
        raise ValueError

    model.add(Call("route", decision=[{"phase": "fails"}]), "heard")
    agent = await make_agent(runtime, model, phases=[Phase(name="fails", run=fails)])
    await ask(runtime, agent)
    assert await runtime.prune(older_than=0) == 1
    await ask(runtime, agent, "after the prune")
    assert model.requests[1].last == "after the prune"


async def test_resolving_a_call_is_audited_runs_nothing_and_is_told_once(runtime, open_runtime, model):
    attempts, audit = [], []
    model.add(Call("pay"), "noted", "again")
    agent = await make_agent(runtime, model, tools=[tool(name="pay")(lambda: attempts.append(1) or 1 / 0)])
    run, boundary = await ask(runtime, agent)
    (call_id,), thin = boundary.failure.tool_call_ids, await open_runtime(worker=False)
    for _ in range(2):
        await thin.resolve_tool_call(
            call_id, ToolResult(ok=False, content="the bank has no record"), metadata={"by": "ops"}
        )
    with pytest.raises(RunStateConflict):
        await thin.resolve_tool_call(call_id, "it went through")
    with pytest.raises(InvalidArgument):
        await thin.resolve_tool_call("call_unknown", "x")

    await ask(runtime, agent)
    await ask(runtime, agent)
    assert [request.text.count("the bank has no record") for request in model.requests] == [0, 1, 1]
    await (await thin.consume(consumer_id="audit", on_event=audit.append)).caught_up()
    (resolved,) = [event for event in audit if event.kind == "tool_call_resolved"]
    assert (resolved.tool_call_id, resolved.answer_metadata, attempts) == (call_id, {"by": "ops"}, [1])
    assert await run.wait() == boundary
