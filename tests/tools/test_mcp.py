import asyncio
import base64
import json
import logging
import os
import shlex
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from rowan_temporal.domain.calls import ToolResult
from rowan_temporal.domain.errors import InvalidArgument
from rowan_temporal.tools import McpServer, ToolContext
from tests.deployment.support import self_signed
from tests.tools.support import PNG, alive, pids_in, run, until

SERVERS = Path(__file__).parent / "servers"
AUTHORIZED = {"Authorization": "Bearer right-token"}


class Bench:
    """Starts servers and opens connections, and ends them all."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.connections = []
        self.port = 0

    def spawn(self, script, argument, **options):
        self.processes.append(
            subprocess.Popen([sys.executable, SERVERS / script, str(argument)], cwd=self.folder, **options)
        )
        return self.processes[-1]

    def serve_http(self):
        with self.spawn("plain.py", self.port, stdout=subprocess.PIPE).stdout as output:
            self.port = int(output.readline())
        return f"http://127.0.0.1:{self.port}/mcp"

    async def open(self, **settings):
        self.connections.append(await McpServer(**settings).open())
        return {tool.name: tool for tool in self.connections[-1].tools}

    async def plain(self, transport="stdio", **settings):
        if transport == "http":
            return await self.open(url=self.serve_http(), headers=AUTHORIZED, **settings)
        return await self.open(command=sys.executable, args=[SERVERS / "plain.py"], cwd=self.folder, **settings)

    def calls(self):
        return len((self.folder / "calls").read_text().split())


@pytest.fixture
async def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    for connection in bench.connections:
        await connection.aclose()
    for process in bench.processes:
        process.kill()
        process.wait()


both_transports = pytest.mark.parametrize("transport", ["stdio", "http"])


@both_transports
async def test_a_server_on_the_sdk_passes_progress_and_images_and_its_crash_raises(bench, transport):
    if transport == "stdio":
        tools = await bench.open(command=sys.executable, args=[SERVERS / "on_the_sdk.py"])
    else:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            bench.spawn("on_the_sdk.py", listener.fileno(), pass_fds=[listener.fileno()])
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        tools = await bench.open(url=url)
    seen = []
    result = await run(tools["draw"], ToolContext(on_progress=seen.append), steps=2)
    assert (result.ok, result.content, base64.b64decode(result.images[0].data)) == (True, "drawn", b"picture")
    await until(lambda: len(seen) == 2)
    assert [(p.progress, p.total, p.message) for p in seen] == [(1, 2, "drawing"), (2, 2, "drawing")]
    assert tools["draw"].spec.description == "Draw a picture."
    assert "Invalid arguments" in (await run(tools["draw"], steps="two")).content
    assert (await run(tools["pid"])).content == (await run(tools["pid"])).content
    with pytest.raises(ConnectionError):
        await run(tools["crash"])


async def test_names_from_every_page_are_valid_distinct_and_stable(bench, caplog):
    tools = await bench.plain()
    called = {name: (await run(tool)).content["name"] for name, tool in tools.items()}
    assert sorted(called.values()) == ["a.b", "a_b", "act", "letters", "look", "x" * 70, "x" * 69 + "y"]
    assert (called["a_b"], called["a_b_68a4364b"]) == ("a_b", "a.b")
    assert "tool broken" in caplog.text
    assert (await run(tools["letters"], a="Zoë")).ok
    assert (await run((await bench.plain(prefix="files"))["files_act"])).content["name"] == "act"


async def test_hints_count_only_when_the_host_trusts_them(bench):
    def safety(tool):
        return tool.spec.read_only, tool.spec.idempotent

    tools = await bench.plain(read_only=["a_b"], idempotent=["act"], timeout=7)
    assert [safety(tools[name]) for name in ("look", "a_b", "act")] == [(False, False), (True, False), (False, True)]
    assert (tools["act"].spec.quick, tools["act"].spec.timeout) == (False, 7)
    assert safety((await bench.plain(trust_hints=True))["look"]) == (True, True)
    with pytest.raises(InvalidArgument, match="no tool lok"):
        await bench.plain(read_only=["lok"])


@both_transports
async def test_a_restart_mid_call_raises_sends_nothing_again_and_later_calls_work(bench, transport):
    act = (await bench.plain(transport))["act"]
    with pytest.raises(ConnectionError, match="gave no result for act"):
        await run(act, crash=True)
    if transport == "http":
        bench.processes[0].wait()
        result = await run(act)
        assert not result.ok and "is not available" in result.content
        bench.serve_http()
    assert (await run(act)).ok and bench.calls() == 2


@both_transports
async def test_a_restart_between_calls_costs_no_call(bench, transport):
    act = (await bench.plain(transport))["act"]
    first = (await run(act)).content["pid"]
    os.kill(first, signal.SIGKILL)
    await until(lambda: not alive(first))
    if transport == "http":
        bench.serve_http()
    results = await asyncio.gather(*(run(act) for _ in range(5)))
    assert len({result.content["pid"] for result in results} - {first}) == 1 and bench.calls() == 6


@both_transports
async def test_only_an_error_that_settles_the_outcome_is_an_ordinary_failure(bench, transport):
    act = (await bench.plain(transport))["act"]
    failed = {"result": {"content": [{"type": "text", "text": "no"}], "isError": True}}
    assert await run(act, reply=failed) == ToolResult(ok=False, content="no")
    refused = await run(act, reply={"error": {"code": -32602, "message": "bad"}})
    assert not refused.ok and "did not run act: bad" in refused.content
    with pytest.raises(ConnectionError, match="oops"):
        await run(act, reply={"error": {"code": -32603, "message": "oops"}})


@both_transports
async def test_a_tool_that_ran_and_gave_no_usable_result_has_an_unknown_effect(bench, transport):
    act = (await bench.plain(transport))["act"]
    rejected = "MCP error -32602: Output validation error: Invalid structured content for tool act"
    replies = [
        {"result": {"content": [{"type": "video"}]}},
        {"result": {"content": [{"type": "text", "text": rejected}], "isError": True}},
        {"error": {"code": -32602, "message": rejected}},
        {"error": {"code": -32602, "message": "MCP error -32602: Invalid tools/call result: expected text"}},
    ]
    outcomes = await asyncio.gather(*(run(act, reply=reply) for reply in replies), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [ConnectionError] * 4


async def test_on_the_sdk_only_a_deliberate_error_before_any_work_is_an_ordinary_failure(bench):
    stop = (await bench.open(command=sys.executable, args=[SERVERS / "on_the_sdk.py"]))["stop"]
    ways = ["declines", "refuses", "asks", "raises", "refuses after progress", "asks with state"]
    outcomes = [(await asyncio.gather(run(stop, how=how), return_exceptions=True))[0] for how in ways]
    assert [type(outcome) for outcome in outcomes] == [ToolResult] * 3 + [ConnectionError] * 3
    assert not any(outcome.ok for outcome in outcomes[:3])


async def test_an_http_status_decides_only_its_own_call(bench):
    act = (await bench.plain("http"))["act"]
    calls = (run(act, status=status) for status in (429, 200, 502, 202, 408, 424, 499))
    limited, fine, *unknown = await asyncio.gather(*calls, return_exceptions=True)
    assert not limited.ok and "HTTP 429" in limited.content and fine.ok
    assert [type(outcome) for outcome in unknown] == [ConnectionError] * 5


async def test_content_that_a_model_cannot_take_is_described(bench):
    content = [
        {"type": "resource", "resource": {"uri": "test://a", "text": "inside"}},
        {"type": "resource_link", "uri": "test://b", "name": "b"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "image", "data": "AAAA", "mimeType": "image/svg+xml"},
        {"type": "image", "data": "????", "mimeType": "image/png"},
    ]
    result = await run((await bench.plain())["act"], reply={"result": {"content": content}})
    assert result.content.startswith("inside\n[Resource b: test://b]\n[audio/wav")
    assert result.content.count("cannot be shown") == 3 and not result.images


@pytest.mark.parametrize(
    ("text", "content"),
    [("Found one.", 'Found one.\n{"id": 7}'), ('{ "id": 7 }', '{ "id": 7 }'), ("", {"id": 7})],
)
async def test_structured_content_is_kept_beside_text_that_does_not_repeat_it(bench, text, content):
    reply = {"result": {"content": [{"type": "text", "text": text}], "structuredContent": {"id": 7}}}
    assert (await run((await bench.plain())["act"], reply=reply)).content == content


async def test_text_that_repeats_structured_content_keeps_every_digit(bench):
    text = '{"balance": 1.000000000000000001}'
    reply = {"result": {"content": [{"type": "text", "text": text}], "structuredContent": json.loads(text)}}
    assert (await run((await bench.plain())["act"], reply=reply)).content == text


async def test_on_the_sdk_a_result_is_not_doubled_and_a_sign_in_is_passed_on(bench):
    tools = await bench.open(command=sys.executable, args=[SERVERS / "on_the_sdk.py"])
    assert (await run(tools["words"])).content == "a\nb"
    result = await run(tools["stop"], how="needs a sign-in")
    assert not result.ok and "http://127.0.0.1/sign-in" in result.content


async def test_binary_content_is_read_by_its_bytes(bench):
    def encoded(data):
        return base64.b64encode(data).decode()

    content = [
        {"type": "image", "data": encoded(b"\xff\xd8\xff\xe0"), "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "test://a", "blob": encoded(PNG).rstrip("=")}},
        {"type": "resource", "resource": {"uri": "test://b", "blob": encoded(b"a,b"), "mimeType": "text/csv"}},
    ]
    result = await run((await bench.plain())["act"], reply={"result": {"content": content}})
    assert [image.mime_type for image in result.images] == ["image/jpeg", "image/png"]
    assert (base64.b64decode(result.images[1].data), result.content) == (PNG, "a,b")


async def test_an_odd_tool_costs_no_other(bench, caplog):
    usable = [
        {"name": "empty", "inputSchema": {}},
        {"name": "missing"},
        {"name": "nulls", "description": None, "inputSchema": {"type": "object", "properties": None, "required": None}},
        {"name": "php", "inputSchema": {"type": ["object", "null"], "properties": []}},
        {"name": "extras", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}, "icons": 1},
        {"name": "keys", "inputSchema": {"patternProperties": {r"\p{L}": {}}, "additionalProperties": False}},
    ]
    unusable = [
        {"name": "text", "inputSchema": {"type": "string"}},
        {"name": "odd", "inputSchema": {"required": 1}},
        {},
        7,
    ]
    (bench.folder / "tools.json").write_text(json.dumps(unusable + usable))
    tools = await bench.plain(read_only=["odd"])
    assert {name for name, tool in tools.items() if (await run(tool, a=1)).ok} == {tool["name"] for tool in usable}
    assert len(tools) == len(usable) and caplog.text.count("Skipped a tool") == len(unusable)


@both_transports
async def test_an_error_that_precedes_execution_fails_the_call_and_says_what_is_needed(bench, transport):
    act = (await bench.plain(transport))["act"]
    page = {"mode": "url", "url": "http://127.0.0.1/sign-in", "message": "Sign in", "elicitationId": "1"}
    for code, data, said in [
        (-32042, {"elicitations": [page]}, page["url"]),
        (-32042, None, "not yet"),
        (-32021, {"requiredCapabilities": {"sampling": {}}}, "sampling"),
    ]:
        result = await run(act, reply={"error": {"code": code, "message": "not yet", "data": data}})
        assert not result.ok and said in result.content


async def test_a_number_reaches_a_server_exactly_or_not_at_all(bench):
    properties = {"n": {"type": "number"}, "decimal": {"anyOf": [{"type": "number"}, {"type": "string"}]}}
    (bench.folder / "tools.json").write_text(json.dumps([{"name": "pay", "inputSchema": {"properties": properties}}]))
    pay, long = (await bench.plain())["pay"], "1.000000000000000001"
    args = {"n": 10**30 + 1, "decimal": long}
    assert (await run(pay, **args)).content["args"] == args
    assert "too many digits" in (await run(pay, n=long)).content and bench.calls() == 1


@pytest.fixture
def no_ambient_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


async def test_the_environments_proxy_is_used_but_not_for_this_machine(bench, monkeypatch, no_ambient_proxies):
    url = bench.serve_http()
    with socket.socket() as closed:
        closed.bind(("127.0.0.2", 0))
        elsewhere = f"127.0.0.2:{closed.getsockname()[1]}"
        monkeypatch.setenv("HTTP_PROXY", url.removesuffix("/mcp"))  # The server answers whatever URL it is asked for.
        assert "act" in await bench.open(url=f"http://{elsewhere}/mcp", headers=AUTHORIZED)
        for proxy in (f"http://{elsewhere}", f"socks5://me:canary@{elsewhere}", "http://me:canary@127.0.0.1:port"):
            monkeypatch.setenv("HTTP_PROXY", proxy)
            assert "act" in await bench.open(url=url, headers=AUTHORIZED)
            with pytest.raises(InvalidArgument, match="proxy" if "canary" in proxy else "Connect") as caught:
                await bench.open(url=f"http://{elsewhere}/mcp")
            assert "canary" not in str(caught.value)


async def test_no_cookie_is_kept_and_no_redirect_to_another_host_is_followed(bench):
    act = (await bench.plain("http"))["act"]
    assert (await run(act)).ok and not (bench.folder / "cookies").exists()
    moved = await run(act, status=307)
    assert not moved.ok and "not followed" in moved.content


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_servers_certificate_is_checked(bench, monkeypatch, trusted):
    cert, key = self_signed(bench.folder, "IP:127.0.0.1")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cert, key)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))

    async def refuse(reader, writer):
        await reader.readuntil(b"}")
        writer.write(b"HTTP/1.1 401 No\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0, ssl=context) as server:
        with pytest.raises(InvalidArgument, match="HTTP 401" if trusted else "(?i)certificate"):
            await bench.open(url=f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp")


async def test_concurrent_calls_share_one_server_which_any_task_can_close(bench, caplog):
    act = (await asyncio.create_task(bench.plain()))["act"]
    results = await asyncio.gather(*(run(act, n=n, text="x" * 500_000) for n in range(10)))
    assert [result.content["args"]["n"] for result in results] == list(range(10))
    [pid] = {result.content["pid"] for result in results}
    cancelled, interrupted = (asyncio.create_task(run(act, sleep=60)) for _ in range(2))
    await until(lambda: bench.calls() == 12)
    cancelled.cancel()
    assert (await run(act)).content["pid"] == pid
    await asyncio.gather(bench.connections[0].aclose(), bench.connections[0].aclose())
    with pytest.raises(ConnectionError):
        await interrupted
    assert cancelled.cancelled() and not alive(pid)
    assert "is closed" in (await run(act)).content
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_the_child_gets_its_own_variables_and_none_of_the_workers_credentials(bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary")
    tools = await bench.plain(env={"SERVICE_TOKEN": "given-token", "LOG_LEVEL": "verbose"})
    env = (await run(tools["act"])).content["env"]
    assert env["SERVICE_TOKEN"] == "given-token" and "OPENAI_API_KEY" not in env
    assert bench.connections[0].secrets == ["given-token"]


def test_credentials_are_listed_for_redaction_and_never_shown():
    remote = McpServer(url="http://u:canary-1@127.0.0.1/mcp?api_key=canary-2", headers={"X": "Bearer canary-3"})
    local = McpServer(command="c", args=["--token", "canary-4", "--api-key=canary-5"], env={"DB": "pg://u:canary-6@h"})
    assert remote.secrets + local.secrets == [f"canary-{n}" for n in range(1, 7)]
    assert "canary" not in f"{remote} {remote!r} {local} {local!r}"


async def test_no_library_logs_a_servers_credentials(bench, caplog):
    caplog.set_level(logging.DEBUG)
    in_path = "Canary0Canary1Canary2Canary3"
    remote = await bench.open(url=f"{bench.serve_http()}/{in_path}?api_key=canary%2Bkey&k=canary", headers=AUTHORIZED)
    assert (await run(remote["act"], reply={"result": {"content": []}})).ok
    script = f'echo "starting with $API_KEY"; exec {sys.executable} {SERVERS / "plain.py"}'
    await bench.open(command="sh", args=["-c", script], env={"API_KEY": "canary-key"})
    for connection in bench.connections:
        await connection.aclose()
    assert "HTTP Request: POST" in caplog.text and "Failed to parse" in caplog.text
    assert "canary" not in caplog.text.lower()
    assert not logging.getLogger("httpx2").filters


async def test_a_server_that_will_not_start_says_why_without_its_credentials(bench):
    code = "import os, sys; sys.stderr.write('noise\\n' * 50000); sys.exit('rejected ' + os.environ['API_KEY'])"
    with pytest.raises(InvalidArgument, match=r"rejected \[redacted\]$"):
        await bench.open(command=sys.executable, args=["-c", code], env={"API_KEY": "canary-key"})
    with pytest.raises(InvalidArgument, match="No such file"):
        await bench.open(command=bench.folder / "absent")
    url = bench.serve_http()
    with pytest.raises(InvalidArgument, match="HTTP 401"):
        await bench.open(url=url, headers={"Authorization": "Bearer wrong-token"})
    bench.processes[0].kill()
    bench.processes[0].wait()
    with pytest.raises(InvalidArgument, match="ConnectError"):
        await bench.open(url=url)


async def test_a_silent_server_is_stopped_when_opening_times_out_or_is_cancelled(bench):
    def silent(name, script, seconds):
        args = ["-c", f"echo $$ > {name}; {script}"]
        return asyncio.create_task(bench.open(command="sh", args=args, cwd=bench.folder, start_timeout=seconds))

    late, cancelled = silent("a", "exec sleep 60", 0.3), silent("b", "cat > ignored", 60)
    pids = await pids_in(bench.folder / "a") + await pids_in(bench.folder / "b")
    cancelled.cancel()
    with pytest.raises(InvalidArgument, match="start_timeout"):
        await late
    await asyncio.wait([cancelled], timeout=5)
    assert cancelled.cancelled() and not any(map(alive, pids))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either command or url"),
        ({"command": "c", "url": "http://127.0.0.1"}, "either command or url"),
        ({"command": "c", "headers": {"a": "b"}}, "use env"),
        ({"url": "http://127.0.0.1", "env": {"a": "b"}}, "use headers"),
        ({"url": "127.0.0.1"}, "http://"),
        ({"url": "http://me:canary/x@127.0.0.1"}, "percent-encoded"),
        ({"url": "http://127.0.0.1", "headers": {"Key": "canary\n"}}, "header Key"),
        ({"command": "c", "args": "-y"}, "args"),
        ({"command": "c", "timeout": 0}, "timeout"),
        ({"command": "c", "trust": True}, "trust: unknown key"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(InvalidArgument, match=message) as caught:
        McpServer(**settings)
    assert "canary" not in str(caught.value)


@pytest.mark.skipif(not os.environ.get("ROWAN_TEST_MCP_SERVER"), reason="set it to the command mcp-server-everything")
async def test_the_published_reference_server_works(bench):
    command, *args = shlex.split(os.environ["ROWAN_TEST_MCP_SERVER"])
    tools = await bench.open(command=command, args=args)
    assert "5" in (await run(tools["get-sum"], a=2, b=3)).content
    assert (await run(tools["get-tiny-image"])).images[0].mime_type == "image/png"
    seen = []
    ctx = ToolContext(on_progress=seen.append)
    assert (await run(tools["trigger-long-running-operation"], ctx, duration=0.2, steps=2)).ok
    assert (seen[0].progress, seen[0].total) == (1, 2)
