"""MCP tools behind the fence."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from rowan_temporal import InvalidArgument, McpServer
from rowan_temporal.testing import Call, ScriptedModel
from tests.support import ask, call_states, make_agent, stored_bytes, until

SERVER = Path(__file__).parents[1] / "tools/servers/plain.py"


def server(folder, **settings):
    return McpServer(command=sys.executable, args=[SERVER], cwd=folder, **settings)


@pytest.mark.parametrize(
    ("name", "settings", "state"),
    [("act", {}, "indeterminate"), ("look", {}, "indeterminate"), ("look", {"trust_hints": True}, "failed")],
)
async def test_a_server_that_dies_mid_call_leaves_it_unknown_unless_it_is_safe(
    runtime, model, tmp_path, name, settings, state
):
    model.add(Call(name, crash=True), *["went on"] * (state == "failed"), Call("a_b"), "later calls work")
    agent = await make_agent(runtime, model, tools=[server(tmp_path, **settings)])
    first, second = [(await ask(runtime, agent))[0] for _ in range(2)]
    assert [(await call_states(run))[0][-1] for run in (first, second)] == [state, "completed"]
    assert len((tmp_path / "calls").read_text().split()) == 2


async def test_a_result_that_cannot_be_read_is_not_an_invitation_to_call_again(runtime, tmp_path):
    act = Call("act", reply={"result": {"content": [{"type": "video"}]}})
    with ScriptedModel(respond=lambda call: act if len(call.results) < 2 else "gave up") as model:
        run, _ = await ask(runtime, await make_agent(runtime, model, tools=[server(tmp_path)]))
    assert await call_states(run) == [("act", "pending", "running", "indeterminate")]
    assert len((tmp_path / "calls").read_text().split()) == 1


async def test_concurrent_runs_share_a_server_whose_credentials_stay_on_the_worker(runtime, store, tmp_path):
    with ScriptedModel(respond=lambda call: call.last if call.results else Call("act", sleep=0.2)) as model:
        config = await runtime.get_agent(
            await make_agent(runtime, model, tools=[server(tmp_path, env={"API_TOKEN": "canary-mcp-token"})])
        )
        agents = [await runtime.fork_agent(config.id) for _ in range(5)]
        results = await asyncio.gather(*(ask(runtime, agent) for agent in agents))
    (pid,) = {json.loads(boundary.outcome.message)["pid"] for _, boundary in results}
    assert b"canary-mcp-token" not in await stored_bytes(store)
    await runtime.close()
    await until(lambda: not os.path.exists(f"/proc/{pid}"))


async def test_a_server_that_will_not_start_leaves_the_agent_usable(runtime, model, tmp_path):
    model.add(Call("act"), "still here")
    agent = await make_agent(runtime, model, tools=[server(tmp_path)])
    with pytest.raises(InvalidArgument, match="no such luck"):
        await runtime.load_tools(
            source_id="test", values=[McpServer(command=sys.executable, args=["-c", "exit('no such luck')"])]
        )
    assert (await call_states((await ask(runtime, agent))[0]))[0][-1] == "completed"
