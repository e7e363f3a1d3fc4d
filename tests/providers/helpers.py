import json
from contextlib import closing, contextmanager

import pytest

from rowan_temporal.domain.config import ModelConfig
from rowan_temporal.domain.messages import ImagePart, Message, TextPart, ToolCallPart, ToolResultPart
from rowan_temporal.domain.resources import ToolSpec
from rowan_temporal.providers import ModelError, ModelRequest, Turn, resolve_endpoint
from rowan_temporal.testing import Raw
from rowan_temporal.testing.loopback import LoopbackServer

CHAT, RESPONSES, MESSAGES = PROTOCOLS = ("openai-completions", "openai-responses", "anthropic-messages")
READ = ToolSpec(name="read", parameters={"type": "object", "properties": {"path": {"type": "string"}}})
IMAGE = ImagePart(data="aW1hZ2U=")


def endpoint(config):
    return resolve_endpoint(ModelConfig.model_validate(config))


def turn(role, *parts, **fields):
    content = [TextPart(text=part) if isinstance(part, str) else part for part in parts]
    return Turn(Message(id="m", role=role, content=content, **fields))


def result(call, content="done", ok=True, images=()):
    return turn("tool", ToolResultPart(tool_call_id=call.id, name=call.name, ok=ok, content=content, images=images))


def calls(reply):
    return [part for part in reply.content if isinstance(part, ToolCallPart)]


def text(reply):
    return "".join(part.text for part in reply.content if isinstance(part, TextPart))


def events(*values):
    return b"".join(b"data: %b\n\n" % (v if isinstance(v, str) else json.dumps(v)).encode() for v in values)


def sse(*values):
    return Raw(events(*values))


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def call_chunk(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@contextmanager
def serving(frames, status=200, content_type="text/event-stream"):
    """The URL of a server that answers every request with `frames()`."""
    with closing(LoopbackServer(lambda *_: (status, {"content-type": content_type}, frames()))) as server:
        yield server.url


class Client:
    """Holds one conversation with a scripted model, as the engine would."""

    def __init__(self, models, model):
        self.models, self.model = models, model
        self.turns = [turn("user", "Hello")]
        self.deltas = []

    @property
    def sent(self):
        return self.model.requests[-1]

    async def ask(self, protocol, *steps, request=None, **config):
        self.model.add(*steps)
        self.deltas = []
        target = endpoint(self.model.config(protocol, **config))
        fields = {"system": "Be brief.", "tools": [READ], "turns": self.turns, "cache_key": "agent_1"}
        reply = await self.models.stream(
            target, ModelRequest(**fields | (request or {})), lambda *delta: self.deltas.append(delta)
        )
        assert "".join(piece for kind, piece in self.deltas if kind == "text") == text(reply)
        stored = turn("assistant", *reply.content, origin=target.origin).message.model_dump_json()
        self.turns += [Turn(Message.model_validate_json(stored)), *map(result, calls(reply))]
        return reply

    async def fail(self, protocol, *steps, **config):
        with pytest.raises(ModelError) as caught:
            await self.ask(protocol, *steps, **config)
        return caught.value
