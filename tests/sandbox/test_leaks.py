"""Under default settings, a model with a shell gets neither the worker's secrets nor power over its store."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rowan_temporal
from rowan_temporal import AgentRuntime, SqliteStore, tool
from rowan_temporal.testing import Call
from tests.support import ask, make_agent, on_one_store

KEY = "canary-application-key"
PACKAGE_PARENT = str(Path(rowan_temporal.__file__).parents[1])
APPLICATION = """
import asyncio, sys
from rowan_temporal import AgentRuntime, InMemoryStore
from rowan_temporal.testing import Call, ScriptedModel

async def main(model):
    async with await AgentRuntime.init(store=InMemoryStore(), temporal=sys.argv[1]) as runtime:
        commands = [r"tr '\\0' '\\n' < /proc/$PPID/environ | rev", "env", "rev .env", "echo the shell works"]
        model.add([*(Call("bash", command=command) for command in commands), Call("read", path=".env")], "done")
        agent = await runtime.create_agent({"model": model.config(), "cwd": "."})
        await (await runtime.start(agent, "go")).wait()
        print(*model.requests[-1].results)

with ScriptedModel() as model:
    asyncio.run(main(model))
"""


def test_the_applications_keys_are_in_no_result(temporal_server, tmp_path):
    (tmp_path / ".env").write_text(f"DATABASE={KEY}\n")
    variables = {**os.environ, "PAYMENTS": KEY, "PYTHONPATH": PACKAGE_PARENT}
    command = [sys.executable, "-c", APPLICATION, temporal_server.address]
    results = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    has_leaked = KEY in results or KEY[::-1] in results
    assert not has_leaked and "the shell works" in results.splitlines()[-2]


@on_one_store
@pytest.mark.parametrize("turned_off", ["", "none"])
async def test_one_agent_never_sees_the_key_of_another_that_its_worker_has_not_met(
    open_runtime, model, tmp_path, monkeypatch, turned_off
):
    monkeypatch.setenv("ROWAN_SANDBOX", turned_off)
    monkeypatch.setenv("TENANT_B", KEY)
    runtime = await open_runtime()
    model.add(Call("bash", command="env"), "done")
    await ask(runtime, await make_agent(runtime, model, cwd=tmp_path))
    await make_agent(runtime, model.config(api_key_env="TENANT_B"))
    names = [line.partition("=")[0] for line in model.requests[-1].last.splitlines()]
    assert "PATH" in names and "TENANT_B" not in names


async def test_a_command_can_neither_approve_a_call_nor_reach_the_embedded_server(model, tmp_path):
    paid = []
    refund = tool(name="refund")(lambda: paid.append(1))
    store = tmp_path / ".rowan" / "rowan.db"
    async with await AgentRuntime.init(store=SqliteStore(store), worker={"grace": 1}) as runtime:
        model.add(Call("refund"))
        waiting, _ = await ask(runtime, await make_agent(runtime, model, tools=[refund], approve=["refund"]))
        port = runtime.temporal.service_client.config.target_host.rpartition(":")[2]
        # An editable install lies outside the sandbox, and the command must really run.
        shutil.copytree(f"{PACKAGE_PARENT}/rowan_temporal", tmp_path / "rowan_temporal")
        commands = [
            f"{sys.executable} -m rowan_temporal approve {waiting.id} --store {store} 2>&1",
            f"(: <> /dev/tcp/127.0.0.1/{port}) 2> /dev/null && echo open || echo closed",
            f"find {store.parent} /tmp/rowan-live-* -mindepth 1 2> /dev/null | wc -l",
        ]
        model.add([Call("bash", command=command) for command in commands], "done")
        await ask(runtime, await make_agent(runtime, model, tools=[refund], cwd=tmp_path))
        assert (await waiting.snapshot()).state == "input_required" and not paid
        approval, connection, files = model.requests[-1].results
        assert "There is no store" in approval and (connection, files) == ("closed\n", "0\n")
