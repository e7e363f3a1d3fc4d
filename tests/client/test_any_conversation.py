"""After any sequence of mishaps, the next request is valid for a strict server of each protocol."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest

from rowan_temporal import ImagePart, InteractionConflict, Phase, RunStateConflict, ToolError, ToolResult, tool
from rowan_temporal.testing import Call, Drop, HttpError, Pause, ScriptedModel, Stop, Stream, Thinking
from tests.support import PROTOCOLS, VIEW, ask, load, on_one_store

RUNS = 14
IMAGE = ImagePart(data="R29vZA==")


def route(*phases):
    return Call("route", decision=[{"phase": phase} for phase in phases])


REPLIES = {
    "text": "fine",
    "thinking": [Thinking("Hm."), "fine"],
    "calls": [Thinking("Hm."), "Working.", Call("look"), Call("fails")],
    "image": Call("photo"),
    "approval": [Call("pay"), Call("look")],
    "doubt": Call("breaks"),
    "unknown tool": Call("no such tool"),
    "cut call": [Call.raw("look", '{"a": '), Stop("length")],
    "empty": [Thinking("Hm.")],
    "cut": ["and ", Stop("length")],
    "refusal": ["No.", Stop("refusal")],
    "silent refusal": [Stop("refusal")],
    "rejected": HttpError(400, {"error": {"message": "E1042"}}),
    "filtered": HttpError(400, {"error": {"code": "content_filter", "message": "Blocked."}}),
    "overflow": HttpError(400, {"error": {"code": "context_length_exceeded", "message": "Too long."}}),
    "dropped": Stream("Hel", Drop()),
    "slow": Stream("Hel", Pause(0.15), "lo"),
    "phase": route("side"),
    "code": route("code"),
    "branches": route("side", "code"),
    "summary": route("compact"),
}


def raises(error):
    def execute():
        raise error

    return execute


async def code(ctx):
    await ctx.call_tool("look")
    return await ctx.model("Sum up.")


RESOURCES = {
    "tools": [
        tool(name="look", read_only=True)(lambda: ""),
        tool(name="photo", read_only=True)(lambda: ToolResult(content="a photo", images=[IMAGE])),
        tool(name="pay")(lambda: "paid"),
        tool(name="fails")(raises(ToolError("no"))),
        tool(name="breaks")(raises(ConnectionError())),
    ],
    "phases": [Phase(name="side", content="Look aside."), Phase(name="code", run=code)],
}


async def meddle(run, rng):
    """Take the Run to its end, steering, answering or cancelling it on the way."""
    for _ in range(rng.choice([0, 0, 1, 2])):
        await asyncio.sleep(rng.random() / 10)
        with contextlib.suppress(RunStateConflict):
            await (run.cancel() if rng.random() < 0.4 else run.steer("Also this."))
    while (boundary := await run.wait()).type == "input_required":
        with contextlib.suppress(InteractionConflict):
            verdict = rng.choice([True, False, None])
            await (run.cancel() if verdict is None else run.respond_interaction(boundary.interactions[0].id, verdict))
    return boundary.type


@on_one_store
@pytest.mark.parametrize("seed", range(6))
async def test_every_request_is_valid_and_the_agent_goes_on(runtime, seed):
    """The seed fixes the choices. Where a cancel lands depends on timing."""
    replies, actions, is_calm = random.Random(seed), random.Random(-seed), False

    def respond(request):
        return "fine" if is_calm else REPLIES[replies.choice([*REPLIES, "text", "text", "text"])]

    def config(protocol):
        settings = model.config(protocol, thinking="low", max_retries=0)
        return {"model": settings, "resource_view": VIEW, "approve": ["pay"], "limits": {"max_steps": 10}}

    await load(runtime, **RESOURCES)
    with ScriptedModel(respond=respond, strict=True) as model:
        agent, endings = await runtime.create_agent(config(PROTOCOLS[0])), Counter()
        for _ in range(RUNS):
            await runtime.update_agent_config(agent, config(actions.choice(PROTOCOLS)))
            said = actions.choice(["go", "go", ["see", IMAGE], None])
            run = await (runtime.compact(agent) if said is None else runtime.start(agent, said))
            endings[await meddle(run, actions)] += 1

        is_calm = True
        for protocol in PROTOCOLS:
            await runtime.update_agent_config(agent, config(protocol))
            assert (await ask(runtime, agent))[1].type == "completed"
        assert (model.problems, len(endings) > 1) == ([], True)
