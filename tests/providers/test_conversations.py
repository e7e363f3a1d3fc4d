"""The order of a request's messages, and the ids of its calls."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowan_temporal import AgentRuntime, InMemoryStore, tool
from rowan_temporal.domain.messages import ThinkingPart, ToolCallPart
from rowan_temporal.providers import ModelRequest, Turn
from rowan_temporal.providers.models import _ADAPTERS
from rowan_temporal.testing import Call, ModelCall, ScriptedModel, Thinking
from tests.providers.helpers import CHAT, IMAGE, MESSAGES, PROTOCOLS, RESPONSES, calls, endpoint, result, sse, turn

MARKER = b',"cache_control":{"type":"ephemeral"}'
NINE = re.compile(r"[A-Za-z0-9]{9}")


def calling(protocol, id):
    """A reply with one call, under the server's own id."""
    function = {"name": "read", "arguments": "{}"}
    events = {
        CHAT: {"choices": [{"delta": {"tool_calls": [{"id": id, "function": function}]}}]},
        RESPONSES: {"type": "response.output_item.done", "item": {"type": "function_call", "call_id": id, **function}},
        MESSAGES: {"type": "content_block_start", "content_block": {"type": "tool_use", "id": id, "name": "read"}},
    }
    return sse(events[protocol], "[DONE]")


def shown_ids(request):
    ids = [call.id for message in request.messages for call in message.calls]
    assert ids == [message.call_id for message in request.messages if message.role == "tool"]
    return ids


async def test_an_agent_goes_on_with_a_strict_server_after_a_cancel_during_an_approval(temporal_server, protocol):
    @tool
    def refund() -> str:
        raise AssertionError("It was never approved.")

    with ScriptedModel(Call("refund"), "Hello.", strict=True) as model:
        async with await AgentRuntime.init(store=InMemoryStore(), temporal=temporal_server.address) as runtime:
            await runtime.load_tools(source_id="shop", values=[refund])
            config = {"model": model.config(protocol), "resource_view": {"tools": ["shop"]}, "approve": ["refund"]}
            agent = await runtime.create_agent(config)
            run = await runtime.start(agent, "Refund me.")
            assert (await run.wait()).type == "input_required"
            await run.cancel()
            assert (await (await runtime.start(agent, "Say hello.")).wait()).outcome.message == "Hello."


def turns_of(kind, number, origin):
    made = [ToolCallPart(id=f"call_{number}_{n}", name="read", opaque={"call_id": f"id{n}"}) for n in range(2)]
    return {
        "user": [turn("user", f"text {number}.")],
        "note": [turn("user", f"text {number}.", kind="note")],
        "picture": [turn("user", IMAGE, f"text {number}.")],
        "blank": [turn("user", " ")],
        "answer": [turn("assistant", f"text {number}.", origin=origin)],
        "empty": [turn("assistant", origin=origin)],
        "thought": [turn("assistant", ThinkingPart(text="Hm.", opaque={"signature": "s"}), origin=origin)],
        "calls": [turn("assistant", *made, origin=origin), *map(result, made)],
        "foreign calls": [turn("assistant", f"text {number}.", *made), *map(result, made)],
        "images": [turn("assistant", *made), result(made[0], images=[IMAGE]), result(made[1])],
    }[kind]


KINDS = ["user", "note", "picture", "blank", "answer", "empty", "thought", "calls", "foreign calls", "images"]


@pytest.mark.parametrize("wire", PROTOCOLS)
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(kinds=st.lists(st.sampled_from(KINDS), max_size=8), id=st.sampled_from(["any", "mistral-large", "kimi-k2"]))
def test_any_history_is_sent_whole_in_an_order_that_a_strict_server_takes(wire, kinds, id):
    target = endpoint({"provider": "p", "id": id, "protocol": wire, "base_url": "http://127.0.0.1"})

    def request(turns):
        return ModelCall(wire, _ADAPTERS[wire][1](target, ModelRequest("", [], turns, ""))[2], {})

    turns, requests = [], []
    for number, kind in enumerate(["user", *kinds]):
        turns += turns_of(kind, number, target.origin)
        sent = request(turns)
        assert sent.problem(strict=True) is None
        assert sent.raw == request([Turn(each.message) for each in turns]).raw
        assert re.findall(r"text \d+\.", sent.text) == [t.message.text for t in turns if t.message.text.strip()]
        if sent.last != "Continue.":
            requests.append(sent.raw.replace(MARKER, b""))
    assert sum(message.images for message in sent.messages) == kinds.count("picture") + kinds.count("images")
    if "picture" not in kinds:  # An image turns the text that it joins into a list.
        assert all(after.startswith(before.rstrip(b'"]}')) for before, after in itertools.pairwise(requests))


async def test_a_server_gets_its_own_ids_back_and_the_runtime_keeps_its_own(client, protocol):
    [call] = calls(await client.ask(protocol, calling(protocol, "tool_read_Xy1")))
    await client.ask(protocol, "ok")
    assert shown_ids(client.sent) == ["tool_read_Xy1"] and call.id.startswith("call_")
    await client.ask(protocol, "ok", id="another")
    assert NINE.fullmatch(*shown_ids(client.sent))


async def test_a_note_about_a_call_says_under_which_id_the_model_saw_it(client, protocol):
    [call] = calls(await client.ask(protocol, calling(protocol, "its_own")))
    client.turns.append(turn("user", f"{call.id} took effect, unlike call_{'0' * 24}.", kind="note"))
    await client.ask(protocol, "ok")
    assert client.sent.text.endswith(f"(Tool call {call.id} has the id its_own above.)")


async def test_an_id_that_the_server_repeats_or_leaves_out_is_replaced(client, protocol):
    for id in ("call_0", "call_0", "", "two words"):
        await client.ask(protocol, calling(protocol, id))
    await client.ask(protocol, "ok")
    first, *others = shown_ids(client.sent)
    assert first == "call_0" and len(set(others)) == 3 and all(map(NINE.fullmatch, others))


@pytest.mark.parametrize("config", [{"provider": "mistral"}, {"id": "Devstral-Small"}])
async def test_mistral_gets_only_ids_of_nine_characters(client, config):
    await client.ask(MESSAGES, Call("read"))
    await client.ask(CHAT, calling(CHAT, "call_49c89af0"), **config)
    await client.ask(CHAT, calling(CHAT, "D681PevKs"), **config)
    await client.ask(CHAT, "ok", **config)
    assert all(map(NINE.fullmatch, shown_ids(client.sent))) and shown_ids(client.sent)[2] == "D681PevKs"


async def test_kimi_gets_numbered_ids_for_foreign_and_repeated_calls(client):
    await client.ask(MESSAGES, Call("read"))
    for id in ("functions.read:7", "functions.read:0"):
        await client.ask(CHAT, calling(CHAT, id), id="moonshotai/Kimi-K2-Instruct")
    await client.ask(CHAT, "ok", id="moonshotai/Kimi-K2-Instruct")
    assert shown_ids(client.sent) == ["functions.read:0", "functions.read:7", "functions.read:2"]


async def test_a_call_that_was_stored_without_the_servers_id_is_still_sent(client, protocol):
    call = ToolCallPart(id="call_" + "a" * 24, name="read")
    client.turns += [turn("assistant", call, origin=endpoint(client.model.config(protocol)).origin), result(call)]
    await client.ask(protocol, "ok")
    assert NINE.fullmatch(*shown_ids(client.sent))


async def test_no_item_of_a_responses_request_has_an_id(client):
    await client.ask(RESPONSES, [Thinking("Hm."), "Reading.", Call("read")])
    await client.ask(RESPONSES, "ok")
    items = client.sent.body["input"]
    assert items[1]["encrypted_content"] and not any("id" in item for item in items)
