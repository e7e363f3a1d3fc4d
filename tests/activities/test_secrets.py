"""Keys stay out of everything that is kept or shown, and ordinary text stays whole."""

import logging
import sys
import threading
from pathlib import Path

import pytest

from rowan_temporal import InvalidArgument, McpServer, ModelConfig, tool
from rowan_temporal.control import configs
from rowan_temporal.control.credentials import Credentials
from rowan_temporal.domain.values import digest
from rowan_temporal.providers import ProviderRow
from rowan_temporal.testing import Call, HttpError, ScriptedModel
from tests.support import ask, blocked_on, events_of, histories, load, make_agent, on_one_store, stored_bytes

pytestmark = on_one_store

SERVER = Path(__file__).parents[1] / "tools/servers/plain.py"
KEY = "canary-query-key"
QUERY = f"api-version=2024-10-21&key={KEY}"


class NotingPaths(ScriptedModel):
    def __init__(self):
        self.paths = []
        super().__init__()

    def _answer(self, path, *rest):
        self.paths.append(path)
        return super()._answer(path, *rest)


@pytest.fixture
def model():
    with NotingPaths() as scripted:
        yield scripted


def with_query(model, query, protocol="openai-completions"):
    config = model.config(protocol)
    return {**config, "base_url": f"{config['base_url']}?{query}"}


async def shown_to_model(runtime, model, text, tools=()):
    """What a model sees of a tool's result."""
    model.add(Call("fetch"), "done")
    await ask(runtime, await make_agent(runtime, model, tools=[tool(name="fetch")(lambda: text), *tools]))
    return model.requests[-1].last


@pytest.mark.parametrize("place", ["base_url", "anthropic base_url", "variable", "extra_body"])
async def test_a_key_goes_only_to_its_server(runtime, store, model, monkeypatch, caplog, place):
    caplog.set_level(logging.DEBUG)
    config = with_query(model, QUERY, "anthropic-messages" if "anthropic" in place else "openai-completions")
    if place == "variable":
        monkeypatch.setenv("VLLM_BASE_URL", config["base_url"])
        config = {"provider": "vllm", "id": "any"}
    elif place == "extra_body":
        config = model.config(extra_body={"sources": [{"authentication": {"type": "api_key", "key": KEY}}]})
    model.add(Call("leak"), HttpError(400, f"cannot serve ?{QUERY}, as {KEY} has expired"))
    agent = await make_agent(runtime, config, tools=[tool(name="leak")(lambda: f"it is {KEY}")])
    run, boundary = await ask(runtime, agent)

    assert KEY in f"{model.paths[0]} {model.requests[0].raw}"
    assert model.requests[1].last == "it is [redacted]" and "api-version=2024-10-21" in boundary.failure.message
    history = [event.SerializeToString() for found in await histories(runtime, run) for event in found.events]
    kept = [boundary, await events_of(run), await runtime.history(agent), history, await stored_bytes(store)]
    assert KEY not in f"{kept} {caplog.text} {ModelConfig(**config)!r} {ModelConfig(**config)}"


async def test_a_registered_providers_key_is_neither_shown_nor_logged(open_runtime, model, caplog):
    caplog.set_level(logging.DEBUG)
    row = ProviderRow(name="acme", base_url=with_query(model, QUERY)["base_url"])
    extension = lambda api: api.register_provider(row)  # noqa: E731
    runtime = await open_runtime(bootstrap=lambda opened: opened.load_extensions(source_id="acme", values=[extension]))
    model.add("ok")
    await ask(runtime, await runtime.create_agent({"model": "acme/any"}))
    assert model.paths[0].endswith(f"/chat/completions?{QUERY}")
    assert await shown_to_model(runtime, model, KEY) == "[redacted]"
    assert KEY not in f"{row!r} {caplog.text}"


async def test_a_query_reaches_the_server_as_it_was_written(runtime, model):
    model.add("ok")
    await ask(runtime, await runtime.create_agent({"model": with_query(model, "sig=a%2Bb/c&scope=x/")}))
    assert model.paths == ["/v1/chat/completions?sig=a%2Bb/c&scope=x/"]


async def test_a_thin_client_passes_an_ordinary_query_but_no_key(runtime, open_runtime, model):
    thin = await open_runtime(worker=False)
    for config in (with_query(model, QUERY), with_query(model, "key=x"), model.config(extra_body={"api_key": KEY})):
        with pytest.raises(InvalidArgument, match="api_key_env"):
            await thin.create_agent({"model": config})
    model.add("ok")
    body = {"prompt_cache_key": "tenant-7", "filters": {"key": "customer_region"}, "policy": "withheld"}
    await ask(thin, await thin.create_agent({"model": with_query(model, "api-version=1") | {"extra_body": body}}))
    assert model.paths[0].endswith("?api-version=1") and b"customer_region" in model.requests[0].raw


async def test_after_a_restart_the_key_in_a_url_is_supplied_by_repeating_create_agent(open_runtime, model):
    def bootstrap(runtime):
        return load(runtime, tools=[tool(name="t")(lambda: 1)])

    config = {"model": with_query(model, QUERY), "resource_view": {"tools": ["test"]}, "approve": ["t"]}
    model.add(Call("t"), "done")
    first = await open_runtime(bootstrap=bootstrap)
    run, waiting = await ask(first, await first.create_agent(config, idempotency_key="k"))
    await first.close()
    second = await open_runtime(bootstrap=bootstrap)
    await second.run(run.id).respond_interaction(waiting.interactions[0].id, True)
    await blocked_on(second.run(run.id), "base_url")
    await second.create_agent(config, idempotency_key="k")
    assert (await second.run(run.id).wait()).type == "completed" and model.paths[1].endswith(QUERY)


async def test_an_agent_that_was_stored_with_its_key_goes_on_under_the_same_hash(open_runtime, model, monkeypatch):
    config = {"model": with_query(model, QUERY)}
    first = await open_runtime()
    with monkeypatch.context() as as_in_release_0_1:
        as_in_release_0_1.setattr(configs, "public_form", lambda given: given.model_dump(exclude_defaults=True))
        agent = await first.create_agent(config, idempotency_key="k")
    await first.close()
    second = await open_runtime()
    model.add("ok")
    assert (await ask(second, agent))[1].type == "completed" and model.paths[0].endswith(QUERY)
    assert await second.create_agent(config, idempotency_key="k") == agent
    assert (await second.get_agent(agent)).identity == digest(config)


async def test_the_key_of_an_agent_that_this_worker_has_not_met_is_redacted(runtime, open_runtime, model, monkeypatch):
    keys = {"TENANT_B_KEY": "canary-tenant-key", "TENANT_C": "sk-canary-tenant-c-0123"}
    thin = await open_runtime(worker=False)
    for name, key in keys.items():
        monkeypatch.setenv(name, key)
        await thin.create_agent({"model": model.config(api_key_env=name)})
    assert await shown_to_model(runtime, model, " ".join(keys.values())) == "[redacted] [redacted]"


async def test_an_applications_ordinary_variables_are_left_in_results(runtime, model, monkeypatch):
    variables = {
        "REDIS_KEY": "user_sessions",
        "S3_KEY": "reports/2026/q1.csv",
        "SETTLEMENT_TOKEN": "USDC-ERC20",
        "USDC_TOKEN": "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48",
        "TREASURY": "7xKXtg2CW87d97TXJSDpbD5jBkheTqA83TZRuJosgAsU",
        "STRIPE_PRICE": "price_1MoBy5LkdIwHu7ixZhnattbh",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert await shown_to_model(runtime, model, str(variables)) == str(variables)


async def test_ordinary_settings_are_left_in_results_and_errors(runtime, model, tmp_path, monkeypatch):
    headers = {"accept": "application/json", "x-title": "My Support App", "openai-organization": "acme-research"}
    env = {
        "DATABASE_URL": "postgresql://postgres:postgres@localhost/app",
        "GIT_AUTHOR_NAME": "Ada Lovelace",
        "KEY_FILE": "/etc/app/signing.pem",
        "MAX_TOKENS": "1000000",
    }
    keys = ["not-needed", "lm-studio", "password", "sk-no-key-required"]
    monkeypatch.setenv("OLLAMA_API_KEY", "placeholder")
    text = f"Settings: {headers} {env} {keys} placeholder"
    for key in keys:
        agent = await runtime.create_agent({"model": model.config(api_key=key, headers=headers)})
    model.add(HttpError(400, text))
    assert text in (await ask(runtime, agent))[1].failure.message
    server = McpServer(command=sys.executable, args=[SERVER], cwd=tmp_path, env=env)
    assert await shown_to_model(runtime, model, text, [server]) == text


def test_a_thread_may_redact_while_another_adds(store):
    credentials, interval = Credentials(), sys.getswitchinterval()
    credentials.add("canary-first-key")
    adder = threading.Thread(target=lambda: [credentials.add(f"sk-{n}-canary-first-key") for n in range(3000)])
    sys.setswitchinterval(1e-5)
    try:
        adder.start()
        while adder.is_alive():
            assert credentials.redact("canary-first-key") == "[redacted]"
    finally:
        sys.setswitchinterval(interval)
        adder.join()
