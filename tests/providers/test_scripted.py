import asyncio
import threading

import httpx
import pytest

from rowan_temporal.domain.messages import ToolCallPart
from rowan_temporal.testing import Call, Pause, ScriptedModel, Stream, Thinking
from tests.providers.helpers import Client, result, text, turn

CALL = ToolCallPart(id="c1", name="read")


@pytest.mark.parametrize(
    ("turns", "problem"),
    [
        ([turn("assistant", CALL), turn("user", "Hi"), result(CALL)], "no result right after"),
        ([result(CALL)], "answers no open call"),
        ([turn("assistant", CALL), result(CALL), result(CALL)], "answers no open call"),
    ],
)
async def test_an_invalid_conversation_is_refused_and_fails_the_test(client, protocol, turns, problem):
    with pytest.raises(AssertionError, match=problem), ScriptedModel(respond=lambda _: "ok") as model:
        other = Client(client.models, model)
        other.turns += turns
        await other.fail(protocol)


USER, ASSISTANT = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
CALLING = {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "read", "arguments": "{}"}}]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "done"}


def post(model, path, **body):
    return httpx.post(f"{model.url}/v1/{path}", json=body, trust_env=False)


def test_a_call_id_that_is_used_twice_is_refused():
    with pytest.raises(AssertionError, match="used twice"), ScriptedModel() as model:
        post(model, "chat/completions", messages=[USER, CALLING, RESULT, CALLING, RESULT])


@pytest.mark.parametrize(
    ("path", "messages", "problem"),
    [
        ("chat/completions", [USER, USER], "'user' after role 'user'"),
        ("chat/completions", [USER, ASSISTANT, ASSISTANT, USER], "'assistant' after role 'assistant'"),
        ("chat/completions", [USER, CALLING, RESULT, USER], "'user' after role 'tool'"),
        ("chat/completions", [ASSISTANT, USER], "first message"),
        ("responses", [USER, USER], "'user' after role 'user'"),
        ("messages", [USER, USER], "alternate"),
        ("messages", [USER, ASSISTANT], "last must not"),
    ],
)
def test_only_a_strict_model_refuses_an_order_of_roles(path, messages, problem):
    body = {"input" if path == "responses" else "messages": messages}
    with ScriptedModel("ok") as model:
        assert post(model, path, **body).status_code == 200
    with pytest.raises(AssertionError, match=problem), ScriptedModel(strict=True) as model:
        post(model, path, **body)


def test_an_empty_text_block_is_refused():
    body = {"messages": [{"role": "user", "content": [{"type": "text", "text": ""}]}]}
    with pytest.raises(AssertionError, match="text block is empty"), ScriptedModel() as model:
        httpx.post(f"{model.url}/v1/messages", json=body, trust_env=False)


async def test_unused_steps_unexpected_requests_and_failing_functions_fail_the_test(client):
    with pytest.raises(AssertionError, match="unused step"), ScriptedModel("never"):
        pass
    with pytest.raises(KeyError), ScriptedModel("never"):
        raise KeyError
    for steps, problem in [((), "unexpected request"), ((lambda _: 1 / 0,), "ZeroDivision"), ((42,), "not a step")]:
        with pytest.raises(AssertionError, match=problem), ScriptedModel(*steps) as model:
            await Client(client.models, model).fail("openai-completions")


async def test_a_function_sees_the_request_the_same_way_on_every_protocol(client, protocol):
    await client.ask(protocol, [Thinking("Hm."), "Sure.", Call("read", {"name": "a"})])
    reply = await client.ask(protocol, lambda request: f"{request.tools} {request.results} {request.last}")
    assert text(reply) == "['read'] ['done'] done"
    assert client.sent.text == "Be brief.\nHello\nSure.\ndone"
    assert client.sent.messages[1].calls == [Call("read", name="a")]


async def test_a_pause_holds_the_stream_until_its_event(client, protocol):
    go = threading.Event()
    task = asyncio.create_task(client.ask(protocol, Stream("a", Pause(go), "b")))
    while not client.deltas:
        await asyncio.sleep(0.01)
    assert client.deltas == [("text", "a")]
    go.set()
    assert text(await task) == "ab"


async def test_a_request_past_the_window_overflows_and_uses_no_step(client, protocol):
    with ScriptedModel("ok", context_window=500, record=False) as model:
        other = Client(client.models, model)
        assert (await other.fail(protocol, request={"system": "x" * 2000})).kind == "overflow"
        assert text(await other.ask(protocol)) == "ok" and model.requests == []
