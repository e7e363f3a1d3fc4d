"""What a Run's own steps must not pass on: credentials, another caller's context, and tools that nobody gave."""

import contextvars
import logging

import pytest
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Replayer, Worker

from rowan_temporal import AgentRuntime, Ask, InMemoryStore, Phase, RowanPlugin, ToolContext, tool
from rowan_temporal.testing import Call
from tests.support import ask, events_of, histories, make_agent, on_one_store, stored_bytes

KEY = "sk-canary-4f9a1c7e2b8d6035"
LONG = "." * 3000  # Past what history holds inline.
tenant = contextvars.ContextVar("tenant", default="nobody")


@pytest.fixture
def everywhere(runtime, store, caplog, monkeypatch):
    """All that the store, Temporal and the log have of a Run that has ended."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)

    async def gather(run):
        events = [event.SerializeToString() for history in await histories(runtime, run) for event in history.events]
        return f"{events} {await stored_bytes(store)} {caplog.text}"

    return gather


async def test_a_key_in_a_tools_question_is_nowhere(runtime, model, everywhere):
    async def deploy(ctx: ToolContext):
        if not ctx.interaction.answers():
            ctx.interaction.request(prompt=f"Use {KEY}?", payload={"key": KEY}, schema={"description": KEY})
            await ctx.interaction.suspend()

    model.add(Call("deploy"), "done")
    run, waiting = await ask(runtime, await make_agent(runtime, model, tools=[deploy]))
    await run.respond_interaction(waiting.interactions[0].id, "yes")
    assert KEY not in await everywhere(run)
    assert waiting.interactions[0].prompt == "Use [redacted]?"


@on_one_store
async def test_a_key_in_a_code_phases_question_is_nowhere(runtime, model, everywhere):
    async def check(ctx):
        return await ctx.interaction.ask(prompt=f"Use {KEY}?", payload=[KEY, LONG])

    run, waiting = await ask(runtime, await make_agent(runtime, model, phases=[Phase(name="c", run=check)], entry="c"))
    await run.respond_interaction(waiting.interactions[0].id, "yes")
    assert KEY not in await everywhere(run)


@on_one_store
@pytest.mark.parametrize("entry", ["broken", "fork"])
async def test_a_key_in_a_code_phases_exception_is_nowhere(runtime, model, everywhere, entry):
    async def broken(ctx):
        raise RuntimeError(f"401 for {KEY} {LONG}")

    async def fork(ctx):
        return {"route": ["broken", "broken"]}

    async def join(ctx):
        return ctx.payload["branches"][0]["error"]

    phases = [
        Phase(name="broken", run=broken),
        Phase(name="fork", run=fork, target="join"),
        Phase(name="join", run=join),
    ]
    run, boundary = await ask(runtime, await make_agent(runtime, model, phases=phases, entry=entry))
    assert KEY not in await everywhere(run)
    assert "401 for [redacted]" in str(boundary)


@on_one_store
@pytest.mark.parametrize("asker", ["tool", "phase"])
async def test_a_checkpoint_with_a_key_is_refused_and_not_altered(runtime, model, everywhere, asker):
    async def pause(ctx):
        ctx.interaction.request(prompt="Go on?")
        await ctx.interaction.suspend(checkpoint={"key": KEY})

    if asker == "tool":
        model.add(Call("pause"), lambda request: request.last)
        agent = await make_agent(runtime, model, tools=[pause])
    else:
        agent = await make_agent(runtime, model, phases=[Phase(name="pause", run=pause)], entry="pause")
    run, boundary = await ask(runtime, agent)
    assert "checkpoint holds a credential" in str(boundary)
    assert KEY not in await everywhere(run)


@on_one_store
async def test_a_history_replays_on_a_worker_that_has_other_secrets(runtime, model, monkeypatch):
    async def suspends_then_fails(ctx):
        if ctx.interaction.checkpoint() is None:
            await ctx.interaction.suspend(checkpoint=KEY)
        raise RuntimeError(KEY)

    phases = [Phase(name="p", run=suspends_then_fails)]
    run, boundary = await ask(runtime, await make_agent(runtime, model, phases=phases, entry="p"))
    assert KEY in boundary.failure.message
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for history in await histories(runtime, run):
        await Replayer(workflows=[], plugins=[RowanPlugin(runtime)]).replay_workflow(history)


@on_one_store
async def test_a_key_in_a_hooks_prompt_is_redacted(open_runtime, model, monkeypatch):
    def policy(api):
        api.on("before_tool_call", lambda event: Ask(f"Spend with {KEY}?"))

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    runtime = await open_runtime(bootstrap=lambda r: r.load_extensions(source_id="policy", values=[policy]))
    model.add(Call("spend"))
    _, waiting = await ask(runtime, await make_agent(runtime, model, tools=[tool(name="spend")(lambda: "ok")]))
    assert waiting.interactions[0].prompt == "Spend with [redacted]?"


async def test_the_mark_is_never_written_over_the_text_that_it_stands_for(runtime, model, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (settings := tmp_path / "settings.ini").write_text(f"key = {KEY}\ndebug = no\n")
    model.add(
        Call("read", path="settings.ini"),
        lambda request: Call("write", path="settings.ini", content=request.last.replace("no", "yes")),
        lambda request: Call("bash", command=f"echo '{request.results[0]}' > settings.ini"),
        Call("edit", path="settings.ini", edits=[{"old_text": "debug = no", "new_text": "debug = yes"}]),
        "done",
    )
    await ask(runtime, await make_agent(runtime, model, cwd=tmp_path))
    assert settings.read_text() == f"key = {KEY}\ndebug = yes\n"
    assert all("would destroy the real value" in result for result in model.requests[-1].results[1:3])


@on_one_store
async def test_text_that_merely_has_the_mark_is_ordinary(runtime, model, tmp_path):
    (tmp_path / "a.md").write_text("Logs say [redacted] in place of a key.\n")
    model.add(Call("read", path="a.md"), lambda request: Call("write", path="b.md", content=request.last), "done")
    await ask(runtime, await make_agent(runtime, model, cwd=tmp_path))
    assert (tmp_path / "b.md").read_text() == (tmp_path / "a.md").read_text()


@on_one_store
async def test_steps_and_hooks_do_not_see_the_context_in_which_the_runtime_was_opened(open_runtime, model):
    seen = []

    def audit(api):
        for hook in ("run_start", "before_tool_call", "run_end"):
            api.on(hook, lambda event: seen.append(tenant.get()))

    async def phase(ctx):
        return f"{tenant.get()} {(await ctx.call_tool('whose')).content}"

    tenant.set("first caller")
    runtime = await open_runtime(bootstrap=lambda r: r.load_extensions(source_id="audit", values=[audit]))
    tools, phases = [tool(name="whose")(lambda: tenant.get())], [Phase(name="p", run=phase)]
    run, boundary = await ask(runtime, await make_agent(runtime, model, tools=tools, phases=phases, entry="p"))
    await events_of(run)
    assert (boundary.outcome.message, set(seen)) == ("nobody nobody", {"nobody"})


@on_one_store
async def test_on_the_hosts_worker_a_step_sees_only_what_its_interceptors_set(open_runtime, model):
    request_id = contextvars.ContextVar("request_id")

    class Tagging(Interceptor):
        def intercept_activity(self, next):
            class Inbound(ActivityInboundInterceptor):
                async def execute_activity(self, input):
                    request_id.set("tagged")
                    return await super().execute_activity(input)

            return Inbound(next)

    tenant.set("first caller")
    runtime = await open_runtime(worker=False)
    model.add(Call("whose"), lambda request: request.last)
    agent = await make_agent(runtime, model, tools=[tool(name="whose")(lambda: f"{tenant.get()} {request_id.get()}")])
    options = {"task_queue": runtime.task_queue, "plugins": [RowanPlugin(runtime)], "interceptors": [Tagging()]}
    async with Worker(runtime.temporal, **options):
        assert (await ask(runtime, agent))[1].outcome.message == "nobody tagged"


async def test_the_shortest_program_gives_its_model_no_tools(model):
    model.add("hello")
    async with await AgentRuntime.init(InMemoryStore()) as runtime:
        await ask(runtime, await runtime.create_agent({"model": model.config()}))
    assert model.requests[0].tools == []
