"""A project's folder is moved or copied, with its store, while a Run waits."""

import contextlib
import shutil
import sqlite3

import pytest

from rowan_temporal import AgentRuntime, TemporalUnavailable, tool
from rowan_temporal.testing import Call
from tests.support import VIEW, ask, load

NOTE = Call("write", path="note.txt", content="written")


class Project:
    """A folder with a store in it, whose Agent waits for the approval of one call."""

    def __init__(self, tmp_path, model, store=".rowan/rowan.db", temporal=None):
        self.original, self.other = tmp_path / "original", tmp_path / "elsewhere" / "other"
        self.original.mkdir()
        self.other.parent.mkdir()
        self.paid, self._model, self._store, self._temporal = [], model, store, temporal

    async def open(self, folder, **options):
        pay = tool(name="pay")(lambda: self.paid.append(folder))
        return await AgentRuntime.init(
            folder / self._store, self._temporal, bootstrap=lambda runtime: load(runtime, tools=[pay]), **options
        )

    async def leave_waiting(self, call):
        self._model.add(call)
        config = {"model": self._model.config(), "resource_view": VIEW, "cwd": self.original, "approve": [call.name]}
        async with await self.open(self.original) as runtime:
            self.agent = await runtime.create_agent(config)
            run, _ = await ask(runtime, self.agent)
        self.run_id = run.id

    def copy(self):
        shutil.copytree(self.original, self.other, symlinks=True)

    async def approve(self, runtime):
        run = runtime.run(self.run_id)
        await run.respond_interaction((await run.wait()).interactions[0].id, True)
        return await run.wait()

    def notes(self):
        return [folder for folder in (self.original, self.other) if (folder / "note.txt").exists()]


@pytest.mark.parametrize("store", [".rowan/rowan.db", "data/agents.db"])
async def test_a_moved_project_goes_on_where_it_now_is(tmp_path, model, store):
    project = Project(tmp_path, model, store)
    await project.leave_waiting(NOTE)
    project.original.rename(project.other)
    model.add(Call("pay"), "done")
    async with await project.open(project.other) as runtime:
        assert (await project.approve(runtime)).type == "completed"
    assert (project.notes(), project.paid) == ([project.other], [project.other])


@pytest.mark.parametrize("knows_its_path", [True, False], ids=["", "copied before the upgrade"])
async def test_a_copy_writes_in_itself_and_warns_before_any_other_effect(tmp_path, model, knows_its_path):
    project = Project(tmp_path, model)
    await project.leave_waiting(NOTE)
    project.copy()
    if not knows_its_path:
        with contextlib.closing(sqlite3.connect(project.other / ".rowan/rowan.db")) as database, database:
            database.execute("DELETE FROM rowan_settings WHERE name LIKE '%path'")
            database.execute("UPDATE rowan_runs SET record = json_remove(record, '$.pins.store_path')")
    model.add(Call("pay"), Call("pay"), "done")
    async with await project.open(project.other) as runtime:
        boundary = await project.approve(runtime)
    assert (project.notes(), project.paid) == ([project.other], [])
    assert "copied" in boundary.interactions[0].prompt

    async with await project.open(project.original) as runtime:
        assert (await project.approve(runtime)).type == "completed"
    assert project.paid == [project.original]


async def test_a_copy_that_cannot_tell_its_own_folder_keeps_off_the_originals(tmp_path, model):
    project = Project(tmp_path, model, "data/agents.db")
    await project.leave_waiting(NOTE)
    project.copy()
    async with await project.open(project.other) as runtime:
        assert "update_agent_config" in (await project.approve(runtime)).failure.message
        assert project.notes() == []

        model.add(NOTE, "done")
        await runtime.update_agent_config(project.agent, {"model": model.config(), "cwd": project.other})
        await ask(runtime, project.agent)
    assert project.notes() == [project.other]


async def test_a_copy_on_a_shared_cluster_leaves_the_originals_workflows_alone(tmp_path, model, temporal_server):
    project = Project(tmp_path, model, temporal=temporal_server.address)
    await project.leave_waiting(Call("pay"))
    project.copy()
    with pytest.raises(TemporalUnavailable, match="copy"):
        await project.open(project.other)

    model.add("done")
    async with await project.open(project.other, adopt=True) as copy, await project.open(project.original) as original:
        assert (await copy.run(project.run_id).wait()).failure.code == "runtime_interrupted"
        assert copy.task_queue != original.task_queue
        await copy.delete_agent(project.agent)  # It writes the log back into the main file.
        assert (await copy.health()).store
        assert (await project.approve(original)).type == "completed"
    assert project.paid == [project.original]
