import itertools

import pytest

from rowan_temporal.domain.messages import ImagePart, Message, ThinkingPart, ToolCallPart
from rowan_temporal.domain.resources import ToolSpec
from rowan_temporal.providers import Turn
from rowan_temporal.testing import Call, Thinking
from tests.providers.helpers import CHAT, IMAGE, MESSAGES, PROTOCOLS, RESPONSES, calls, result, turn

MARKER = b',"cache_control":{"type":"ephemeral"}'


@pytest.mark.parametrize(("source", "target"), list(itertools.product(PROTOCOLS, repeat=2)))
async def test_a_conversation_moves_between_protocols(client, source, target):
    client.turns = [turn("user", "Look.", IMAGE)]
    step = [Thinking("Private."), "Reading.", Call("read", path="a"), Call("read", path="b")]
    first, second = calls(await client.ask(source, step))
    client.turns[2:] = [result(first, {"size": 1}, images=[IMAGE]), result(second, "Missing.", ok=False)]
    await client.ask(target, "ok")
    sent = client.sent
    [said] = [message for message in sent.messages if message.calls]
    assert (said.text, said.calls) == ("Reading.", step[2:])
    assert sent.results == ['{"size": 1}', "Missing."]
    assert sum(message.images for message in sent.messages) == 2
    assert (b"Private." in sent.raw) == (source == target)


async def test_each_request_starts_with_the_one_before_also_after_a_restart(client, protocol):
    for n in range(20):
        if n == 10:
            client.turns = [Turn(Message.model_validate_json(t.message.model_dump_json())) for t in client.turns]
        await client.ask(protocol, "Done." if n == 15 else [Thinking("Hm."), "Né", Call("read", path=str(n), a=1.5)])
        if n == 15:
            client.turns.append(turn("user", "Again", IMAGE))
    bodies = [request.raw.replace(MARKER, b"") for request in client.model.requests]
    assert all(after.startswith(before.removesuffix(b"]}")) for before, after in itertools.pairwise(bodies))


async def test_cache_markers_and_keys_are_sent(client):
    for _ in range(4):
        await client.ask(MESSAGES, Call("read"))
    body = client.sent.body
    assert "cache_control" in body["tools"][-1] and "cache_control" in body["system"][-1]
    assert [n for n, message in enumerate(body["messages"]) if "cache_control" in message["content"][-1]] == [4, 6]
    await client.ask(CHAT, "ok", provider="openai")
    assert client.sent.body["prompt_cache_key"] == "agent_1"
    await client.ask(RESPONSES, "ok", provider="openai", request={"cache_key": "k" * 100})
    assert 0 < len(client.sent.body["prompt_cache_key"]) <= 64


async def test_empty_text_and_empty_replies_are_never_sent_back(client, protocol):
    await client.ask(protocol, "")
    await client.ask(protocol, Thinking("Only a thought."))
    client.turns += [turn("assistant", " \n"), turn("user", "", "More"), turn("user", "")]
    await client.ask(protocol, "ok")
    assert {message.role for message in client.sent.messages} == {"user"}
    assert "\n\n".join(message.text for message in client.sent.messages) == "Hello\n\nMore"


async def test_interrupted_and_consecutive_replies_give_a_valid_conversation(client, protocol):
    cut = turn("assistant", ThinkingPart(text="Unsigned"), "Half", interrupted=True)
    client.turns = [turn("assistant", "First"), cut]
    await client.ask(protocol, "ok")
    assert [message.role for message in client.sent.messages] == ["user", "assistant", "user", "assistant", "user"]
    assert b"Unsigned" not in client.sent.raw


async def test_made_up_tool_names_odd_text_and_odd_images_give_a_valid_request(client, protocol):
    made = [ToolCallPart(id=f"c{n}", name=name) for n, name in enumerate(["fs.read é", "", "x" * 99])]
    client.turns += [turn("assistant", *made), result(made[0], "", ok=False), result(made[1], None)]
    client.turns += [result(made[2], "a\ud800\0", images=[ImagePart(data="aa", mime_type="image/bmp")])]
    await client.ask(protocol, "ok", request={"tools": [], "allow_tools": False})
    assert [call.name for call in client.sent.messages[1].calls] == ["fs_read__", "unnamed", "x" * 64]
    assert "a\ufffd\0" in client.sent.text and "image/bmp" in client.sent.text
    assert not {"tools", "tool_choice"} & client.sent.body.keys()


async def test_forbidding_tools_keeps_them_in_the_request(client, protocol):
    await client.ask(protocol, "ok", request={"allow_tools": False})
    assert client.sent.tools == ["read"] and client.sent.body["tool_choice"] in ("none", {"type": "none"})


async def test_a_union_at_the_top_of_a_schema_becomes_an_object(client):
    schema = {"oneOf": [{"properties": {"a": {"const": 1}}}, {"properties": {"a": {"const": 2}, "b": {}}}]}
    await client.ask(MESSAGES, "ok", request={"tools": [ToolSpec(name="t", parameters=schema)]})
    assert client.sent.body["tools"][0]["input_schema"] == {
        "type": "object",
        "properties": {"a": {"anyOf": [{"const": 1}, {"const": 2}]}, "b": {}},
    }


ADAPTIVE = {"type": "adaptive", "display": "summarized"}
BINDING = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


@pytest.mark.parametrize(
    ("protocol", "config", "fields"),
    [
        (CHAT, {"max_tokens": 9, "temperature": 0}, {"max_tokens": 9, "temperature": 0, "reasoning_effort": None}),
        (CHAT, {"provider": "openai", "max_tokens": 9}, {"max_completion_tokens": 9, "max_tokens": None}),
        (CHAT, {"provider": "gemini", "thinking": 2000}, {"prompt_cache_key": None, "reasoning_effort": "low"}),
        (CHAT, {"provider": "openrouter", "thinking": 2000}, {"reasoning": {"max_tokens": 2000}}),
        (CHAT, {"provider": "deepseek", "thinking": False}, {"thinking": {"type": "disabled"}}),
        (CHAT, {"extra_body": {"stream_options": None, "seed": 1}}, {"stream_options": None, "seed": 1}),
        (RESPONSES, {"id": "gpt-4o", "max_tokens": 4}, {"include": None, "max_output_tokens": 16}),
        (RESPONSES, {"thinking": True}, {"reasoning": {"effort": "medium", "summary": "auto"}}),
        (
            RESPONSES,
            {"thinking": "low", "extra_body": {"reasoning": {"summary": None}}},
            {"reasoning": {"effort": "low"}},
        ),
        (
            MESSAGES,
            {"id": "claude-opus-4-7", "thinking": "max"},
            {"thinking": ADAPTIVE, "output_config": {"effort": "max"}},
        ),
        (MESSAGES, {"id": "claude-opus-5-5"}, {"thinking": BINDING, "output_config": None, "max_tokens": 32_000}),
        (
            MESSAGES,
            {"id": "claude-sonnet-4-20250514", "thinking": "high", "max_tokens": 5000},
            {"thinking": {"type": "enabled", "budget_tokens": 3976}},
        ),
    ],
)
async def test_settings_are_sent_as_each_server_takes_them(client, protocol, config, fields):
    await client.ask(protocol, "ok", **config)
    assert {name: client.sent.body.get(name) for name in fields} == fields


async def test_the_smaller_token_limit_applies(client, protocol):
    await client.ask(protocol, "ok", max_tokens=500, request={"max_tokens": 100})
    assert client.sent.body["max_output_tokens" if protocol == RESPONSES else "max_tokens"] == 100


async def test_anthropic_headers_follow_the_fields_that_need_them(client):
    await client.ask(MESSAGES, "ok", id="claude-opus-5-5")
    assert client.sent.headers["anthropic-version"] == "2026-10-21"
    assert "thinking-binding" in client.sent.headers["anthropic-beta"]
    await client.ask(MESSAGES, "ok", temperature=0)
    assert client.sent.headers["anthropic-version"] == "2023-06-01"


async def test_another_models_calls_get_the_fields_that_gemini_and_deepseek_demand(client):
    await client.ask(MESSAGES, Call("read"))
    await client.ask(CHAT, "ok", provider="gemini")
    assert b"skip_thought_signature_validator" in client.sent.raw
    await client.ask(CHAT, "ok", provider="deepseek")
    assert client.sent.body["messages"][2]["reasoning_content"] == ""
