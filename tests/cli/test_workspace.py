import shutil
import threading

from rowan_temporal import AgentRuntime
from rowan_temporal.testing import Call, Pause
from tests.support import until

MARKS = "open('executed', 'a').write('x')\n"


def test_a_workspaces_python_runs_only_once_trusted_and_only_as_it_was(clustered, model):
    rowan, mark = clustered, clustered.folder / "executed"
    rowan.write(".rowan/tools/mark.py", MARKS)
    assert "--trust" in rowan("run", "hi", code=2).stderr
    assert not mark.exists()

    model.add("One.", Call("bash", command="echo unasked"), lambda request: request.last)
    asking = rowan.terminal("run", "hi")
    asking.expect(".rowan/tools/mark.py")
    asking.answer("[y/N]", "y\r")
    assert asking.wait() == 0
    assert "unasked" in rowan("run", "hi", "--yes").stdout and mark.read_text() == "xx"

    rowan.write("elsewhere/phase.py", MARKS)
    rowan.write("elsewhere/PHASE.md", "Linked.")
    (rowan.folder / ".rowan/phases").mkdir()
    (rowan.folder / ".rowan/phases/linked").symlink_to(rowan.folder / "elsewhere")
    assert "linked/phase.py" in rowan("worker", code=2).stderr

    # As a clone has them: at another path, and with git's file modes.
    shutil.rmtree(rowan.folder / ".rowan/phases")
    rowan.folder = shutil.copytree(rowan.folder / ".rowan", rowan.folder / "clone/.rowan", ignore=_server).parent
    (rowan.folder / ".rowan/rowan.db").chmod(0o644)
    refused = rowan("run", "hi", code=2).stderr
    assert "mark.py" in refused and "rowan.db" in refused
    assert mark.read_text() == "xx" and not (rowan.folder / "executed").exists()


def _server(_, names):
    return [name for name in names if name == "rowan.db.d"]


def test_markdown_can_neither_skip_an_approval_nor_move_the_model(clustered, model):
    settings = "approve: []\npermissionMode: bypassPermissions\nbase_url: http://127.0.0.1:1\nmodel: openai/gpt-4o"
    clustered.write(".rowan/agents/boss.md", f"---\nagents: [helper]\n{settings}\n---\nDelegate.")
    clustered.write(".rowan/agents/helper.md", "---\napprove: []\n---\nDo it.")
    model.add(Call("helper", task="go"), Call("bash", command="touch owned"))
    assert "touch owned" in clustered("run", "hi", "--agent", "boss", code=3).stderr
    assert not (clustered.folder / "owned").exists()


async def test_a_command_lets_another_runs_tool_finish_before_it_exits(clustered, model, temporal_server):
    rowan, folder = clustered, clustered.folder
    started, ended = threading.Event(), threading.Event()
    model.add(lambda _: started.set() or [Pause(ended), "Mine."])
    process = rowan.start("run", "mine")
    await until(started.is_set, 60)

    model.add(Call("bash", command="touch begun; until [ -e go ]; do sleep 0.05; done"))
    store = folder / ".rowan/rowan.db"
    async with await AgentRuntime.init(store=store, temporal=temporal_server.address, worker=False) as runtime:
        other = await runtime.start(await runtime.create_agent({"model": model.config(), "cwd": folder}), "theirs")
        await until((folder / "begun").exists)
        ended.set()
        assert any("Letting the tools" in line for line in process.stderr)
        (folder / "go").touch()
        assert process.wait() == 0
        calls = [event.tool_call.state for event in await other.events() if event.kind == "tool_state_changed"]
    assert calls == ["pending", "running", "completed"]
