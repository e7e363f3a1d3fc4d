import tarfile

import asyncpg
import pytest

from rowan_temporal.testing import TemporalServer
from tests.durability.make_fixtures import FIXTURES, model_environment
from tests.durability.rig import answer, endings


@pytest.fixture(params=sorted(FIXTURES.glob("*.tar.xz")), ids=lambda path: path.name.removesuffix(".tar.xz"))
def release(request, rig, tmp_path, monkeypatch):
    """What a release left: `rowan.db` with its embedded server's database, and a dump that shares that server."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    for name, value in model_environment(rig.model).items():
        monkeypatch.setenv(name, value)
    return tmp_path


async def assert_its_runs_finish(rig):
    runtime = await rig.worker()
    runs = {
        run.metadata["job"]: runtime.run(run.id) for run in (await runtime.list_runs()).items if not run.parent_run_id
    }
    await answer(runs["approval"])
    await answer(runs["phase"], "after")
    await answer(runs["parent"])

    assert await endings(*runs.values()) == [f"done {job}" for job in runs]
    assert (await runs["phase"].wait()).outcome.payload == ["phase/0.0", "before", "after", "phase/3.0"]
    assert {job: rig.ledger.tools(job) for job in runs} == {
        "approval": ["refund", "tip"],
        "phase": ["tip"],
        "queued": ["pay"],
        "parent": ["refund"],
    }


async def test_runs_that_a_release_left_waiting_in_sqlite_are_finished(rig, release):
    await assert_its_runs_finish(rig)


async def test_runs_that_a_release_left_waiting_in_postgres_are_finished(postgres, rig, release):
    server = rig.enter_context(TemporalServer(release / "rowan.db.d/temporal.db"))
    rig.where = {"store": postgres.new_database(), "temporal": server.address}
    connection = await asyncpg.connect(rig.where["store"])
    await connection.execute((release / "postgres.sql").read_text())
    await connection.close()
    await assert_its_runs_finish(rig)
