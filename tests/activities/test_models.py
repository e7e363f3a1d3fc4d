"""The model step through the whole runtime: failures, secrets, typed results, steering and the prompt cache."""

import asyncio
import itertools
import json
import logging
import re
import threading
from pathlib import Path

import pytest
from pydantic import BaseModel

from rowan_temporal import (
    ImagePart,
    InMemoryConfigProvider,
    InvalidArgument,
    Phase,
    RunStateConflict,
    Skill,
    tool,
)
from rowan_temporal.control.credentials import MANY
from rowan_temporal.hosting.embedded import free_port
from rowan_temporal.testing import Call, HttpError, Pause, Raw, ScriptedModel, Stream, Thinking
from tests.support import (
    VIEW,
    ask,
    blocked_on,
    call_states,
    events_of,
    histories,
    load,
    make_agent,
    on_one_store,
    stored_bytes,
    until,
)

PROTOCOLS = ["openai-completions", "openai-responses", "anthropic-messages"]
CAPTURES = Path(__file__).parents[1] / "providers/captures"
LITERAL, BY_VARIABLE, HEADER = "canary-literal-key", "canary-variable-key", "canary-header-value"


async def test_transient_errors_are_retried_as_told_and_then_given_up(runtime, model):
    busy = HttpError(429, headers={"Retry-After": "0.05"})
    model.add(busy, busy, "at last", busy, busy, busy)
    agent = await make_agent(runtime, model.config(max_retries=2))
    assert (await ask(runtime, agent))[1].outcome.message == "at last"
    failure = (await ask(runtime, agent))[1].failure
    assert (failure.code, "429" in failure.message) == ("execution_failed", True)


async def test_a_stalled_stream_times_out_and_is_retried(runtime, model):
    gate = threading.Event()
    model.add(Stream("never", Pause(gate)), "second try")
    assert (await ask(runtime, await make_agent(runtime, model.config(timeout=3))))[1].outcome.message == "second try"
    gate.set()


async def test_a_wrong_setting_fails_the_run_and_is_named(runtime, model, monkeypatch):
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    model.add(HttpError(401), HttpError(404))
    configs = {
        "api_key": model.config(api_key="wrong-key"),
        "model.id": model.config(),
        "base_url": model.config(base_url=f"http://127.0.0.1:{free_port()}/v1"),
        "NO_SUCH_KEY": model.config(api_key_env="NO_SUCH_KEY"),
    }
    for setting, config in configs.items():
        assert setting in (await ask(runtime, await make_agent(runtime, config)))[1].failure.message


@pytest.mark.parametrize(("protocol", "capture"), list(zip(PROTOCOLS, ("chat", "responses", "messages"), strict=True)))
async def test_cut_off_arguments_never_run_and_repeats_are_bounded(runtime, model, protocol, capture):
    model.add(*[Raw((CAPTURES / f"{capture}-toolcall-truncated.sse").read_bytes())] * 4)
    run, boundary = await ask(
        runtime, await make_agent(runtime, model.config(protocol), tools=[tool(name="read")(lambda: 1)])
    )
    assert "max_tokens" in boundary.failure.message
    assert await call_states(run) == [("read", "pending", "failed")] * 4


async def test_canary_keys_are_nowhere_but_in_the_request(runtime, store, model, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MY_MODEL_KEY", BY_VARIABLE)
    caplog.set_level(logging.DEBUG)
    keys = (LITERAL, BY_VARIABLE, HEADER)
    (tmp_path / "keys.txt").write_text(" ".join(keys))

    def leak():
        raise RuntimeError(" ".join(keys))

    configs = [model.config(api_key=LITERAL, headers={"X-Token": HEADER}), model.config(api_key_env="MY_MODEL_KEY")]
    agents = [await make_agent(runtime, config, tools=[leak], cwd=tmp_path) for config in configs]
    seen = []
    for agent, key in zip(agents, keys, strict=False):
        model.add(Call("read", path="keys.txt"), Call("leak"), HttpError(401, f"bad key {key}"))
        for _ in range(2):
            run, boundary = await ask(runtime, agent)
            seen += [boundary, await events_of(run), await runtime.get_agent(agent)]
            seen += [event.SerializeToString() for history in await histories(runtime, run) for event in history.events]
        assert key in str(model.requests[-1].headers)

    everything = f"{seen} {await stored_bytes(store)} {caplog.text} {[r.raw for r in model.requests]}"
    assert not [key for key in (*keys, "canary-store-password") if key in everything]
    assert "[redacted]" in model.requests[1].results[0]


@on_one_store
async def test_each_of_many_agents_keys_is_redacted(runtime, model):
    keys = [f'sk-{n:03}-e"\\' + "x" * (n % 9) for n in range(MANY + 20)]
    await asyncio.gather(*(runtime.create_agent({"model": model.config(api_key=key)}) for key in keys))
    leak = tool(name="leak")(lambda: {"first": f"a{keys[0]}z", keys[-1]: keys[1:10], "innocent": "sk-000"})
    model.add(Call("leak"), "done")
    await ask(runtime, await make_agent(runtime, model, tools=[leak]))
    hidden = "[redacted]"
    assert json.loads(model.requests[1].last) == {"first": f"a{hidden}z", hidden: [hidden] * 9, "innocent": "sk-000"}


async def test_a_literal_key_is_held_per_agent_and_supplied_again_by_repeating_create_agent(open_runtime, model):
    def config(key):
        return {"model": model.config(api_key=key), "identity": "same", "resource_view": VIEW, "approve": ["t"]}

    def bootstrap(runtime):
        return load(runtime, tools=[tool(name="t")(lambda: 1)])

    model.add(Call("t"), "done")
    first = await open_runtime(bootstrap=bootstrap)
    run, waiting = await ask(first, await first.create_agent(config("mine"), idempotency_key="k"))
    await first.close()

    second = await open_runtime(bootstrap=bootstrap)
    await second.create_agent(config("someone-elses"))
    await second.run(run.id).respond_interaction(waiting.interactions[0].id, True)
    await blocked_on(second.run(run.id), "idempotency_key")
    await second.create_agent(config("mine"), idempotency_key="k")
    assert (await second.run(run.id).wait()).type == "completed"
    assert "mine" in str(model.requests[1].headers)


async def test_a_thin_client_passes_a_literal_only_through_the_hosts_own_provider(open_runtime, store, model):
    class Vault(dict):
        def put(self, config):
            self[token := str(len(self))] = config
            return token

        resolve = dict.get

    config = {"model": model.config(api_key=LITERAL)}
    for provider in (None, InMemoryConfigProvider()):
        with pytest.raises(InvalidArgument, match="api_key_env"):
            await (await open_runtime(worker=False, configs=provider)).create_agent(config)

    model.add("ok")
    await open_runtime(configs=(vault := Vault()))
    thin = await open_runtime(worker=False, configs=vault)
    assert (await ask(thin, await thin.create_agent(config)))[1].type == "completed"
    assert LITERAL in str(model.requests[0].headers) and LITERAL.encode() not in await stored_bytes(store)


class Quote(BaseModel):
    cents: int


async def test_a_typed_result_goes_back_to_the_model_until_it_fits(runtime, open_runtime, model):
    model.add("five dollars", '{"cents": "5"}', '{"cents": 500}', *["no"] * 4, "still usable")
    thin, agent = await open_runtime(worker=False), await make_agent(runtime, model)
    assert (await ask(thin, agent, output_type=Quote))[1].outcome.payload == {"cents": 500}
    assert '"cents"' in model.requests[0].last and "$.cents" in model.requests[2].last
    assert "output_type" in (await ask(thin, agent, output_type=Quote))[1].failure.message
    assert (await ask(thin, agent))[1].outcome.payload is None


async def test_steering_arrives_once_at_the_next_step_even_during_the_last_reply(runtime, open_runtime, model):
    gates = threading.Event(), threading.Event()
    model.add(Stream(Pause(gates[0]), Call("nothing")), Stream(Pause(gates[1]), "done"), "done again")
    agent = await make_agent(runtime, model)
    run = (await open_runtime(worker=False)).run((await runtime.start(agent, "go")).id)
    for count, gate in enumerate(gates, 1):
        await until(lambda count=count: len(model.requests) == count)
        for _ in range(2):
            await run.steer(f"steer {count}", idempotency_key=str(count))
        gate.set()

    assert (await run.wait()).outcome.message == "done again"
    assert [request.last for request in model.requests] == ["go", "steer 1", "steer 2"]
    assert [m.text for m in await runtime.history(agent) if m.role == "user"] == ["go", "steer 1", "steer 2"]
    with pytest.raises(RunStateConflict):
        await run.steer("too late")


def without_markers(request):
    """Its tools, system prompt and messages, as the bytes that a provider's cache compares."""
    body = json.loads(re.sub(rb',"cache_control":\{[^}]*\}', b"", request.raw))
    turns = body.pop("messages", None) or body.pop("input")
    return json.dumps(body), json.dumps(turns).rstrip("]}")


@pytest.mark.parametrize(
    ("protocol", "store"), [*itertools.product(PROTOCOLS, ["sqlite"]), (PROTOCOLS[0], "postgres")], indirect=["store"]
)
async def test_the_prefix_is_byte_stable_over_twenty_steps_a_restart_a_phase_and_a_second_run(
    open_runtime, model, protocol
):
    resources = {
        "tools": [tool(name=name)(lambda z, a: {"z": z, "é": 1.0, "a": [a]}) for name in ("work", "gated")],
        "skills": [Skill(name="b"), Skill(name="a")],
        "phases": [Phase(name="next", content="Carry on.")],
    }
    model.add(*[[Thinking("hm"), "step", Call("gated" if n == 10 else "work", z=n, a="ü")] for n in range(20)])
    model.add(Call("route", decision=[{"phase": "next"}]), "done", "again")
    first = await open_runtime()
    contexts = [{"name": "c", "value": {"z": 1, "a": 2}}]
    config = model.config(protocol, provider="openai")
    agent = await make_agent(first, config, **resources, approve=["gated"], contexts=contexts)
    run, waiting = await ask(first, agent)
    await first.close()
    second = await open_runtime(bootstrap=lambda runtime: load(runtime, **resources))
    await second.run(run.id).respond_interaction(waiting.interactions[0].id, True)
    await ask(second, agent)

    sent = [without_markers(request) for request in model.requests]
    assert len(sent) == 23
    for (head, turns), (next_head, next_turns) in itertools.pairwise(sent):
        assert head == next_head and next_turns.startswith(turns)
    marker = b"cache_control" if protocol == "anthropic-messages" else b"prompt_cache_key"
    assert all(marker in request.raw for request in model.requests)


async def test_a_conversation_moves_between_all_protocols_in_every_direction(runtime):
    def respond(call):
        return (
            "seen" if call.messages[-1].role == "tool" or "photo taken" in call.last else [Thinking("hm"), Call("snap")]
        )

    snap = tool(name="snap")(lambda: "photo taken")
    with ScriptedModel(respond=respond) as model:
        agent = await make_agent(runtime, model, tools=[snap])
        for index in (0, 1, 2, 0, 2, 1, 0):
            await runtime.update_agent_config(agent, {"model": model.config(PROTOCOLS[index]), "resource_view": VIEW})
            assert (await ask(runtime, agent, ["look", ImagePart(data="aGk=")]))[1].outcome.message == "seen"
    assert (len(model.requests[-1].results), model.requests[-1].raw.count(b"aGk=")) == (7, 7)
