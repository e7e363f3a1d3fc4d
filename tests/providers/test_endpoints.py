import subprocess
import sys

import pytest

from rowan_temporal.domain.config import ModelConfig
from rowan_temporal.domain.errors import InvalidArgument
from rowan_temporal.providers import (
    PROVIDERS,
    MissingCredential,
    ProviderRow,
    check_model,
    credential_variables,
    resolve_endpoint,
)
from tests.providers.helpers import MESSAGES, endpoint


def test_importing_the_package_loads_no_sdk():
    code = "import sys, rowan_temporal.providers; print({'openai', 'anthropic', 'genai_prices'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", ["openai", "anthropic", "gemini", "openrouter", "deepseek", "groq"])
def test_a_model_string_needs_only_its_providers_variable(name, monkeypatch):
    row = PROVIDERS[name]
    with pytest.raises(MissingCredential, match=row.api_key_env):
        endpoint(f"{name}/a/b")
    monkeypatch.setenv(row.api_key_env, "canary-key\n")
    found = endpoint(f"{name}/a/b")
    assert (found.base_url, found.config.id, found.redact("canary-key")) == (row.base_url, "a/b", "[redacted]")
    assert "canary" not in repr(found) + found.origin


def test_local_servers_need_no_key():
    assert endpoint("ollama/x").key is endpoint("vllm/x").key is None


def test_azure_needs_its_endpoint(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key")
    for value in ("", "no-scheme"):
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", value)
        with pytest.raises(MissingCredential, match="AZURE_OPENAI_ENDPOINT"):
            endpoint("azure/x")
    for value in ("https://a.example/", "https://a.example/openai/v1"):
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", value)
        assert endpoint("azure/x").base_url == "https://a.example/openai/v1"
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://a.example/?api-version=1")
    assert endpoint("azure/x").base_url == "https://a.example/openai/v1?api-version=1"


async def test_ambient_credentials_reach_only_the_providers_own_url(client, protocol, monkeypatch):
    provider = "anthropic" if protocol == MESSAGES else "openai"
    for name in ["OPENAI_ORG_ID", "OPENAI_PROJECT_ID", *credential_variables()]:
        monkeypatch.setenv(name, f"X-Extra: canary-{name}" if "HEADERS" in name else f"canary-{name}")
    await client.ask(protocol, "ok", provider=provider)
    assert "canary" not in str(client.sent.headers) and "authorization" not in client.sent.headers

    row = PROVIDERS[provider]
    monkeypatch.setenv(row.base_url_env, client.model.config(protocol)["base_url"])
    await client.ask(protocol, "ok", provider=provider, base_url=None)
    assert client.sent.headers["authorization"] == f"Bearer canary-{row.api_key_env}"
    assert ("openai-organization" in client.sent.headers) == (provider == "openai")


def test_a_named_variable_is_required_and_goes_anywhere(model, monkeypatch):
    config = model.config(api_key_env="TEAM_KEY")
    for value in ("", "two\nlines"):
        monkeypatch.setenv("TEAM_KEY", value)
        with pytest.raises(MissingCredential, match="TEAM_KEY"):
            endpoint(config)
    monkeypatch.setenv("TEAM_KEY", "key")
    assert endpoint(config).key == "key"


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"provider": "opnai"}, "model.protocol and model.base_url"),
        ({"api_key": "canary…"}, "model.api_key"),
        ({"headers": {"a": "canary\r\nb: c"}}, "model.headers"),
        ({"thinking": -1}, "model.thinking"),
        ({"extra_body": {"stream": False}}, "model.extra_body"),
    ],
)
def test_a_bad_configuration_is_refused_by_name(fields, names):
    with pytest.raises(InvalidArgument, match=names) as caught:
        check_model(ModelConfig(**{"provider": "openai", "id": "x", **fields}))
    assert "canary" not in str(caught.value)


def test_an_extra_row_is_a_provider(monkeypatch):
    row = ProviderRow(name="acme", base_url="https://acme.example/v1?v=2", api_key_env="ACME_KEY")
    monkeypatch.setenv("ACME_KEY", "key")
    found = resolve_endpoint(ModelConfig.model_validate("acme/x"), {"acme": row})
    assert (found.key, found.address, found.query) == ("key", "https://acme.example/v1", "v=2")
    assert "ACME_KEY" in credential_variables([row])


async def test_the_context_window_is_configured_else_known_else_128k(client):
    async def window(**config):
        return await client.models.context_window(endpoint({"api_key": "key", **config}))

    assert await window(provider="anthropic", id="claude-haiku-4-5", context_window=99) == 99
    assert await window(provider="anthropic", id="claude-haiku-4-5") == 200_000
    assert await window(provider="gemini", id="gemini-2.5-flash") > 1_000_000
    assert await window(provider="ollama", id="claude-haiku-4-5") == 128_000
    assert await window(provider="openai", id="unheard-of") == 128_000
