"""How a model's server is reached: proxies, TLS, and servers that misbehave below the protocol."""

import asyncio
import contextlib
import os
import ssl

import pytest

from tests.deployment.support import self_signed
from tests.providers.helpers import CHAT, chunk, events, text, turn

# On loopback, but not one of the names that always bypass a proxy. Nothing listens there.
ELSEWHERE = "127.0.0.2:9"
BODY = events(chunk("stop", content="hello"), "[DONE]")
HELLO = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n%b" % (len(BODY), BODY)


@pytest.fixture(autouse=True)
def no_ambient_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@contextlib.asynccontextmanager
async def listening(answer, **options):
    """Yields its address, and the head of each request. With no `answer`, it stops reading there."""
    heads, writers = [], []

    async def serve(reader, writer):
        writers.append(writer)
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode().lower())
        writer.write(answer)

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0, **options)) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads
    for writer in writers:
        writer.transport.abort()


@pytest.mark.parametrize(("variable", "scheme"), [("HTTP_PROXY", "http://"), ("all_proxy", "")])
async def test_the_environments_proxy_is_used_but_not_for_this_machine(client, monkeypatch, variable, scheme):
    async with listening(HELLO) as (address, heads):
        monkeypatch.setenv(variable, f"{scheme}me:secret@{address}")
        assert text(await client.ask(CHAT, "direct")) == "direct"
        assert text(await client.ask(CHAT, base_url=f"http://{ELSEWHERE}/v1?v=a%2Fb")) == "hello"
    (head,) = heads
    assert head.startswith(f"post http://{ELSEWHERE}/v1/chat/completions?v=a%2fb ")
    assert "proxy-authorization: basic" in head


@pytest.mark.parametrize("rule", ["127.0.0.2", "127.0.0.0/8", "*"])
async def test_no_proxy_is_heeded(client, monkeypatch, rule):
    async with listening(HELLO) as (address, heads):
        monkeypatch.setenv("HTTP_PROXY", f"http://{address}")
        monkeypatch.setenv("NO_PROXY", f"localhost, {rule}")
        assert (await client.fail(CHAT, base_url=f"http://{ELSEWHERE}/v1")).kind == "unreachable"
    assert not heads


async def test_a_proxy_that_refuses_gets_no_key_and_its_password_is_not_shown(client, protocol, monkeypatch):
    async with listening(b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n") as (address, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:canary-password@{address}")
        error = await client.fail(protocol, base_url=f"https://{ELSEWHERE}", api_key="canary-key")
    assert (error.kind, "407" in str(error)) == ("unreachable", True)
    assert "canary" not in f"{error} {heads}" and heads[0].startswith(f"connect {ELSEWHERE} ")


@pytest.mark.parametrize("proxy", ["socks5://me:canary@127.0.0.1:9", "http://me:canary@127.0.0.1:port"])
async def test_a_proxy_that_cannot_be_used_is_named(client, protocol, monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    error = await client.fail(protocol, base_url=f"http://{ELSEWHERE}")
    assert error.kind == "config" and "proxy" in str(error) and "canary" not in str(error)


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_servers_certificate_is_checked(client, tmp_path, monkeypatch, trusted):
    cert, key = self_signed(tmp_path, "IP:127.0.0.1")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cert, key)
    async with listening(HELLO, ssl=context) as (address, heads):
        if trusted:
            monkeypatch.setenv("SSL_CERT_FILE", str(cert))
            assert text(await client.ask(CHAT, base_url=f"https://{address}")) == "hello"
        else:
            error = await client.fail(CHAT, base_url=f"https://{address}")
            assert (error.kind, heads) == ("unreachable", []) and "certificate" in str(error)


async def test_a_server_that_stops_reading_the_request_times_out(client, protocol):
    client.turns = [turn("user", "x" * (15 << 20))]
    async with listening(b"") as (address, _):
        error = await client.fail(protocol, base_url=f"http://{address}", timeout=0.3)
    assert error.kind == "transient" and "silent" in str(error)


@pytest.mark.parametrize("answer", [b"SSH-2.0-OpenSSH\r\n\r\n", HELLO.replace(b"length: ", b"length: x")])
async def test_an_answer_that_is_not_http_is_a_broken_connection(client, protocol, answer):
    async with listening(answer) as (address, _):
        error = await client.fail(protocol, base_url=f"http://{address}/?token=canary")
    assert error.kind == "transient" and "broke" in str(error) and "canary" not in str(error)
