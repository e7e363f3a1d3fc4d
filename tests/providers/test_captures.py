"""llama.cpp's real streams."""

from pathlib import Path

import httpx2
import pytest

from rowan_temporal.providers import transport
from rowan_temporal.providers.models import _ADAPTERS
from rowan_temporal.testing import HttpError
from tests.providers.helpers import CHAT, MESSAGES, RESPONSES, calls, serving, text

CAPTURES = Path(__file__).parent / "captures"
PREFIXES = {CHAT: "chat", RESPONSES: "responses", MESSAGES: "messages"}
REQUEST = httpx2.Request("POST", "http://127.0.0.1")
NAMES = ["text", "length", "toolcall", "toolcall-truncated", "toolresult"]


def capture(protocol, name):
    return (CAPTURES / f"{PREFIXES[protocol]}-{name}").read_bytes()


async def replay(client, protocol, name, **config):
    body = capture(protocol, f"{name}.sse")
    with serving(lambda: (body[at : at + 1] for at in range(len(body)))) as url:
        return await client.ask(protocol, base_url=url, **config)


async def test_captures_sent_a_byte_at_a_time_give_their_replies(client, protocol):
    [call] = calls(await replay(client, protocol, "toolcall"))
    assert (call.name, call.args, call.invalid) == ("read", {"path": "notes.txt"}, None)
    reply = await replay(client, protocol, "toolresult")
    assert "pineapple" in text(reply) and reply.stop == "stop"
    assert reply.usage.input_tokens > reply.usage.cache_read_tokens > 0
    reply = await replay(client, protocol, "length", max_tokens=4)
    assert (text(reply), reply.stop) == ("Once upon a time", "length")


async def test_arguments_cut_off_are_never_repaired_even_when_reported_complete(client, protocol):
    [call] = calls(await replay(client, protocol, "toolcall-truncated"))
    assert call.args == {} and "did not run" in call.invalid


async def test_the_captured_overflow_is_an_overflow(client, protocol):
    assert (await client.fail(protocol, HttpError(400, capture(protocol, "overflow.json")))).kind == "overflow"


async def read(protocol, *chunks):
    # In memory, since TCP would merge the chunks that this is meant to keep apart.
    async def content():
        for chunk in chunks:
            yield chunk

    response = httpx2.Response(200, content=content(), request=REQUEST)
    transport._Body.install(response)
    reader = _ADAPTERS[protocol][2](lambda *_: None)
    await transport._read(response, reader, 10)
    reply = reader.reply(None)
    return text(reply), [(call.name, call.args, call.invalid) for call in calls(reply)], reply.usage, reply.stop


@pytest.mark.parametrize("name", NAMES)
async def test_a_capture_reads_the_same_split_at_any_byte(protocol, name):
    body = capture(protocol, f"{name}.sse")
    whole = await read(protocol, body)
    assert whole[0] or whole[1]
    for at in range(1, len(body)):
        assert await read(protocol, body[:at], body[at:]) == whole
