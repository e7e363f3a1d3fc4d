"""Set FUZZ_EXAMPLES for a longer, unseeded run."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowan_temporal.domain.messages import Message
from rowan_temporal.domain.values import clean
from rowan_temporal.providers import ModelError, ModelRequest, Turn
from rowan_temporal.providers.classification import classify
from rowan_temporal.providers.errors import ServerError
from rowan_temporal.providers.models import _ADAPTERS, MALFORMED
from rowan_temporal.testing import Call, ModelCall, Thinking
from rowan_temporal.testing.streams import frames
from tests.providers.helpers import PROTOCOLS, calls, endpoint, result, text, turn

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
seeded = settings(max_examples=EXAMPLES or 80, derandomize=not EXAMPLES, deadline=None, database=None)

texts = st.text('ab {}"\\\n\0é😀\ud83d' + "\u2028\ude00", max_size=5)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
arguments = st.dictionaries(st.sampled_from("abc"), st.integers() | st.text('{}"\\é', max_size=4), max_size=2)
scripts = st.lists(texts | st.builds(Thinking, texts) | st.builds(Call, st.sampled_from("xy"), arguments), max_size=6)


def events_of(protocol, script):
    payloads = [frame.decode().partition("data: ")[2] for frame in frames(protocol, script, 1)]
    return [json.loads(payload) for payload in payloads if payload.startswith("{")]


def assemble(protocol, events):
    deltas = []
    reader = _ADAPTERS[protocol][2](lambda *delta: deltas.append(delta))
    for event in events:
        reader.feed("message", json.dumps(event))
    return reader.reply(None), "".join(piece for kind, piece in deltas if kind == "text")


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("wire", PROTOCOLS)
@seeded
@given(script=scripts)
def test_any_reply_is_assembled_as_it_was_sent(wire, script):
    reply, streamed = assemble(wire, events_of(wire, script))
    assert text(reply) == streamed == clean("".join(item for item in script if isinstance(item, str)))
    assert [Call(call.name, call.args) for call in calls(reply)] == [i for i in script if isinstance(i, Call)]


@pytest.mark.parametrize("wire", PROTOCOLS)
@seeded
@given(script=scripts, data=st.data())
def test_a_damaged_stream_fails_or_gives_a_reply_that_can_be_stored_and_sent(wire, script, data):
    events = events_of(wire, script)
    for _ in range(data.draw(st.integers(1, 3))):
        spots = list(places(events))
        if spots:
            holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
            if data.draw(st.booleans()):
                del holder[key]
            else:
                holder[key] = data.draw(values)
    try:
        reply, streamed = assemble(wire, events)
    except ServerError as error:
        assert classify(error, "key", "model").kind
        return
    except (ModelError, *MALFORMED):
        return
    assert streamed == text(reply)
    target = endpoint({"provider": "p", "id": "m", "protocol": wire, "base_url": "http://127.0.0.1"})
    stored = turn("assistant", *reply.content, origin=target.origin).message.model_dump_json()
    turns = [turn("user", "Hi"), Turn(Message.model_validate_json(stored)), *map(result, calls(reply))]
    _, headers, body = _ADAPTERS[wire][1](target, ModelRequest("", [], turns, ""))
    assert ModelCall(wire, body, headers).problem() is None
