"""No command runs outside the sandbox unless somebody chose that."""

import logging
import tempfile

import pytest

from rowan_temporal import InvalidArgument, tool
from rowan_temporal.activities import workspaces
from rowan_temporal.sandbox.bubblewrap import find_bubblewrap
from rowan_temporal.testing import Call
from rowan_temporal.tools import sandbox_problem
from tests.sandbox.support import CANARY, program, put
from tests.support import ask, make_agent, on_one_store, until

pytestmark = on_one_store
WAYS_OUT = ('"sandbox": "none"', "ROWAN_SANDBOX=none", "--no-sandbox")


@pytest.fixture
def root(tmp_path):
    put(tmp_path / "outside")
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def no_sandbox(tmp_path, monkeypatch):
    """Bubblewrap as it behaves in a container."""
    refusing = program(tmp_path / "bwrap", "echo 'bwrap: No permissions to create a new namespace' >&2; exit 1")
    monkeypatch.setenv("ROWAN_BWRAP_BIN", str(refusing))


async def answer(run, boundary, approved):
    (question,) = boundary.interactions
    assert question.kind == "permission"
    await run.respond_interaction(question.id, approved)
    return await run.wait()


async def test_where_no_sandbox_can_start_every_command_asks(no_sandbox, runtime, model, root, caplog):
    model.add(Call("write", path="file", content=""), Call("bash", command="touch one"))
    model.add(Call("bash", command="touch two"), "done")
    run, boundary = await ask(runtime, await make_agent(runtime, model, cwd=root))
    assert all(words in boundary.interactions[0].prompt for words in ("No permissions", "touch one", *WAYS_OUT))
    assert [path.name for path in root.iterdir()] == ["file"]
    assert (await answer(run, await answer(run, boundary, True), False)).type == "completed"
    assert sorted(path.name for path in root.iterdir()) == ["file", "one"]
    (warning,) = [record for record in caplog.records if "No permissions" in record.getMessage()]
    assert warning.levelno == logging.WARNING and all(words in warning.getMessage() for words in WAYS_OUT)


@pytest.mark.parametrize("chosen_by", ["configuration", "worker"])
async def test_with_none_chosen_only_a_call_that_says_unsandboxed_asks(
    no_sandbox, runtime, model, root, monkeypatch, chosen_by
):
    config = {"sandbox": "none"} if chosen_by == "configuration" else monkeypatch.setenv("ROWAN_SANDBOX", "none") or {}
    model.add(Call("bash", command="cat ../outside"), Call("bash", command="true", unsandboxed=True))
    _, boundary = await ask(runtime, await make_agent(runtime, model, cwd=root, **config))
    assert model.requests[1].last == CANARY and boundary.type == "input_required"


async def test_an_approval_lets_only_its_own_call_out(runtime, model, root):
    model.add(Call("bash", command="cat ../outside", unsandboxed=True), Call("bash", command="cat ../outside"), "done")
    run, boundary = await ask(runtime, await make_agent(runtime, model, cwd=root, approve=["bash"]))
    assert "outside the sandbox" in boundary.interactions[0].prompt
    await answer(run, await answer(run, boundary, True), True)
    assert model.requests[1].last == CANARY and "The sandbox may be the cause" in model.requests[2].last


async def test_a_tool_of_ones_own_named_bash_is_not_asked_about(no_sandbox, runtime, model, root):
    model.add(Call("bash", unsandboxed=True), "done")
    own = tool(name="bash")(lambda unsandboxed: "ours")
    agent = await make_agent(runtime, model, tools=[own])
    assert (await ask(runtime, agent))[1].type == "completed" and model.requests[1].last == "ours"


@pytest.mark.parametrize("failure", ["echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", None])
async def test_a_sandbox_that_stops_working_runs_nothing(runtime, model, root, tmp_path, monkeypatch, failure):
    wrapper = program(tmp_path / "bwrap", f'exec {find_bubblewrap().program} "$@"')
    monkeypatch.setenv("ROWAN_BWRAP_BIN", str(wrapper))
    assert await sandbox_problem() is None
    program(wrapper, failure) if failure else wrapper.unlink()
    model.add(Call("bash", command="touch ran"), "done")
    await ask(runtime, await make_agent(runtime, model, cwd=root))
    assert ("did not run" if failure else "Cannot start") in model.requests[1].last and not list(root.iterdir())


async def test_the_tool_itself_refuses_to_leave_the_sandbox_unapproved(machine, store, no_sandbox):
    for args in ({}, {"unsandboxed": True}):
        assert "did not run" in (await machine.call("bash", command="touch ran", **args)).content
    assert not list(machine.root.iterdir())


async def test_a_mistyped_choice_stops_the_worker(open_runtime, monkeypatch):
    monkeypatch.setenv("ROWAN_SANDBOX", "off")
    with pytest.raises(InvalidArgument, match=r"ROWAN_SANDBOX is 'off'.*\"none\""):
        await open_runtime()


async def test_bubblewrap_is_installed_from_conda_forge_when_it_is_missing(store, tmp_path, monkeypatch):
    real = find_bubblewrap().program
    monkeypatch.delenv("ROWAN_BWRAP_BIN", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    problem = await sandbox_problem()
    assert all(words in problem for words in ("micromamba", "package `bubblewrap`", *WAYS_OUT))
    program(tmp_path / "bin/conda", f'/bin/mkdir -p "$5/bin"; /bin/ln -s {real} "$5/bin/bwrap"')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert await sandbox_problem() is None and find_bubblewrap().program.startswith(str(tmp_path / "cache"))


@pytest.mark.parametrize("ended", ["here", "elsewhere", "by closing"])
async def test_the_private_folders_go_when_the_run_ends(open_runtime, model, root, tmp_path, monkeypatch, ended):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(workspaces, "TIDY_SECONDS", 0.1 if ended == "elsewhere" else 600)
    runtime = await open_runtime()
    model.add(Call("bash", command="mkdir ~/cache; touch ~/cache/kept; chmod 500 ~/cache"))
    model.add(Call("bash", command="ls ~/cache"), Call("write", path="file", content=""))
    run, boundary = await ask(runtime, await make_agent(runtime, model, cwd=root, approve=["write"]))
    assert model.requests[2].last == "kept\n" and list(tmp_path.glob("rowan-sandbox-*/*/home/cache/kept"))
    if ended == "here":
        model.add("done")
        await answer(run, boundary, True)
    elif ended == "elsewhere":
        await (await open_runtime(worker=False)).run(run.id).cancel()
    else:
        await runtime.close()
    await until(lambda: not list(tmp_path.glob("rowan-sandbox-*/*")))
