"""Temporal's standard variables reach the connection, shown with a proxy that demands a client certificate."""

import asyncio
import contextlib
import ssl

import pytest

from rowan_temporal import TemporalUnavailable
from tests.deployment.support import self_signed
from tests.support import ask, make_agent

KEY = "canary-temporal-key"


@pytest.fixture
async def behind_tls(temporal_server, tmp_path, monkeypatch):
    cert, key = self_signed(tmp_path, "DNS:localhost")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def pipe(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection(*temporal_server.address.split(":"))
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(pipe(reader, upstream_writer), pipe(upstream_reader, writer))

    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)) as proxy:
        variables = {
            "ADDRESS": f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}",
            "API_KEY": KEY,
            "TLS_SERVER_NAME": "localhost",
            "TLS_SERVER_CA_CERT_PATH": cert,
            "TLS_CLIENT_CERT_PATH": cert,
            "TLS_CLIENT_KEY_PATH": key,
        }
        for name, value in variables.items():
            monkeypatch.setenv(f"TEMPORAL_{name}", str(value))
        yield


async def test_a_run_executes_over_mutual_tls_with_an_api_key(behind_tls, open_runtime, model):
    runtime = await open_runtime(temporal=None)
    model.add("secure")
    assert (await ask(runtime, await make_agent(runtime, model)))[1].outcome.message == "secure"
    assert runtime.temporal.api_key == KEY


async def test_an_untrusted_server_is_refused_and_the_error_keeps_the_key(behind_tls, open_runtime, monkeypatch):
    monkeypatch.delenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH")
    with pytest.raises(TemporalUnavailable, match=r"(?i)certificate") as refused:
        await open_runtime(temporal=None)
    assert KEY not in str(refused.value)
