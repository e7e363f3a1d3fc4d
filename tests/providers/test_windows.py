"""Asking a server that people run themselves for its context window."""

import asyncio
import json
from contextlib import closing, contextmanager

import pytest

from rowan_temporal.providers import windows
from rowan_temporal.testing.loopback import LoopbackServer
from tests.providers.helpers import CHAT, chunk, endpoint, events

TRAINED = {"model_info": {"qwen3.context_length": 40_960}}
LOADED = {"models": [{"name": "other:latest", "context_length": 1}, {"name": "qwen3:latest", "context_length": 8192}]}


@contextmanager
def server(routes, headers=None):
    """Its URL, and the paths that it was asked for. A route is a document, a status, a stream or a function."""
    asked = []

    def answer(path, _headers, _body):
        asked.append(path)
        found = routes.get(path, 404)
        found = found(asked) if callable(found) else found
        if isinstance(found, int):
            return found, {}, [b"no"]
        return 200, headers or {}, [found if isinstance(found, bytes) else json.dumps(found).encode()]

    with closing(LoopbackServer(answer)) as running:
        yield f"{running.url}/v1", asked


def window(client, provider, url, **config):
    target = endpoint({"provider": provider, "id": "qwen3", "protocol": CHAT, "base_url": url, **config})
    return client.models.context_window(target)


@pytest.mark.parametrize(
    ("provider", "routes", "expected"),
    [
        ("ollama", {"/api/ps": LOADED}, 8192),
        ("ollama", {"/api/show": TRAINED, "/api/ps": lambda asked: LOADED if "/api/generate" in asked else {}}, 8192),
        ("ollama", {"/api/show": TRAINED | {"parameters": 'stop "x"\nnum_ctx    16384'}}, 16_384),
        ("ollama", {"/api/show": TRAINED | {"remote_host": "https://ollama.com"}}, 40_960),
        ("ollama", {"/api/show": TRAINED}, 4096),
        ("ollama", {"/api/ps": {"models": 3}, "/api/show": b"<html>"}, 4096),
        ("vllm", {"/v1/models": {"data": [{"id": "a", "max_model_len": 1}, {"id": "qwen3", "max_model_len": 9}]}}, 9),
        ("vllm", {}, 128_000),
        ("llamacpp", {"/v1/models": {"data": [{"id": "a.gguf", "meta": {"n_ctx": 2048, "n_ctx_train": 9}}]}}, 2048),
    ],
)
async def test_the_window_is_the_one_that_the_server_runs_with(client, provider, routes, expected):
    with server(routes) as (url, _):
        assert await window(client, provider, url) == expected


async def test_a_server_is_asked_once_and_not_at_all_if_the_window_is_set(client):
    with server({"/api/ps": LOADED}) as (url, asked):
        assert await window(client, "ollama", url, context_window=5000) == 5000 and asked == []
        assert await asyncio.gather(*(window(client, "ollama", url) for _ in range(20))) == [8192] * 20
        assert asked == ["/api/ps"]


async def test_an_outage_is_no_answer_and_keeps_the_last_one(client, monkeypatch):
    monkeypatch.setattr(windows, "FRESH_SECONDS", 0)
    monkeypatch.setattr(windows, "RETRY_SECONDS", 0)
    with server({"/api/ps": lambda asked: LOADED if len(asked) == 2 else 503}) as (url, _):
        assert [await window(client, "ollama", url) for _ in range(3)] == [128_000, 8192, 8192]


@pytest.mark.parametrize(
    ("headers", "fields"), [({"server": "llama.cpp"}, {}), ({}, {"system_fingerprint": "fp_ollama"})]
)
async def test_an_unknown_server_is_asked_only_once_it_has_shown_what_it_is(client, headers, fields):
    listed = {"data": [{"meta": {"n_ctx": 8192}}]}
    routes = {"/v1/chat/completions": events(chunk("stop") | fields), "/api/ps": LOADED, "/v1/models": listed}
    with server(routes, headers) as (url, asked):
        assert await window(client, "scripted", url) == 128_000 and asked == []
        await client.ask(CHAT, id="qwen3", base_url=url)
        assert await window(client, "scripted", url) == 8192
