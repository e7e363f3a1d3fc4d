"""The main job on a real model. `scripts/local-model/serve` starts one."""

import os

import pytest
from pydantic import BaseModel

from rowan_temporal import AgentRuntime, InMemoryStore

URL = os.environ.get("ROWAN_TEST_MODEL_URL", "").rstrip("/")
PROMPT = "Read the file notes.txt"

pytestmark = [
    pytest.mark.real_model,
    pytest.mark.skipif(not URL, reason="ROWAN_TEST_MODEL_URL does not name a model server."),
    pytest.mark.parametrize("protocol", ["openai-completions", "openai-responses", "anthropic-messages"]),
]


@pytest.fixture
def base_url(protocol):
    return URL if protocol == "anthropic-messages" else f"{URL}/v1"


def test_the_command_prints_the_code_word(rowan, temporal_server, protocol, base_url):
    rowan.write("notes.txt", "The code word is pineapple")
    model = ["--model", "local/smol", "--base-url", base_url, "--protocol", protocol, "--context-window", "4096"]
    done = rowan("run", PROMPT, *model, TEMPORAL_ADDRESS=temporal_server.address)
    assert "pineapple" in done.stdout and "read notes.txt" in done.stderr


async def test_the_library_streams_the_code_word(temporal_server, tmp_path, protocol, base_url):
    (tmp_path / "notes.txt").write_text("The code word is pineapple")
    model = {"provider": "local", "id": "smol", "protocol": protocol, "base_url": base_url, "context_window": 4096}
    async with await AgentRuntime.init(store=InMemoryStore(), temporal=temporal_server.address) as runtime:
        run = await runtime.start(await runtime.create_agent({"model": model, "cwd": tmp_path}), PROMPT)
        streamed = "".join([event.text async for event in run.observe() if event.kind == "message_delta"])
        assert (await run.wait()).type == "completed"
    assert "pineapple" in streamed


async def test_the_window_overflows_and_the_agent_goes_on(temporal_server, model, protocol, base_url):
    real = {"provider": "local", "id": "smol", "protocol": protocol, "base_url": base_url, "max_tokens": 64}
    # So small a model would never finish a summary by itself.
    real["extra_body"] = {"stop_sequences" if protocol == "anthropic-messages" else "stop": [".", ","]}
    model.add("The orchard has apples, pears and plums. " * 450)
    async with await AgentRuntime.init(store=InMemoryStore(), temporal=temporal_server.address) as runtime:
        agent = await runtime.create_agent({"model": model.config()})
        await (await runtime.start(agent, "Describe the orchard.")).wait()
        await runtime.update_agent_config(agent, {"model": real})  # Its window is not declared.
        boundary = await (await runtime.start(agent, "Say hello.")).wait()
        assert boundary.type == "completed" and boundary.outcome.message
        assert "summary" in [message.kind for message in await runtime.history(agent)]


class City(BaseModel):
    name: str
    is_capital: bool


async def test_a_typed_result_is_enforced_by_the_server(temporal_server, protocol, base_url):
    if protocol != "openai-completions":
        pytest.skip("llama.cpp enforces a schema only on Chat Completions")
    model = {"provider": "llamacpp", "id": "smol", "base_url": base_url}
    async with await AgentRuntime.init(store=InMemoryStore(), temporal=temporal_server.address) as runtime:
        run = await runtime.start(await runtime.create_agent({"model": model}), "Name a city.", output_type=City)
        assert isinstance(await run.result(), City)
        assert (await run.snapshot()).step_count == 1
