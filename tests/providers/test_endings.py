"""How a reply ended, what of it was thinking, and what it cost."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowan_temporal.providers.think_tags import ThinkTags
from rowan_temporal.testing import Call, Stop, Stream
from tests.providers.helpers import CHAT, MESSAGES, RESPONSES, calls, chunk, sse, text

EXACT = '{"amount": 1.000000000000000001, "plain": 19.99}'
MARKED = {"amount": {"$number": "1.000000000000000001"}, "plain": 19.99}


def thinking(reply):
    return "".join(part.text for part in reply.content if part.type == "thinking")


def finish(reason, **fields):
    return sse(chunk(content="So"), {"choices": [{"index": 0, "delta": {}, "finish_reason": reason, **fields}]})


def stopped(reason, **fields):
    return sse({"type": "message_delta", "delta": {"stop_reason": reason, **fields}})


def incomplete(reason):
    return sse({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}})


def with_usage(protocol, **fields):
    usage = {"prompt_tokens": 9, "completion_tokens": 9, "input_tokens": 9, "output_tokens": 9, **fields}
    events = {
        CHAT: {**chunk("stop"), "usage": usage},
        RESPONSES: {"type": "response.completed", "response": {"usage": usage}},
        MESSAGES: {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
    }
    return sse(events[protocol])


async def test_a_scripted_reply_can_be_cut_or_refused(client, protocol):
    cut = await client.ask(protocol, ["Once upon", Stop("length")])
    assert (text(cut), cut.stop, cut.reason) == ("Once upon", "length", None)
    refused = await client.ask(protocol, Stop("refusal"))
    assert refused.stop == "refusal" and refused.reason in ("content_filter", "refusal")


async def test_each_providers_word_for_an_ending_is_known(client):
    details = {"type": "refusal", "category": "cyber", "explanation": "It could do harm."}
    verdicts = {"hate": {"filtered": False}, "violence": {"filtered": True}}
    for protocol, step, stop, reason in [
        (CHAT, finish("eos"), "stop", None),
        (CHAT, finish("MAX_TOKENS"), "length", None),
        (CHAT, finish("stop", native_finish_reason="MAX_TOKENS"), "length", None),
        (CHAT, finish("SAFETY"), "refusal", "SAFETY"),
        (CHAT, finish("content_filter: RECITATION"), "refusal", "content_filter: RECITATION"),
        (CHAT, finish("content_filter: OTHER"), "refusal", "content_filter: OTHER"),
        (CHAT, finish("error", native_finish_reason="PROHIBITED_CONTENT"), "refusal", "error: PROHIBITED_CONTENT"),
        (CHAT, finish("content_filter", content_filter_results=verdicts), "refusal", "content_filter: violence"),
        (CHAT, sse(chunk(refusal="I cannot "), chunk(refusal="help."), "[DONE]"), "refusal", None),
        (MESSAGES, stopped("refusal", stop_details=details), "refusal", "cyber: It could do harm."),
        (MESSAGES, stopped("pause_turn"), "length", None),
        (RESPONSES, incomplete("content_filter"), "refusal", "content_filter"),
        (RESPONSES, incomplete("max_messages"), "length", None),
    ]:
        reply = await client.ask(protocol, step)
        assert (reply.stop, reply.reason) == (stop, reason), step


async def test_an_ending_that_voids_the_reply_fails_the_attempt(client):
    for protocol, step, kind in [
        (CHAT, finish("function_call_filter: MALFORMED_FUNCTION_CALL"), "bad_call"),
        (CHAT, finish("error", native_finish_reason="MALFORMED_FUNCTION_CALL"), "bad_call"),
        (CHAT, finish("stop", native_finish_reason="OTHER"), "malformed"),
        (MESSAGES, stopped("schema_enforcement_failed"), "malformed"),
        (CHAT, finish("tool_calls"), "bad_call"),
        (CHAT, sse(chunk("tool_calls", content="So"), chunk("stop")), "bad_call"),
        (MESSAGES, stopped("tool_use"), "bad_call"),
        (CHAT, finish("cancelled"), "transient"),
        (MESSAGES, stopped("timeout"), "transient"),
    ]:
        failure = await client.fail(protocol, step)
        assert failure.kind == kind and failure.said and failure.responded, step


async def test_a_reply_that_ends_of_itself_at_the_limit_is_whole(client, protocol):
    assert (await client.ask(protocol, "word " * 50, max_tokens=20)).stop == "stop"


async def test_a_refusals_reason_holds_no_key(client):
    step = stopped("refusal", stop_details={"explanation": "Blocked for canary-key."})
    assert (await client.ask(MESSAGES, step, api_key="canary-key")).reason == "Blocked for [redacted]."


async def test_leading_tags_are_thinking(client, protocol):
    for deltas, thought, answer in [
        (['<think>Five.</think>{"cents": 5}'], "Five.", '{"cents": 5}'),
        (["\n<th", "ink>Fi", "ve.<", "/think", ">\n", "\nYes"], "Five.", "Yes"),
        (["<think>Never closed </thi"], "Never closed </thi", ""),
        (["[THINK]Five.[/THINK]Yes"], "Five.", "Yes"),
        (["Write ", "<think>this</think>."], "", "Write <think>this</think>."),
        (["<think>Five.</think>A <think> tag"], "Five.", "A <think> tag"),
        (["<t", "able>"], "", "<table>"),
        ([" <thi"], "", " <thi"),
    ]:
        reply = await client.ask(protocol, Stream(*deltas))
        assert (thinking(reply), text(reply)) == (thought, answer)
        assert "".join(piece for kind, piece in client.deltas if kind == "thinking") == thought
    assert b"Five" not in client.sent.raw


def split(deltas):
    tags = ThinkTags()
    pieces = [piece for delta in deltas for piece in tags.split(delta)] + [tags.rest()]
    return ["".join(piece for kind, piece in pieces if kind == wanted) for wanted in ("thinking", "text")]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<thinking>", "<", "</", "think", ">", " ", "\n", "a"])))
def test_where_deltas_are_cut_does_not_change_what_is_thinking(deltas):
    whole = "".join(deltas)
    assert split(deltas) == split([whole]) == split(whole)
    if not whole.lstrip().startswith(("<think>", "<thinking>")):
        assert split(deltas) == ["", whole]


async def test_the_servers_own_cost_counts_and_wins_over_the_catalogue(client, protocol):
    async def cost(id, **fields):
        return (await client.ask(protocol, with_usage(protocol, **fields), id=id)).usage.cost

    assert await cost("unlisted", cost=1.5) == await cost("gpt-4o", cost=1.5) == 1.5
    assert await cost("gpt-4o", cost=0) == 0
    assert await cost("unlisted", cost=0.5, is_byok=True, cost_details={"upstream_inference_cost": 2}) == 2.5
    assert await cost("unlisted", cost=-1) is None
    assert 0 < await cost("gpt-4o", cost="much") < 0.001


async def test_a_number_in_a_calls_arguments_is_not_rounded(client, protocol):
    [call] = calls(await client.ask(protocol, Call.raw("read", EXACT)))
    assert call.args == MARKED
    await client.ask(protocol, "ok")
    assert b"1.000000000000000001" in client.sent.raw


@pytest.mark.parametrize(
    ("protocol", "event"),
    [
        (CHAT, '{"choices": [{"delta": {"tool_calls": [{"function": {"name": "read", "arguments": %s}}]}}]}'),
        (RESPONSES, '{"type": "response.output_item.done", "item": {"type": "function_call", "arguments": %s}}'),
        (MESSAGES, '{"type": "content_block_start", "content_block": {"type": "tool_use", "input": %s}}'),
    ],
)
async def test_arguments_sent_as_an_object_are_not_rounded(client, protocol, event):
    [call] = calls(await client.ask(protocol, sse(event % EXACT, "[DONE]")))
    assert call.args == MARKED
