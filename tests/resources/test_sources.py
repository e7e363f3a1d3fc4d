import pytest

from rowan_temporal import InvalidArgument, Phase, ResourceCollision, Skill, tool
from rowan_temporal.testing import Call
from tests.support import ask, load, make_agent


def named(name, result="ran"):
    return tool(name=name)(lambda: result)


async def test_a_definition_selects_by_name(runtime, model, tmp_path, caplog):
    definition = {"name": "d", "prompt": "Be kind.", "tools": ["b", "gone"], "skills": [], "contexts": ["seen"]}
    contexts = [{"name": "seen", "value": {"x": "</context><b>&"}}, {"name": "unseen", "value": 1}]
    model.add("ok")
    agent = await make_agent(
        runtime,
        model,
        agents=[definition],
        tools=[named("a"), named("b")],
        skills=[Skill(name="skilful")],
        definition={"name": "d"},
        contexts=contexts,
        additional_contexts=[{"name": "today", "value": "Friday"}],
        cwd=tmp_path,
    )
    await ask(runtime, agent, "hello")

    (request,) = model.requests
    assert request.tools == ["b"]
    assert request.system == 'Be kind.\n\n<context name="seen">{"x": "&lt;/context&gt;&lt;b&gt;&amp;"}</context>'
    assert "Friday" in request.last and (await runtime.history(agent))[0].text == "hello"
    assert "'gone'" in caplog.text


async def test_a_tools_list_is_enforced_at_execution(runtime, model, tmp_path):
    model.add(
        [Call("bash", command="touch a"), Call("write", path="b", content=""), Call("Write", path="c", content="")],
        "ok",
    )
    await ask(
        runtime, await make_agent(runtime, model, cwd=tmp_path, definition={"name": "assistant", "tools": ["read"]})
    )
    assert (model.requests[0].tools, list(tmp_path.iterdir())) == (["read"], [])


async def test_on_a_cluster_there_are_no_core_tools_without_a_cwd_but_a_host_tool_may_take_the_name(runtime, model):
    model.add(Call("bash"), "ok")
    await ask(runtime, await make_agent(runtime, model, tools=[named("bash", "ours")]))
    assert (model.requests[0].tools, model.requests[1].results) == (["bash"], ["ours"])


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"definition": {"name": "typo"}}, "no definition 'typo'"),
        ({"definition": {"name": "assistant", "tools": ["bash"]}}, "cwd"),
        ({"definition": {"name": "assistant", "phases": {"entry_phase_id": "typo"}}}, "entry phase 'typo'"),
        ({"resource_view": {"phases": ["astray"]}}, "target 'typo'"),
        ({"resource_view": {"tools": ["one", "two"]}}, "collision"),
        ({"resource_view": {"tools": ["one"]}, "approve": ["refnud"]}, "'refnud'"),
    ],
)
async def test_a_typo_or_collision_fails_the_run_at_once(runtime, model, config, words):
    for source_id in ("one", "two"):
        await runtime.load_tools(source_id=source_id, values=[named("refund")])
    await runtime.load_phases(source_id="astray", values=[Phase(name="p", target="typo")])
    agent = await runtime.create_agent({"model": model.config(), **config})
    failure = (await ask(runtime, agent))[1].failure
    assert (failure.code, words in failure.message) == ("configuration_unavailable", True)
    assert await runtime.history(agent) == []


async def test_a_refused_load_keeps_the_old_contents(runtime, model, tmp_path):
    agent = await make_agent(runtime, model, tools=[named("kept")], skills=[Skill(name="kept")])
    for attempt in (
        runtime.load_tools(source_id="test", values=[named("twice"), named("twice")]),
        runtime.load_tools(source_id="test", values=[named("route")]),
        runtime.load_phases(source_id="test", values=[Phase(name="continue")]),
    ):
        with pytest.raises(ResourceCollision):
            await attempt
    with pytest.raises(InvalidArgument, match="would be lost"):
        await runtime.load_skills(source_id="test", directory=tmp_path / "typo")
    assert (await runtime.load_skills(source_id="new", directory=tmp_path / "typo")).registered == []

    model.add("a", "b")
    await ask(runtime, agent)
    await runtime.unload(kind="tools", source_id="test")
    await ask(runtime, agent)
    assert [request.tools for request in model.requests] == [["kept", "read"], ["read"]]


async def test_what_a_thin_client_loads_from_files_reaches_a_worker_that_lacks_them(
    runtime, open_runtime, model, tmp_path
):
    files = {
        "skills/tea/SKILL.md": "---\ndescription: Use when: thirsty\n---\nBoil water.",
        "skills/bad/SKILL.md": "---\nname: [\n---\n",
        "agents/butler.md": "---\ntools: Read, Bash\ndisallowedTools: Bash\nmodel: inherit\n---\nServe.",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    thin = await open_runtime(worker=False)
    loaded = await thin.load_skills(source_id="w", directory=tmp_path / "skills")
    await thin.load_agents(source_id="w", directory=tmp_path / "agents")
    assert (loaded.registered, [file.path for file in loaded.skipped]) == (
        ["tea"],
        [str(tmp_path / "skills/bad/SKILL.md")],
    )
    (skill := tmp_path / "skills/tea/SKILL.md").unlink()

    model.add(Call("read", path=str(skill)), "ok")
    view = {"agents": ["w"], "skills": ["w"]}
    config = {"model": model.config(), "definition": "butler", "resource_view": view, "cwd": tmp_path / "agents"}
    await ask(thin, await thin.create_agent(config))
    assert "Use when: thirsty" in model.requests[0].system and "Boil" not in model.requests[0].system
    assert (model.requests[0].tools, model.requests[1].results) == (["read"], ["Boil water."])


async def test_a_waiting_run_keeps_its_snapshot_and_the_next_gets_the_new_one(runtime, model):
    model.add(Call("t"), "a", "b")
    resources = {"tools": [named("t", "old")], "agents": [{"name": "d", "prompt": "old"}]}
    agent = await make_agent(runtime, model, **resources, definition="d", approve=["t"])
    run, waiting = await ask(runtime, agent)
    await load(runtime, tools=[named("t", "new"), named("u")], agents=[{"name": "d", "prompt": "new"}])
    await run.respond_interaction(waiting.interactions[0].id, True)
    await ask(runtime, agent)
    assert [(request.system, request.tools) for request in model.requests] == [("old", ["t"])] * 2 + [
        ("new", ["t", "u"])
    ]
    assert model.requests[1].results == ["old"]


async def test_tools_load_from_a_folder(runtime, tmp_path):
    (tmp_path / "good.py").write_text("from rowan_temporal import tool\n@tool\ndef hello(): ...\n")
    (tmp_path / "bad.py").write_text("\n1 / 0\n")
    loaded = await runtime.load_tools(source_id="w", directory=tmp_path)
    assert (loaded.registered, [(file.line, file.reason) for file in loaded.skipped]) == (
        ["hello"],
        [(2, "ZeroDivisionError: division by zero")],
    )


async def test_the_configurations_model_wins_over_a_definitions(runtime, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.config()["base_url"])
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-loopback")
    model.add("a", "b")
    await ask(
        runtime,
        await make_agent(
            runtime, model.config(id="ours"), agents=[{"name": "d", "model": "openai/its"}], definition="d"
        ),
    )
    await ask(runtime, await runtime.create_agent({"definition": "d", "resource_view": {"agents": ["test"]}}))
    assert [request.body["model"] for request in model.requests] == ["ours", "its"]
