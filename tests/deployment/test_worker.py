"""`python worker.py`, as a process."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys

import httpx
import pytest

from rowan_temporal import AgentRuntime, InvalidArgument, serve
from rowan_temporal.hosting.embedded import free_port
from rowan_temporal.testing import Call, TemporalServer
from tests.deployment.support import REFUND, ROOT, answer, create
from tests.support import call_states, until
from worker import bootstrap
from workflows.ticket import AnswerTicket, Reply, Ticket


class WorkerProcess:
    def __init__(self, folder, **settings):
        self.health, self.metrics = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self._log = folder / f"{self.health}.log"
        env = {**os.environ, "ROWAN_HEALTH_ADDRESS": self.health, "ROWAN_METRICS_ADDRESS": self.metrics, **settings}
        with self._log.open("w") as log:
            self.process = subprocess.Popen([sys.executable, ROOT / "worker.py"], cwd=folder, env=env, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    async def ready(self):
        await until(lambda: "Serving" in self.log or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log

    async def exit_code(self):
        return await asyncio.to_thread(self.process.wait, 90)


@pytest.fixture
def start_worker(tmp_path):
    workers = []

    def start(**settings):
        workers.append(WorkerProcess(tmp_path, **settings))
        return workers[-1]

    yield start
    for worker in workers:
        worker.process.kill()
        worker.process.wait()


async def get(address, path):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        return await http.get(f"http://{address}{path}")


async def test_a_thin_client_and_two_workers_on_postgres_survive_a_deploy(
    postgres, temporal_server, start_worker, model, payments
):
    url = postgres.new_database()
    payments.may_reply.clear()
    settings = {"ROWAN_STORE": url, "TEMPORAL_ADDRESS": temporal_server.address, "ROWAN_GRACE": "120"}
    async with await AgentRuntime.init(url, temporal_server.address, worker=False) as client:
        workers = [start_worker(**settings) for _ in range(2)]
        await asyncio.gather(*(worker.ready() for worker in workers))
        assert (await get(workers[0].health, "/ready")).json()["workers"] == 2
        model.add(REFUND, "Refunded.", Call("unknown"), "You are welcome.")
        agent = await create(client, model, "support")
        run = await client.start(agent, "I was charged twice.")
        answering = asyncio.create_task(answer(run, True))
        await until(lambda: payments.refunds)

        (call,) = (await client.temporal.get_workflow_handle(run.id).describe()).raw_description.pending_activities
        new, old = sorted(workers, key=lambda worker: call.last_worker_identity.startswith(f"{worker.process.pid}@"))
        old.process.terminate()
        await until(lambda: "Draining" in old.log)
        assert (await get(old.health, "/live")).status_code == 200
        assert (await get(old.health, "/ready")).status_code == 503
        payments.may_reply.set()

        assert (await answering).outcome.message == "Refunded."
        assert await old.exit_code() == 0
        assert await call_states(run) == [("refund", "pending", "running", "completed")]
        assert len(payments.refunds) == 1

        reply = await client.temporal.execute_workflow(
            AnswerTicket.run, Ticket(agent, "Thanks."), id=agent, task_queue=f"{client.task_queue}-app"
        )
        assert reply == Reply("You are welcome.")
    metrics = (await get(new.metrics, "/metrics")).text
    for series in (
        "rowan_run_transitions{",
        'state="completed"',
        "rowan_tool_calls{",
        "rowan_tokens{",
        "temporal_workflow_completed{",
    ):
        assert series in metrics
    assert "Traceback" not in old.log + new.log


async def test_without_temporal_a_worker_is_live_but_not_ready_and_still_stops(start_worker):
    with TemporalServer() as server:
        worker = start_worker(TEMPORAL_ADDRESS=server.address, ROWAN_GRACE="0")
        await worker.ready()
        assert (await get(worker.health, "/ready")).status_code == 200
    assert (await get(worker.health, "/live")).status_code == 200
    unready = await get(worker.health, "/ready")
    assert (unready.status_code, unready.json()["temporal"], unready.json()["store"]) == (503, False, True)
    worker.process.terminate()
    assert await worker.exit_code() == 0


async def test_a_bad_setting_ends_the_process_with_one_line(start_worker):
    worker = start_worker(ROWAN_MAX_STEPS="many")
    assert await worker.exit_code() == 1
    (line,) = worker.log.splitlines()
    assert "ROWAN_MAX_STEPS" in line


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ROWAN_GRACE", "inf"),
        ("ROWAN_PLACEMENT", "fast"),
        ("ROWAN_STORE", "mysql://127.0.0.1/rowan"),
        ("ROWAN_HEALTH_ADDRESS", "8080"),
        ("ROWAN_HEALTH_ADDRESS", "127.0.0.1:99999"),
        ("ROWAN_HEALTH_ADDRESS", "127.0.0.1:{taken}"),
        ("ROWAN_METRICS_ADDRESS", "127.0.0.1:{taken}"),
    ],
)
async def test_a_setting_that_cannot_work_is_named(temporal_server, monkeypatch, tmp_path, name, value):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv(name, value.format(taken=taken.getsockname()[1]))
        with pytest.raises(InvalidArgument, match=name):
            await serve(temporal=temporal_server.address)


async def test_a_broken_phase_stops_the_deploy(open_runtime, monkeypatch, tmp_path):
    shutil.copytree(ROOT / "workflows", tmp_path, dirs_exist_ok=True)
    (tmp_path / "coding/verify/phase.py").write_text("import os\nnot python")
    monkeypatch.setattr("worker.WORKFLOWS", tmp_path)
    with pytest.raises(InvalidArgument, match=r"verify/phase\.py:2"):
        await open_runtime(bootstrap=bootstrap)
