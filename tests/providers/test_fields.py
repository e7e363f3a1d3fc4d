"""Fields and schemas that some servers refuse. The default settings must work on all of them."""

import pytest

from rowan_temporal.domain.resources import ToolSpec
from rowan_temporal.testing import HttpError
from tests.providers.helpers import CHAT, MESSAGES, RESPONSES, endpoint, text

LOWEST = {"output_config": {"effort": "low"}}
BINDING = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def refusal(message, **fields):
    return HttpError(400, {"error": {"message": message, "type": "invalid_request_error", **fields}})


async def offered(client, protocol, schema):
    await client.ask(protocol, "ok", request={"tools": [ToolSpec(name="t", parameters=schema)]})
    [sent] = client.sent.body["tools"]
    return sent.get("input_schema") or sent.get("function", sent)["parameters"]


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES])
async def test_a_cache_key_goes_only_to_providers_that_take_it(client, protocol):
    for provider, takes in [("scripted", False), ("mistral", False), ("vllm", False), ("openai", True)]:
        await client.ask(protocol, "ok", provider=provider)
        assert ("prompt_cache_key" in client.sent.body) == takes


@pytest.mark.parametrize(
    ("protocol", "config", "said", "field"),
    [
        (RESPONSES, {"thinking": "low"}, "You must be verified to generate reasoning summaries.", b'"summary"'),
        (RESPONSES, {}, "Encrypted content is not supported with this model.", b'"include"'),
        (RESPONSES, {"thinking": "off"}, "Unsupported value: 'none' is not supported with this model.", b'"none"'),
        (CHAT, {"provider": "openai"}, "property 'prompt_cache_key' is unsupported", b"prompt_cache_key"),
        (CHAT, {}, "Unrecognized request argument supplied: stream_options", b"stream_options"),
        (CHAT, {"thinking": "off"}, "Reasoning is mandatory for this endpoint and cannot be disabled.", b'"none"'),
        (MESSAGES, {"thinking": "off"}, '"thinking.type.disabled" is not supported for this model.', b'"thinking"'),
    ],
)
async def test_an_optional_field_that_is_refused_is_left_out_from_then_on(client, protocol, config, said, field):
    assert text(await client.ask(protocol, refusal(said), "ok", **config)) == "ok"
    await client.ask(protocol, "ok", **config)
    await client.ask(protocol, "ok", api_key="of-another-account", **config)
    assert [field in request.raw for request in client.model.requests] == [True, False, False, True]


async def test_thinking_is_left_unsaid_if_it_is_off_and_the_server_takes_no_effort_at_all(client):
    unknown = refusal("Unrecognized request argument supplied: reasoning_effort")
    await client.ask(CHAT, unknown, unknown, "ok", thinking="off")
    assert [request.body.get("reasoning_effort") for request in client.model.requests] == ["none", "low", None]
    assert (await client.fail(CHAT, unknown, thinking="high")).kind == "rejected"


async def test_a_field_that_the_user_set_is_not_taken_back(client):
    config = {"provider": "openai", "extra_body": {"prompt_cache_key": "mine"}}
    assert "prompt_cache_key" in str(await client.fail(CHAT, refusal("prompt_cache_key is unsupported"), **config))


async def test_thinking_off_is_sent_as_each_claude_model_takes_it(client):
    for id, fields in [
        ("claude-opus-5", {"thinking": {"type": "disabled"}}),
        ("claude-haiku-5-5", {"thinking": {"type": "disabled"}}),
        ("claude-sonnet-5-5", {"thinking": {"type": "between_tools"}}),
        ("claude-opus-5-5", {"thinking": BINDING, **LOWEST}),
        ("claude-fable-5", {"thinking": {"type": "adaptive"}, **LOWEST}),
        ("claude-mythos-preview", {"thinking": {"type": "adaptive"}, **LOWEST}),
        ("us.anthropic.claude-fable-5-1", {"thinking": BINDING, **LOWEST}),
    ]:
        await client.ask(MESSAGES, "ok", id=id, thinking="off")
        assert {name: value for name, value in client.sent.body.items() if name in (*LOWEST, "thinking")} == fields


async def test_every_array_gets_items(client, protocol):
    bare, filled = {"type": "array"}, {"type": "array", "items": {}}

    def schema(array):
        properties = {"items": array, "rows": {"type": "array", "items": array}, "maybe": {"anyOf": [array]}}
        return {"type": "object", "properties": properties | {"data": {"default": bare}}, "$defs": {"List": array}}

    assert await offered(client, protocol, schema(bare)) == schema(filled)
    pair = {"type": ["array", "null"], "items": [{"type": "string"}]}
    sent = await offered(client, protocol, {"type": "object", "properties": {"pair": pair}})
    assert sent["properties"]["pair"] == {"type": ["array", "null"], "prefixItems": pair["items"], "items": {}}


async def test_references_at_the_top_of_a_schema_become_its_parameters(client, protocol):
    base = {"properties": {"id": {"type": "string"}}, "required": ["id"]}
    order = {"allOf": [{"$ref": "#/definitions/a~1b"}, {"$ref": "#"}], "properties": {"n": {}}, "required": ["n"]}
    definitions = {"definitions": {"a/b": base, "Order": order}}
    for top in ({"allOf": [{"$ref": "#/definitions/Order"}]}, {"$ref": "#/definitions/Order"}):
        assert await offered(client, protocol, top | definitions) == definitions | {
            "type": "object",
            "properties": {"n": {}, "id": {"type": "string"}},
            "required": ["n", "id"],
        }


@pytest.mark.parametrize(
    ("model", "variable", "host"),
    [
        ("mistral/mistral-large-latest", "MISTRAL_API_KEY", "api.mistral.ai"),
        ("xai/grok-4", "XAI_API_KEY", "api.x.ai"),
        ("together/Qwen/Qwen3-32B", "TOGETHER_API_KEY", "api.together.xyz"),
    ],
)
def test_a_hosted_provider_is_found_by_its_name_and_its_variable(monkeypatch, model, variable, host):
    monkeypatch.setenv(variable, "its-key")
    found = endpoint(model)
    assert (found.address, found.key, found.protocol) == (f"https://{host}/v1", "its-key", CHAT)
