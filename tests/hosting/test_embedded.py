import asyncio
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from temporalio.api.operatorservice.v1 import ListSearchAttributesRequest
from temporalio.client import Client

from rowan_temporal.domain.errors import TemporalUnavailable
from rowan_temporal.hosting import binary
from rowan_temporal.hosting.binary import find_temporal
from rowan_temporal.hosting.embedded import SEARCH_ATTRIBUTES, answers, join

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

USER = """
import asyncio, pathlib, sys
from rowan_temporal.hosting.embedded import join

async def main():
    server = await join(pathlib.Path(sys.argv[1]), has_unfinished_runs=None)
    print(server.address, flush=True)
    await asyncio.sleep(120)

asyncio.run(main())
"""


@pytest.fixture
async def enter(tmp_path):
    joined = []

    async def enter(unfinished=False):
        async def has_unfinished_runs():
            return unfinished

        joined.append(server := await join(tmp_path / "temporal", has_unfinished_runs=has_unfinished_runs))
        return server

    yield enter
    for server in joined:
        await server.leave()


@pytest.fixture
def other_process(tmp_path):
    command = [sys.executable, "-c", USER, tmp_path / "temporal"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as process:
        yield process
        process.kill()


def listens(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


async def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.02)


def pid_of(tmp_path, role):
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            words = (entry / "cmdline").read_text().split("\0")
        except OSError:
            continue
        if str(tmp_path / "temporal" / "temporal.db") in words and (words[1] == "server") == (role == "server"):
            return int(entry.name)
    return None


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


async def start_workflow(server):
    await (await Client.connect(server.address)).start_workflow("any", id="kept", task_queue="nobody")


async def has_workflow(server):
    description = await (await Client.connect(server.address)).get_workflow_handle("kept").describe()
    return description.workflow_type == "any"


async def test_users_who_join_at_once_share_a_server_that_ends_with_the_last(enter):
    first, second, third = await asyncio.gather(enter(), enter(), enter())
    assert first.address == second.address == third.address
    await first.leave()
    await first.leave()
    await start_workflow(second)
    await asyncio.gather(second.leave(), third.leave())
    assert not listens(first.address)


async def test_the_server_has_its_search_attributes_and_a_ui(enter):
    server = await enter()
    operator = (await Client.connect(server.address)).operator_service
    listed = await operator.list_search_attributes(ListSearchAttributesRequest(namespace="default"))
    assert set(listed.custom_attributes) == set(SEARCH_ATTRIBUTES)
    await until(lambda: listens(server.ui_url.removeprefix("http://")))
    assert httpx.get(server.ui_url, trust_env=False).status_code == 200


async def test_one_who_joins_as_the_last_user_leaves_gets_a_server_with_the_same_workflows(enter):
    server = await enter()
    await start_workflow(server)
    for delay in (0, 0.001, 0.004):
        leaving = asyncio.create_task(server.leave())
        await asyncio.sleep(delay)
        server = await enter()
        await leaving
        assert await has_workflow(server)


async def test_the_server_ends_when_its_last_user_is_killed(other_process):
    address = other_process.stdout.readline().strip()
    assert listens(address)
    other_process.kill()
    await until(lambda: not listens(address))


async def test_the_server_outlives_a_starter_that_gets_ctrl_c_and_holds_none_of_its_pipes(enter, other_process):
    address = other_process.stdout.readline().strip()
    server = await enter()
    await start_workflow(server)
    os.killpg(other_process.pid, signal.SIGINT)
    other_process.communicate(timeout=20)
    assert server.address == address
    assert await has_workflow(server)
    assert not list(Path(other_process.args[-1]).glob("server.previous.log"))


@linux_only
async def test_the_server_gets_no_credentials(enter, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary-key")
    await enter()
    for role in ("server", "supervisor"):
        assert "canary-key" not in Path(f"/proc/{pid_of(tmp_path, role)}/environ").read_text()


@linux_only
@pytest.mark.parametrize("role", ["server", "supervisor"])
async def test_a_killed_server_comes_back_on_the_same_port(enter, tmp_path, role):
    server = await enter()
    address, old = server.address, pid_of(tmp_path, "server")
    await start_workflow(server)
    os.kill(pid_of(tmp_path, role), signal.SIGKILL)
    await until(lambda: pid_of(tmp_path, "server") not in (old, None) and listens(address))
    async with asyncio.timeout(30):  # It listens a moment before it serves.
        while not await answers(int(address.split(":")[1])):
            await asyncio.sleep(0.02)
    assert await has_workflow(server)


async def test_the_server_moves_when_its_old_port_is_taken(enter):
    old = await enter()
    await old.leave()
    with socket.create_server(("127.0.0.1", int(old.address.split(":")[1]))):
        assert (await enter()).address != old.address


async def test_a_cancelled_join_leaves_no_server(enter, tmp_path):
    joining = asyncio.create_task(enter())
    await until((tmp_path / "temporal" / "server.log").exists)
    joining.cancel()
    await asyncio.wait([joining])
    await (await enter()).leave()
    assert pid_of(tmp_path, "server") is None


async def test_an_unreadable_database_is_kept_and_replaced_only_without_unfinished_runs(enter, tmp_path):
    await (await enter()).leave()
    folder = tmp_path / "temporal"
    for file in folder.glob("temporal.db*"):
        file.unlink()
    (folder / "temporal.db").write_text("from another version " * 50)
    with pytest.raises(TemporalUnavailable, match=r"written by temporal version .*ROWAN_TEMPORAL_BIN"):
        await enter(unfinished=True)
    await start_workflow(await enter())
    (kept,) = folder.glob("temporal-*.db")
    assert kept.read_text().startswith("from another version")


async def test_unfinished_runs_go_on_under_the_program_that_wrote_the_database(enter, tmp_path, monkeypatch):
    server = await enter()
    await start_workflow(server)
    await server.leave()
    with monkeypatch.context() as patch:
        patch.setenv("ROWAN_TEMPORAL_BIN", str(script(tmp_path / "newer", "echo schema mismatch; exit 1")))
        with pytest.raises(TemporalUnavailable, match="schema mismatch"):
            await enter()  # It fails on a new database too, so the old one is put back.
        assert await has_workflow(await enter(unfinished=True))


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    def no_network(staging):
        raise RuntimeError("no network")

    monkeypatch.delenv("ROWAN_TEMPORAL_BIN", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(binary, "_from_sdk", no_network)
    return tmp_path / "bin"


async def test_the_variable_comes_before_the_path_and_must_be_right(bare_machine, monkeypatch):
    on_path = script(bare_machine / "temporal", "")
    assert await find_temporal() == on_path
    monkeypatch.setenv("ROWAN_TEMPORAL_BIN", str(chosen := script(bare_machine / "chosen", "")))
    assert await find_temporal() == chosen
    chosen.unlink()
    with pytest.raises(TemporalUnavailable, match="ROWAN_TEMPORAL_BIN"):
        await find_temporal()


async def test_the_pinned_version_is_installed_once_for_concurrent_callers(bare_machine, tmp_path, capsys):
    calls = tmp_path / "calls"
    body = f'echo "$@" >> {shlex.quote(str(calls))}; /bin/mkdir -p "$5/bin"; echo program > "$5/bin/temporal"'
    script(bare_machine / "mamba", body)
    (found,) = set(await asyncio.gather(find_temporal(), find_temporal()))
    assert found.read_text() == "program\n"
    assert calls.read_text().count(f"temporalio-cli={binary.VERSION}") == 1
    assert "Installing Temporal" in capsys.readouterr().err
    assert await find_temporal() == found
    assert capsys.readouterr().err == ""


async def test_a_failed_install_leaves_nothing_and_gives_the_commands(bare_machine, tmp_path):
    script(bare_machine / "conda", '/bin/mkdir -p "$5/bin"; echo half > "$5/bin/temporal"; echo disk full >&2; exit 1')
    with pytest.raises(TemporalUnavailable, match=r"(?s)disk full.*no network.*brew install temporal"):
        await find_temporal()
    assert not list(tmp_path.rglob("temporal*"))
