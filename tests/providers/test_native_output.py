"""Asking a provider to enforce the schema of an answer."""

import datetime
import decimal
import enum
import uuid
from typing import Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter, create_model

from rowan_temporal.testing import HttpError
from tests.providers.helpers import CHAT, MESSAGES, READ, RESPONSES, chunk, sse, text

HOSTED = {
    CHAT: {"provider": "openai", "id": "gpt-4o"},
    RESPONSES: {"provider": "openai", "id": "gpt-5"},
    MESSAGES: {"provider": "anthropic", "id": "claude-sonnet-4-6"},
}
KEYWORDS = {"type", "description", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "format"}


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel):
    kind: Literal["line"]
    amount: decimal.Decimal = Field(gt=0)
    colour: Colour = Field(description="As painted.")


class Invoice(BaseModel):
    id: uuid.UUID
    due: datetime.date
    title: str = Field(min_length=1, pattern="^(?:A|B)")
    lines: list[Line] = Field(max_length=3)
    note: str | None = None
    copies: int = 1


class Tree(BaseModel):
    children: list["Tree"]


def typed(kind, tools=()):
    return {"output_schema": kind if isinstance(kind, dict) else TypeAdapter(kind).json_schema(), "tools": tools}


def format_of(request):
    body = request.body
    wrapped = body.get("text") or body.get("output_config") or {}
    return wrapped.get("format") or body.get("response_format", {}).get("json_schema")


async def asked(client, protocol, kind, tools=(), **config):
    await client.ask(protocol, "{}", request=typed(kind, tools), **config)
    return format_of(client.sent)


def nodes(schema):
    yield schema
    for child in [
        *schema.get("properties", {}).values(),
        *schema.get("anyOf", ()),
        *filter(None, [schema.get("items")]),
    ]:
        yield from nodes(child)


async def test_a_schema_is_sent_within_the_providers_rules_and_keeps_its_shape(client, protocol):
    sent = await asked(client, protocol, Invoice, **HOSTED[protocol])
    for node in nodes(sent["schema"]):
        assert node.keys() <= KEYWORDS and ("type" in node) != ("anyOf" in node)
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert protocol == MESSAGES or (sent["strict"] and node["required"] == list(node["properties"]))
    line = {"kind": "line", "amount": "1.50", "colour": "red"}
    answer = {"id": str(uuid.uuid4()), "due": "2030-01-02", "title": "A", "lines": [line], "note": None, "copies": 1}
    validator = jsonschema.Draft202012Validator(sent["schema"])
    assert validator.is_valid(answer) and Invoice.model_validate(answer)
    assert not validator.is_valid(answer | {"copies": None})
    assert not validator.is_valid(answer | {"lines": [line | {"colour": "blue"}]})


async def test_a_property_that_can_only_be_left_out_stays_optional(client, protocol):
    schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string"}}, "required": ["a"]}
    sent = await asked(client, protocol, schema, **HOSTED[protocol])
    assert sent["schema"] == schema | {"additionalProperties": False} and not sent.get("strict")


async def test_a_schema_that_the_provider_cannot_express_is_not_sent(client, protocol):
    deep = int
    for _ in range(11):
        deep = create_model("Deep", inner=(deep, ...))
    fields = [dict[str, int], Any, list, tuple[int, str], deep, Literal[tuple(range(1001))]]
    remote = {"type": "object", "properties": {"a": {"$ref": "other.json"}}}
    for kind in [int, list[Line], Line | Tree, dict, remote, *(create_model("M", a=(each, ...)) for each in fields)]:
        assert await asked(client, protocol, kind, **HOSTED[protocol]) is None, kind


async def test_recursion_and_many_unions_go_to_openai_but_not_to_anthropic(client):
    nullable = create_model("Wide", **{f"a{n}": (int | None, ...) for n in range(17)})
    optional = create_model("Wide", **{f"a{n}": (int, 0) for n in range(25)})
    for kind in (nullable, optional, Tree):
        assert await asked(client, MESSAGES, kind, **HOSTED[MESSAGES]) is None
        sent = await asked(client, RESPONSES, kind, **HOSTED[RESPONSES])
        assert sent["strict"]
    validator = jsonschema.Draft202012Validator(sent["schema"])
    assert validator.is_valid({"children": [{"children": [{"children": []}]}]})
    assert not validator.is_valid({"children": [{"children": [{}]}]})


async def test_with_tools_it_is_asked_only_of_models_that_can_still_call_them(client, protocol):
    assert await asked(client, protocol, Line, [READ], **HOSTED[protocol])
    assert await asked(client, protocol, Line)
    for config in [{}, {"provider": "gemini"}, {"provider": "ollama"}, {"provider": "openai", "id": "gpt-oss-20b"}]:
        assert await asked(client, protocol, Line, [READ], **config) is None


async def test_models_without_it_are_not_asked(client):
    assert await asked(client, MESSAGES, Line, id="claude-3-5-haiku-latest") is None
    assert await asked(client, CHAT, Line, provider="openai", id="gpt-4-turbo") is None
    assert await asked(client, CHAT, Line, provider="groq") is None
    await asked(client, CHAT, Line, provider="deepseek")
    assert client.sent.body["response_format"] == {"type": "json_object"}


async def test_the_format_and_the_effort_share_anthropics_output_config(client):
    assert await asked(client, MESSAGES, Line, thinking="high", **HOSTED[MESSAGES])
    assert client.sent.body["output_config"]["effort"] == "high"


@pytest.mark.parametrize("said", ["This model does not support json_schema.", "Bad request."])
async def test_a_server_that_refuses_it_answers_without_and_is_not_asked_again(client, protocol, said):
    assert text(await client.ask(protocol, HttpError(400, said), "{}", request=typed(Line))) == "{}"
    assert await asked(client, protocol, Line) is None
    assert await asked(client, protocol, Invoice)


async def test_a_refusal_for_another_reason_teaches_nothing(client, protocol):
    failure = await client.fail(protocol, *[HttpError(400, "Could not process image")] * 2, request=typed(Line))
    assert failure.kind == "rejected" and await asked(client, protocol, Line)


async def test_after_a_server_broke_on_it_the_next_attempt_is_without(client):
    assert (await client.fail(CHAT, HttpError(500), request=typed(Line))).kind == "transient"
    assert await asked(client, CHAT, Line) is None
    late = sse(chunk(content="{"), {"error": {"type": "invalid_request_error", "message": "Bad json_schema."}})
    assert (await client.fail(CHAT, late, request=typed(Invoice))).kind == "malformed"
    assert await asked(client, CHAT, Invoice) is None
