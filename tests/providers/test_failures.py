import asyncio
import itertools
import logging
import socket
import threading
import time
import traceback
from email.utils import formatdate

import pytest

from rowan_temporal.providers import ModelRequest, replies, transport
from rowan_temporal.testing import Call, Drop, HttpError, Pause, Raw, Stream
from rowan_temporal.testing.streams import frames
from tests.providers.helpers import (
    CHAT,
    MESSAGES,
    PROTOCOLS,
    RESPONSES,
    call_chunk,
    chunk,
    endpoint,
    events,
    serving,
    sse,
    text,
)


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def failed(code):
    return {"type": "response.failed", "response": error("Failed.", code=code)}


@pytest.mark.parametrize(
    ("protocol", "step", "kind"),
    [
        (CHAT, sse(call_chunk("read", "{}"), error("Upstream broke.", code=502)), "transient"),
        (CHAT, sse(chunk(content="a"), chunk("error")), "transient"),
        (CHAT, sse(error("No.", type="invalid_request_error")), "rejected"),
        (CHAT, sse(call_chunk("read", "{}")), "transient"),
        (CHAT, sse({"choices": 3}), "malformed"),
        (CHAT, Raw(b'data: {"choices": [\n\n'), "malformed"),
        (CHAT, HttpError(200, error("Busy.", code=503)), "transient"),
        (RESPONSES, sse(failed("server_error")), "transient"),
        (RESPONSES, sse(failed("invalid_prompt")), "rejected"),
        (RESPONSES, sse({"type": "error", "code": "context_length_exceeded", "message": "Long."}), "overflow"),
        (MESSAGES, sse({"type": "error", **error("Overloaded", type="overloaded_error")}), "transient"),
    ],
)
async def test_an_error_inside_a_200_fails_the_attempt(client, protocol, step, kind):
    assert (await client.fail(protocol, step)).kind == kind


async def test_a_dropped_connection_is_transient_and_the_next_attempt_works(client, protocol):
    assert (await client.fail(protocol, Stream("a", "b", "c", "d", Call("read"), Drop()))).kind == "transient"
    assert [piece for _, piece in client.deltas] == list("abcd")
    assert text(await client.ask(protocol, "ok")) == "ok"


async def test_a_429_is_tried_once_and_says_how_long_to_wait(client, protocol):
    async def wait(headers):
        failure = await client.fail(protocol, HttpError(429, headers=headers))
        assert failure.kind == "transient"
        return failure.retry_after

    assert await wait({"Retry-After": "7"}) == 7
    assert await wait({"Retry-After": "1", "retry-after-ms": "250"}) == 0.25
    assert await wait({"Retry-After": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(60, abs=5)
    assert await wait({"Retry-After": "nan"}) is None
    assert len(client.model.requests) == 4


@pytest.mark.parametrize(
    ("step", "kind", "names"),
    [
        (HttpError(401), "config", "model.api_key"),
        (HttpError(400, [error("API key not valid. Please pass a valid API key.")]), "config", "model.api_key"),
        (HttpError(404), "config", "model.id"),
        (HttpError(400, error("Model Not Exist")), "config", "model.id"),
        (HttpError(429, error("Check your plan.", code="insufficient_quota")), "config", "credit"),
        (HttpError(200, "<html>Welcome</html>", {"content-type": "text/html"}), "config", "model.base_url"),
        (HttpError(200, "Ollama is running", {"content-type": "text/plain"}), "config", "model.base_url"),
        (HttpError(200, {"error": "Unexpected endpoint or method. Returning 200 anyway"}), "config", "model.base_url"),
        (HttpError(200, error("Overloaded", type="overloaded_error")), "transient", "Overloaded"),
        (HttpError(429, error("Too many tokens: reduce the length of the messages.")), "transient", "429"),
        (HttpError(529, "<html>Overloaded</html>"), "transient", "Overloaded"),
        (HttpError(500, headers={"x-should-retry": "false"}), "rejected", "500"),
        (HttpError(400, error("Unsupported parameter: temperature")), "rejected", "temperature"),
    ],
)
async def test_an_http_error_is_classed_and_names_its_setting(client, protocol, step, kind, names):
    failure = await client.fail(protocol, step)
    assert failure.kind == kind and names in str(failure)


async def test_overflow_is_known_in_each_servers_wording(client):
    for said in [
        "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.",
        "Your input exceeds the context window of this model.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "Please reduce the length of the messages or completion.",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "the input length exceeds the context length",
        "Input is too long for requested model.",
    ]:
        assert (await client.fail(CHAT, HttpError(400, error(said)))).kind == "overflow", said
    assert (await client.fail(CHAT, HttpError(413, ""))).kind == "overflow"


async def test_another_protocols_stream_names_the_setting(client, protocol):
    for other in set(PROTOCOLS) - {protocol}:
        failure = await client.fail(protocol, Raw(b"".join(frames(other, ["Hello"], 1))))
        assert failure.kind == "config" and f"but in {other}" in str(failure) and "model.protocol" in str(failure)


async def test_a_reply_may_take_longer_than_a_connection_may(client, protocol, monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_TIMEOUT", 0.01)
    assert text(await client.ask(protocol, Stream("a", Pause(0.05), "b", Pause(0.05), "c"))) == "abc"


async def test_a_stream_that_stalls_times_out(client, protocol):
    failure = await client.fail(protocol, Stream("a", Pause(30)), timeout=0.1)
    assert failure.kind == "transient" and "model.timeout" in str(failure)


async def test_a_server_that_is_down_is_unreachable(client, protocol):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        failure = await client.fail(protocol, base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert failure.kind == "unreachable" and "model.base_url" in str(failure)


async def test_a_401_that_echoes_the_key_leaks_it_nowhere(client, protocol, caplog):
    caplog.set_level(logging.DEBUG)
    secrets = {"api_key": "canary-key-1234", "headers": {"X-Team": "Bearer canary-team", "X-Pin": "9713"}}
    echo = error("Bad: canary-key-1234, canary-team, 9713. " * 100)
    failure = await client.fail(protocol, HttpError(401, echo), **secrets)
    assert client.sent.headers["authorization"] == "Bearer canary-key-1234"
    assert client.sent.headers["x-pin"] == "9713"
    assert failure.__context__ is None and "9713" not in str(failure)
    assert "canary" not in "".join(traceback.format_exception(failure)) + caplog.text


async def test_a_redirect_is_not_followed(client, protocol):
    moved = HttpError(307, headers={"location": f"{client.model.url}/v1/messages"})
    failure = await client.fail(protocol, moved, api_key="canary-key")
    assert failure.kind == "config" and len(client.model.requests) == 1


@pytest.mark.parametrize(
    ("first", "repeated", "kind"),
    [
        (b"", events(chunk(content="x" * 60_000)), "rejected"),
        (b"", events(call_chunk("read", "x" * 60_000, index=0)), "rejected"),
        (b"", events(call_chunk("read", "{}")), "rejected"),
        (b"data: ", b"x" * 60_000, "rejected"),
        (b"", events({"choices": []}) * 1000, "malformed"),
        (b"", (b": " + b"ping" * 50 + b"\n\n") * 300, "malformed"),
    ],
    ids=["text", "arguments", "calls", "one line", "empty chunks", "comments"],
)
async def test_an_endless_stream_is_cut_off(client, first, repeated, kind):
    with serving(lambda: itertools.chain([first], itertools.repeat(repeated))) as url:
        assert (await client.fail(CHAT, base_url=url)).kind == kind


async def test_endless_tiny_deltas_are_cut_off(client, monkeypatch):
    monkeypatch.setattr(replies, "MAX_EVENTS", 5000)
    with serving(lambda: itertools.repeat(events(chunk(content="x")) * 100)) as url:
        assert "5,000 events" in str(await client.fail(CHAT, base_url=url))


async def test_slow_keep_alives_hold_a_stream_open_but_not_for_ever(client, protocol):
    with serving(lambda: itertools.cycle([b": ping\n\n", Pause(0.01)])) as url:
        assert "without adding" in str(await client.fail(protocol, base_url=url, timeout=0.2))


async def test_an_endless_error_body_is_not_read_to_its_end(client, protocol):
    with serving(lambda: itertools.repeat(b"x" * 10_000), status=500) as url:
        failure = await client.fail(protocol, base_url=url)
    assert failure.kind == "transient" and len(str(failure)) < 2000


async def test_a_reply_may_hold_128_calls_and_no_more(client, protocol):
    assert len((await client.ask(protocol, [Call("read")] * 128)).content) == 128
    assert "128 tool calls" in str(await client.fail(protocol, [Call("read")] * 129))


async def test_a_stream_left_open_after_its_end_does_not_hold_the_reply(client):
    with serving(lambda: [events(chunk(content="Hi"), "[DONE]"), Pause(60)]) as url:
        assert text(await asyncio.wait_for(client.ask(CHAT, base_url=url), 10)) == "Hi"


async def test_cancelling_closes_the_connection(client, protocol):
    closed, started = threading.Event(), threading.Event()

    def frames():
        try:
            started.set()
            yield from itertools.cycle([b": ping\n\n", Pause(0.01)])
        finally:
            closed.set()

    with serving(frames) as url:
        task = asyncio.create_task(client.ask(protocol, base_url=url))
        await asyncio.to_thread(started.wait, 20)
        await asyncio.sleep(0.05)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and await asyncio.to_thread(closed.wait, 2)


async def test_500_streams_are_open_at_once_and_keep_their_own_keys(client):
    everyone, heard = threading.Event(), []
    client.model.add(*[lambda request: Stream(request.headers["authorization"], Pause(everyone))] * 500)

    def on_delta(*delta):
        heard.append(delta)
        if len(heard) == 500:
            everyone.set()

    request = ModelRequest("", [], client.turns, "")
    targets = [endpoint(client.model.config(api_key=f"key{n}")) for n in range(500)]
    answers = await asyncio.gather(*(client.models.stream(target, request, on_delta) for target in targets))
    assert list(map(text, answers)) == [f"Bearer key{n}" for n in range(500)]


async def test_steps_share_one_connection_and_no_cookies(client, protocol):
    await client.fail(protocol, HttpError(500, headers={"set-cookie": "tenant=a"}))
    connections = set(client.model._server.connections)
    for _ in range(3):
        await client.ask(protocol, "ok")
    assert client.model._server.connections == connections and "cookie" not in client.sent.headers


async def test_a_connection_that_the_server_closes_as_it_is_taken_again_is_replaced(client):
    body, opened = events(chunk(content="Hi"), "[DONE]"), []

    async def answer_once(reader, writer):
        opened.append(writer)
        await reader.readuntil(b"]}")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        await reader.read(1)
        writer.close()

    async with await asyncio.start_server(answer_once, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert [text(await client.ask(CHAT, base_url=url)) for _ in range(3)] == ["Hi"] * 3
        opened[-1].close()
    assert len(opened) == 3
