import pytest

from rowan_temporal import Ask, Deny, ExtensionsFrozen, InvalidArgument, Phase, Skill, ToolResult, tool
from rowan_temporal.testing import Call
from tests.support import ask, blocked_on, make_agent, until


def loading(*extensions, source_id="policy"):
    return lambda registry: registry.load_extensions(source_id=source_id, values=extensions)


async def test_hooks_are_heard_in_order_and_know_the_tenant(open_runtime, model):
    heard = []

    def setup(api):
        for name in ("run_start", "run_end", "before_phase", "after_phase", "before_tool_call"):
            api.on(
                name, lambda event, name=name: heard.append((name, getattr(event, "phase", None), event.run_metadata))
            )
        api.on("before_prompt", lambda event: f"{event.system_prompt} Extended.")
        api.on("after_tool_call", lambda event: ToolResult(content=event.result.content.upper()))
        api.register_tool(tool(name="greet")(lambda: "hello"))
        api.register_phase(Phase(name="extra"))
        api.register_skill(Skill(name="knack"))
        api.register_provider(name="ours", base_url=model.config()["base_url"])
        return lambda: heard.append("cleaned up")

    runtime = await open_runtime(bootstrap=loading(setup))
    model.add(Call("greet"), Call("route", decision=[{"phase": "extra"}]), "done")
    await ask(runtime, await runtime.create_agent({"model": "ours/any"}), metadata={"t": 1})

    assert [(name, phase) for name, phase, _ in heard] == [
        ("run_start", None),
        ("before_phase", "default"),
        ("before_tool_call", None),
        ("after_phase", "default"),
        ("before_phase", "extra"),
        ("after_phase", "extra"),
        ("run_end", None),
    ]
    assert all(metadata == {"t": 1} for *_, metadata in heard)
    assert model.requests[0].system.endswith("Extended.") and "knack" in model.requests[0].system
    assert model.requests[1].results == ["HELLO"]
    await runtime.close()
    assert heard[-1] == "cleaned up"


async def test_all_handlers_are_heard_any_denial_wins_and_raising_denies(open_runtime, model):
    heard, paid = [], []

    def setup(api):
        @api.on("before_tool_call")
        async def judge(event):
            cents = event.args["cents"]
            event.args["cents"] = 0  # A hook gets a copy, so an approval binds to what was shown.
            return {1: None, 2: Deny("over budget"), 3: Ask("Really?"), 4: False}[cents]

        api.on("before_tool_call", lambda event: heard.append(event.args["cents"]))
        api.on("before_tool_call", lambda event: Ask("asked") if event.args["cents"] == 2 else None)

    runtime = await open_runtime(bootstrap=loading(setup))
    model.add(*[Call("pay", cents=n) for n in (1, 2, 3, 4, 5)], "done")
    run, waiting = await ask(
        runtime, await make_agent(runtime, model, tools=[tool(name="pay")(lambda cents: paid.append(cents))])
    )
    (question,) = waiting.interactions
    assert (question.prompt, question.payload["args"]) == ("Really?", {"cents": 3})
    await run.respond_interaction(question.id, True)
    await run.wait()

    assert (paid, sorted(set(heard))) == ([1, 3], [1, 2, 3, 4, 5])
    assert "over budget" in model.requests[-1].results[1] and "KeyError" in model.requests[-1].results[4]


async def test_a_guarding_hook_that_raises_lets_nothing_through(open_runtime, model):
    def setup(api):
        api.on("run_start", lambda event: 1 / 0)
        api.on("after_tool_call", lambda event: 1 / 0)
        api.on("before_prompt", lambda event: 1 / 0 if event.run_metadata else None)

    runtime = await open_runtime(bootstrap=loading(setup))
    model.add(Call("peek"), "done")
    agent = await make_agent(runtime, model, tools=[tool(name="peek")(lambda: "private")])
    assert (await ask(runtime, agent))[1].type == "completed"
    assert "private" not in model.requests[1].text
    assert "before_prompt" in (await ask(runtime, agent, metadata={"a": 1}))[1].failure.message


async def test_state_is_private_follows_the_run_and_is_dropped_with_it(open_runtime, model):
    apis, at_end = {}, []

    def counter(api):
        apis["counter"] = api

        @api.on("run_start")
        async def count(event):
            for scope in (api.state.run(event.run_id), api.state.agent(event.agent_id), api.state.global_()):
                await scope.set("n", await scope.get("n", 0) + 1)

        @api.on("run_end")
        async def last_look(event):
            at_end.append((event.boundary.type, await api.state.run(event.run_id).get("n")))

    def other(api):
        apis["other"] = api

    first = await open_runtime(bootstrap=loading(counter, other))
    model.add("a", Call("t"))
    agent = await make_agent(first, model, tools=[tool(name="t")(lambda: 1)], approve=["t"])
    done, _ = await ask(first, agent)
    waiting, _ = await ask(first, agent)
    await first.close()

    second = await open_runtime(bootstrap=loading(counter, other))
    state = apis["counter"].state
    scopes = (
        state.run(done.id),
        state.run(waiting.id),
        state.agent(agent),
        state.global_(),
        apis["other"].state.global_(),
    )
    assert [await scope.get("n") for scope in scopes] == [None, 1, 2, 2, None]
    await second.run(waiting.id).cancel()

    async def dropped():
        return await scopes[1].get("n") is None

    await until(dropped)
    assert at_end[:2] == [("completed", 1), ("cancelled", 1)]
    await state.global_().delete("n")
    assert await state.global_().get("n") is None


async def test_the_host_can_keep_the_state(open_runtime):
    class Host(dict):
        def get(self, *key):
            return super().get(key)

        def set(self, *args):
            self[args[:-1]] = args[-1]

    async def keeper(api):
        await api.state.global_().set("k", [1])

    await open_runtime(host=(host := Host()), bootstrap=loading(keeper))
    assert host == {("policy/keeper", "global", "k"): [1]}


async def test_an_extension_that_fails_to_load_stops_init_and_later_loads_are_refused(open_runtime, tmp_path):
    (tmp_path / "good.py").write_text("def setup(api):\n    api.on('run_start', print)\n")
    runtime = await open_runtime(bootstrap=lambda r: r.load_extensions(source_id="x", directory=tmp_path))
    with pytest.raises(ExtensionsFrozen):
        await runtime.load_extensions(source_id="y", values=[])

    async def swallowing(registry):
        with pytest.raises(InvalidArgument):
            await registry.load_extensions(source_id="x", directory=tmp_path)

    (tmp_path / "bad.py").write_text("def setup(api):\n    api.on('before_tool_cal', print)\n")
    for bootstrap in (swallowing, lambda r: r.load_extensions(source_id="x", directory=tmp_path / "typo")):
        with pytest.raises(InvalidArgument, match=r"no hook|no folder"):
            await open_runtime(bootstrap=bootstrap)


async def test_a_worker_without_the_policy_runs_nothing_until_one_has_it(open_runtime, model):
    def policy(api):
        api.on("before_tool_call", lambda event: Deny())

    await (await open_runtime(bootstrap=loading(policy))).close()
    unguarded = await open_runtime()
    run = await unguarded.start(await make_agent(unguarded, model), "go")
    await blocked_on(run, "extension 'policy'")
    assert model.requests == []

    model.add("retired")
    await unguarded.unload(kind="extensions", source_id="policy")
    assert (await run.wait()).outcome.message == "retired"
