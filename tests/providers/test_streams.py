import json

import pytest

from rowan_temporal.domain.messages import Usage
from rowan_temporal.testing import Call, Raw, Stream, Thinking
from tests.providers.helpers import CHAT, MESSAGES, RESPONSES, call_chunk, calls, chunk, events, serving, sse, text

STOP = chunk("stop")
COMPLETED = {"type": "response.completed", "response": {}}


def item(stage, **fields):
    return {"type": f"response.output_item.{stage}", "item": fields}


def start(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, **fields):
    return {"type": "content_block_delta", "index": index, "delta": fields}


def stop(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}


async def test_text_thinking_and_calls_arrive_in_order(client, protocol):
    reply = await client.ask(protocol, [Thinking("Hm."), "Two files.", Call("read", path="a"), Call("read", path="b")])
    assert [part.type for part in reply.content] == ["thinking", "text", "tool_call", "tool_call"]
    assert client.deltas == [("thinking", "Hm."), ("text", "Two "), ("text", "files.")]
    assert [call.args for call in calls(reply)] == [{"path": "a"}, {"path": "b"}]
    assert reply.usage.input_tokens == len(client.sent.raw) // 4


async def test_a_call_without_an_index_runs_and_its_opaque_fields_go_back(client):
    extra = {"google": {"thought_signature": "signed"}}
    pieces = [call_chunk("read", '{"path"', id="a", extra_content=extra), call_chunk(arguments=': "x"}')]
    [call] = calls(await client.ask(CHAT, sse(*pieces, STOP)))
    assert (call.args, call.invalid) == ({"path": "x"}, None)
    await client.ask(CHAT, "ok")
    assert client.sent.body["messages"][2]["tool_calls"][0]["extra_content"] == extra
    await client.ask(CHAT, "ok", id="another")
    assert b"signed" not in client.sent.raw


@pytest.mark.parametrize("index", [{}, {"index": 0}])
@pytest.mark.parametrize(
    "ids", [[{}, {}], [{"id": None}] * 2, [{"id": ""}] * 2, [{"id": "a"}] * 2, [{"id": "a"}, {"id": "b"}]]
)
async def test_calls_stay_apart_and_get_unique_ids_whatever_the_server_numbers_them(client, index, ids):
    pieces = [call_chunk("read", json.dumps({"n": n}), **index, **id) for n, id in enumerate(ids)]
    first, second = calls(await client.ask(CHAT, sse(*pieces, STOP)))
    assert [first.args, second.args] == [{"n": 0}, {"n": 1}]
    await client.ask(CHAT, "ok")
    assert len({call.id for call in client.sent.messages[1].calls}) == len({first.id, second.id}) == 2


async def test_a_call_that_the_stream_repeats_is_one_call(client):
    whole, args = call_chunk("read", '{"n":1}', index=0, id="a"), '{"n": 1}'
    call = {"type": "function_call", "name": "read", "call_id": "a"}
    added, done = item("added", **call), item("done", **call, arguments=args)
    begin, rest = start(0, type="tool_use", name="read", id="a"), delta(0, partial_json=args)
    for protocol, stream in [
        (CHAT, [call_chunk("read", "", index=0, id="a"), call_chunk(None, args, index=0), whole, STOP]),
        (CHAT, [whole, whole, STOP]),
        (CHAT, [call_chunk("read", args, id="a"), whole, STOP]),
        (CHAT, [*[call_chunk("read", args, index=0)] * 2, STOP]),
        (RESPONSES, [added, done, added, done, COMPLETED]),
        (RESPONSES, [added, added, done, done, COMPLETED]),
        (RESPONSES, [done, {**COMPLETED, "response": {"output": [done["item"]] * 2}}]),
        (MESSAGES, [begin, rest, begin, rest, stop("tool_use")]),
        (MESSAGES, [begin, begin, rest, stop("tool_use")]),
        (MESSAGES, [begin, rest, start(1, type="tool_use", name="read", id="a", input={"n": 1}), stop("tool_use")]),
    ]:
        assert [call.args for call in calls(await client.ask(protocol, sse(*stream)))] == [{"n": 1}], stream


@pytest.mark.parametrize("marks", [[{"index": 0}, {"index": 1}], [{"index": 0, "id": "a"}, {"index": 0, "id": "b"}]])
async def test_equal_calls_that_the_server_tells_apart_are_two_however_often_they_are_sent(client, marks):
    pieces = [call_chunk("read", "{}", **mark) for mark in marks]
    assert len(calls(await client.ask(CHAT, sse(*pieces, *pieces, STOP)))) == 2


async def test_commentary_is_text_only_before_a_call(client):
    def message(phase, said):
        return [item("added", type="message", phase=phase), {"type": "response.output_text.delta", "delta": said}]

    aside, call = message("commentary", "Checking."), item("done", type="function_call", name="read")
    assert text(await client.ask(RESPONSES, sse(*aside, call, COMPLETED))) == "Checking."
    assert text(await client.ask(RESPONSES, sse(*aside, *message("final_answer", "42"), COMPLETED))) == "42"
    assert text(await client.ask(RESPONSES, sse(*aside, COMPLETED))) == ""
    sent = [(each["phase"], each["content"][0]["text"]) for each in client.sent.body["input"] if "phase" in each]
    assert sent == [("commentary", "Checking."), ("commentary", "Checking."), ("final_answer", "42")]


async def test_a_name_and_a_fresh_id_on_every_piece_make_one_call(client):
    pieces = [call_chunk("read", piece, index=0, id=str(n)) for n, piece in enumerate(["", '{"a":', '{"b": 1}', "}"])]
    assert [call.args for call in calls(await client.ask(CHAT, sse(*pieces, STOP)))] == [{"a": {"b": 1}}]


@pytest.mark.parametrize(
    ("arguments", "args"),
    [("", {}), (None, {}), ("null", {}), (json.dumps('{"a": 1}'), {"a": 1}), ({"a": 1}, {"a": 1})],
)
async def test_empty_arguments_run_and_doubly_encoded_ones_are_decoded(client, arguments, args):
    [call] = calls(await client.ask(CHAT, sse(call_chunk("read", arguments), STOP)))
    assert (call.args, call.invalid) == (args, None)


@pytest.mark.parametrize(
    "arguments",
    ['{"a": "b', "[1]", '{"a": NaN}', '{"a": 1e9999}', '{"a":' * 150 + "1" + "}" * 150, "[" * 100_000],
    ids=lambda arguments: arguments[:12],
)
async def test_arguments_that_cannot_be_stored_never_run_and_later_requests_stay_valid(client, arguments):
    [call] = calls(await client.ask(CHAT, sse(call_chunk("read", arguments), STOP)))
    assert call.args == {} and "did not run" in call.invalid
    await client.ask(CHAT, "ok")
    assert client.sent.messages[1].calls == [Call("read")]


async def test_a_call_cut_off_before_its_arguments_does_not_run_as_empty(client):
    pieces = [call_chunk("read", "{}", index=0), call_chunk("read", "", index=1), chunk("length")]
    whole, cut = calls(await client.ask(CHAT, sse(*pieces)))
    assert whole.invalid is None and "token limit" in cut.invalid


async def test_chunks_without_choices_or_a_delta_are_skipped_but_their_usage_is_read(client):
    usage = {"prompt_tokens": 7, "completion_tokens": 2}
    odd = [{"choices": []}, {"choices": None}, {"choices": [{"index": 0}], "usage": usage}, "keep-alive"]
    reply = await client.ask(CHAT, sse(*odd, chunk(content="Hi"), "[DONE]"))
    assert (text(reply), reply.usage) == ("Hi", Usage(input_tokens=7, output_tokens=2))


async def test_the_last_usage_counts_and_absent_usage_is_unknown(client):
    counted = [{**chunk(content="a"), "usage": {"prompt_tokens": 5, "completion_tokens": n}} for n in (1, 2)]
    late = {"usage": {"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 18, "prompt_cache_hit_tokens": 4}}
    assert (await client.ask(CHAT, sse(*counted, STOP))).usage.output_tokens == 2
    usage = (await client.ask(CHAT, sse(*counted, STOP, late))).usage
    assert usage == Usage(input_tokens=5, output_tokens=13, cache_read_tokens=4)
    assert (await client.ask(CHAT, sse(chunk(content="a"), STOP), id="gpt-4o")).usage == Usage()


async def test_a_known_model_is_priced_with_its_cached_tokens(client):
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 2000}
    begin = {"type": "message_start", "message": {"usage": usage}}
    end = {**stop("end_turn"), "usage": {"output_tokens": 100, "input_tokens": None}}
    reply = await client.ask(MESSAGES, sse(begin, delta(0, text="a"), end), id="claude-haiku-4-5")
    assert reply.usage.input_tokens == 13_000
    assert reply.usage.cost == pytest.approx((1000 * 1 + 10_000 * 0.1 + 2000 * 1.25 + 100 * 5) / 1e6)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_to_the_same_provider_under_its_own_name(client, field):
    await client.ask(CHAT, sse(chunk(**{field: "Let me "}), chunk(**{field: "see."}), call_chunk("read"), STOP))
    await client.ask(CHAT, "ok")
    assert client.sent.body["messages"][2][field] == "Let me see."
    await client.ask(CHAT, "ok", id="another")
    assert b"Let me" not in client.sent.raw


async def test_reasoning_details_go_back_whole(client):
    head = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "x"}
    pieces = [{**head, "text": "a", "signature": ""}, {**head, "text": "b"}, {**head, "signature": "s"}, sealed]
    await client.ask(CHAT, sse(*(chunk(reasoning_details=[piece]) for piece in pieces), call_chunk("read"), STOP))
    await client.ask(CHAT, "ok")
    assert client.sent.body["messages"][2]["reasoning_details"] == [{**head, "text": "ab", "signature": "s"}, sealed]


async def test_responses_reasoning_is_requested_encrypted_and_replayed_whole_in_order(client):
    first, second = ({"type": "reasoning", "id": id, "summary": [], "encrypted_content": id * 3} for id in "ab")
    said = {"type": "message", "phase": "commentary", "content": [{"type": "output_text", "text": "Reading."}]}
    call = {"type": "function_call", "name": "read", "arguments": "{}"}
    stream = [item("added", **first | {"encrypted_content": "a"}), item("done", **first), item("done", **said)]
    stream += [item("done", **second | {"encrypted_content": None}), item("done", **call)]
    await client.ask(RESPONSES, sse(*stream, {**COMPLETED, "response": {"output": [first, said, second, call]}}))
    await client.ask(RESPONSES, "ok")
    body = client.sent.body
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert [body["input"][1], body["input"][3]] == [
        {"type": "reasoning", "summary": [], "encrypted_content": sealed} for sealed in ("aaa", "bbb")
    ]
    assert (body["input"][2]["phase"], body["input"][4]["type"]) == ("commentary", "function_call")


async def test_responses_events_need_no_index_or_id(client):
    stream = [{"type": "response.output_text.delta", "delta": "Both."}]
    for path in "ab":
        stream += [
            item("added", type="function_call", name="read"),
            {"type": "response.function_call_arguments.delta", "delta": json.dumps({"path": path})},
            item("done", type="function_call"),
        ]
    reply = await client.ask(RESPONSES, sse(*stream, COMPLETED))
    assert (text(reply), [call.args["path"] for call in calls(reply)]) == ("Both.", ["a", "b"])


async def test_anthropic_thinking_is_replayed_exactly_and_dropped_for_another_model(client):
    stream = [start(0, type="thinking", thinking=""), delta(0, thinking=" Hm.\n"), delta(0, signature="signed")]
    stream += [start(1, type="redacted_thinking", data="sealed"), start(2, type="tool_use", name="read", input={})]
    await client.ask(MESSAGES, sse(*stream, stop("tool_use")))
    await client.ask(MESSAGES, "ok")
    assert client.sent.body["messages"][1]["content"][:2] == [
        {"type": "thinking", "thinking": " Hm.\n", "signature": "signed"},
        {"type": "redacted_thinking", "data": "sealed"},
    ]
    await client.ask(MESSAGES, "ok", id="another")
    assert [block["type"] for block in client.sent.body["messages"][1]["content"]] == ["tool_use"]


@pytest.mark.parametrize(
    ("protocol", "stream"),
    [
        (CHAT, [call_chunk("read", "{}"), chunk(refusal="No."), STOP]),
        (CHAT, [call_chunk("read", "{}"), chunk("content_filter")]),
        (
            RESPONSES,
            [item("done", type="function_call"), {"type": "response.refusal.delta", "delta": "No."}, COMPLETED],
        ),
        (MESSAGES, [start(0, type="tool_use", name="read"), stop("refusal")]),
    ],
)
async def test_a_refusal_is_reported_and_its_calls_do_not_run(client, protocol, stream):
    reply = await client.ask(protocol, sse(*stream))
    assert reply.stop == "refusal" and calls(reply)[0].invalid


async def test_split_surrogate_pairs_are_rejoined_and_lone_ones_replaced(client, protocol):
    step = Stream("a\ud83d", "\ude00\0", "\udc00\u2028b\ud83d", Call("read", path="\ud800"))
    reply = await client.ask(protocol, step)
    assert text(reply) == "a😀\0\ufffd\u2028b\ufffd"
    assert calls(reply)[0].args == {"path": "\ufffd"}


async def test_a_bom_crlf_comments_and_an_open_last_event_are_read(client):
    body = b"\xef\xbb\xbf" + events(chunk(content="Hi")) + b": ping\n\n" + events(STOP).rstrip()
    assert text(await client.ask(CHAT, Raw(body.replace(b"\n", b"\r\n")))) == "Hi"


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        (CHAT, json.dumps({"choices": [{"message": {"role": "assistant", "content": "Hi"}}]}).encode()),
        (CHAT, events(chunk(content="Hi"), STOP)),
        (RESPONSES, json.dumps({"output": [{"type": "message", "content": [{"text": "Hi"}]}]}).encode()),
        (MESSAGES, json.dumps({"type": "message", "content": [{"type": "text", "text": "Hi"}]}).encode()),
    ],
)
async def test_a_server_that_answers_with_json_is_read(client, protocol, body):
    with serving(lambda: [body], content_type="application/json") as url:
        assert text(await client.ask(protocol, base_url=url)) == "Hi"
