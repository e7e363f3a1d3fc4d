"""Whatever a server refused, the Agent's next Run works, and the stored history stays whole."""

import pytest

from rowan_temporal import ImagePart, ToolResult, tool
from rowan_temporal.testing import Call, HttpError, ScriptedModel, Stop
from tests.support import ask, every_protocol, make_agent, on_one_store

GOOD, BAD = ImagePart(data="R29vZA=="), ImagePart(data="QmFkQmFk")
FILTER = HttpError(400, {"error": {"code": "content_filter", "message": "The prompt triggered the content policy."}})
OBSCURE = HttpError(400, {"error": {"message": "E1042"}})
FIREWALL = HttpError(403, "<html>Sorry, you have been blocked</html>")


def refusing(poison, refusal, otherwise=lambda request: "fine"):
    """A model whose server refuses every request that holds this text."""
    return ScriptedModel(respond=lambda request: refusal if poison.encode() in request.raw else otherwise(request))


@on_one_store
@every_protocol
async def test_an_image_from_a_tool_gives_way_to_a_note_and_the_run_goes_on(runtime, protocol):
    def respond(request):
        return Call("look") if request.last == "look" else "fine"

    look = tool(name="look")(lambda: ToolResult(content="a chart", images=[BAD]))
    with refusing(BAD.data, OBSCURE, respond) as model:
        agent = await make_agent(runtime, model.config(protocol), tools=[look])
        for text in (["see", GOOD], "look", "again"):
            assert (await ask(runtime, agent, text))[1].type == "completed"
    assert sum(BAD.data.encode() in request.raw for request in model.requests) == 1
    assert "a chart\n[An image is left out" in model.requests[-1].text and GOOD.data.encode() in model.requests[-1].raw
    assert BAD.data in "".join(message.model_dump_json() for message in await runtime.history(agent))


async def test_what_is_withheld_stays_so_on_another_worker_and_in_a_fork(open_runtime):
    with refusing(BAD.data, OBSCURE) as model:
        first = await open_runtime()
        agent = await make_agent(first, model)
        await ask(first, agent, ["see", BAD])
        await first.close()
        second = await open_runtime()
        for each in (agent, await second.fork_agent(agent)):
            await ask(second, each)
    assert [BAD.data.encode() in request.raw for request in model.requests] == [True, False, False, False]


@on_one_store
async def test_old_images_give_way_when_the_agent_moves_to_a_model_without_sight(runtime, model):
    model.add("a cat")
    agent = await make_agent(runtime, model)
    await ask(runtime, agent, ["see", GOOD])
    with refusing(GOOD.data, OBSCURE) as blind:
        await runtime.update_agent_config(agent, {"model": blind.config()})
        assert (await ask(runtime, agent))[1].type == "completed"
    assert "a cat" in blind.requests[-1].text

    model.add("still a cat")
    await runtime.update_agent_config(agent, {"model": model.config()})
    await ask(runtime, agent)
    assert GOOD.data.encode() in model.requests[-1].raw


@on_one_store
@pytest.mark.parametrize(("poison", "content"), [(BAD.data, ["see", BAD]), ("forbidden", "forbidden")])
async def test_content_that_crashes_the_server_fails_only_its_own_run(runtime, poison, content):
    with refusing(poison, HttpError(500)) as model:
        agent = await make_agent(runtime, model.config(max_retries=0))
        endings = [(await ask(runtime, agent, text))[1].type for text in ("my name is Ada", content, "hello")]
    assert endings == ["completed", "failed", "completed"] and "my name is Ada" in model.requests[-1].text


@on_one_store
async def test_a_refusal_that_passes_costs_the_conversation_nothing(runtime, model):
    model.add("hello", *[OBSCURE] * 3, "without", "with", "later")
    agent = await make_agent(runtime, model)
    endings = [(await ask(runtime, agent, text))[1] for text in ("my name is Ada", "one", "two", "three")]
    assert [ending.outcome.message for ending in endings[2:]] == ["with", "later"]
    assert "left out" not in model.requests[-1].text


@on_one_store
@every_protocol
@pytest.mark.parametrize("refusal", [FILTER, [Stop("refusal")]], ids=["error", "stream"])
async def test_a_message_that_a_filter_blocks_fails_only_its_own_run(runtime, protocol, refusal):
    with refusing("forbidden", refusal) as model:
        agent = await make_agent(runtime, model.config(protocol))
        endings = [(await ask(runtime, agent, text))[1] for text in ("my name is Ada", "forbidden", "hello")]
    assert [ending.type for ending in endings] == ["completed", "failed", "completed"]
    assert (endings[1].failure.code, len(model.requests)) == ("model_refused", 3)
    assert "my name is Ada" in model.requests[-1].text
    assert "forbidden" in [message.text for message in await runtime.history(agent)]


@on_one_store
@pytest.mark.parametrize(
    "refusal", [FILTER, OBSCURE, [Stop("refusal")], FIREWALL], ids=["filtered", "rejected", "stream", "firewall"]
)
@pytest.mark.parametrize("where", ["result", "arguments", "an old message"])
async def test_wherever_the_refused_text_is_the_next_run_works(runtime, refusal, where):
    strict = []

    def respond(request):
        if strict and b"forbidden" in request.raw:
            return refusal
        return Call("pay", memo="forbidden" * (where == "arguments")) if request.last == "pay" else "fine"

    def pay(memo: str):
        return "forbidden" if where == "result" else "paid"

    with ScriptedModel(respond=respond) as model:
        agent = await make_agent(runtime, model, tools=[pay])
        await ask(runtime, agent, "forbidden" if where == "an old message" else "my name is Ada")
        await ask(runtime, agent, "hello")
        strict.append(True)
        endings = [(await ask(runtime, agent, text))[1].type for text in ("pay", "hello", "hello")]
    assert endings == ["failed", "completed", "completed"]
    if where != "an old message":
        assert "my name is Ada" in model.requests[-1].text and "The call succeeded" in model.requests[-1].text


@on_one_store
async def test_a_wrong_setting_costs_the_conversation_nothing(runtime):
    with refusing('"temperature"', OBSCURE) as model:
        agent = await make_agent(runtime, model.config(temperature=1))
        for text in (["see", GOOD], "my name is Ada"):
            assert "E1042" in (await ask(runtime, agent, text))[1].failure.message
        await runtime.update_agent_config(agent, {"model": model.config()})
        await ask(runtime, agent)
    assert "my name is Ada" in model.requests[-1].text and GOOD.data.encode() in model.requests[-1].raw


@on_one_store
@pytest.mark.parametrize("refusal", [FILTER, OBSCURE, [Stop("refusal")]], ids=["filtered", "rejected", "stream"])
async def test_messages_whose_summary_is_refused_are_left_out_of_the_next_one(runtime, refusal):
    def respond(request):
        return Call("fetch") if request.last == "fetch" else "fine"

    fetch = tool(name="fetch")(lambda: "forbidden " * 2000)
    with refusing("forbidden", refusal, respond) as model:
        agent = await make_agent(runtime, model.config(context_window=4096), tools=[fetch])
        endings = [(await ask(runtime, agent, text))[1].type for text in ("my name is Ada", "fetch", "hello", "hello")]
    assert endings == ["completed", "failed", "completed", "completed"]
    summarised = [request.text for request in model.requests if request.system.startswith("You summarise")]
    assert any("my name is Ada" in text and "The call succeeded" in text for text in summarised)
