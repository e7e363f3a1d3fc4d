import asyncio
import fcntl
import os
import shutil
import sys

import pytest

from rowan_temporal.domain.calls import ToolResult
from rowan_temporal.tools import CORE_TOOLS, ToolContext, cut, shell
from tests.tools.support import require_sandbox, run, until


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


pytestmark = needs("flock")
HOLD = "exec 9>held; flock 9"
"""Every process that a command starts after this holds the lock. Their ids mean nothing outside the sandbox."""


def any_alive(root):
    with open(root / "held") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.fixture(autouse=True, params=["sandbox", "none"])
async def sandbox(request, monkeypatch):
    if request.param == "none":
        monkeypatch.setenv("ROWAN_SANDBOX", "none")
    else:
        await require_sandbox(monkeypatch)
    return request.param


async def test_both_streams_and_the_exit_code_are_reported(root, ctx):
    assert await run("bash", ctx, command="pwd") == ToolResult(content=f"{root}\n")
    result = await run("bash", ctx, command="echo out; printf err >&2; exit 3")
    assert result == ToolResult(ok=False, content="out\nerr\n[Exit code 3.]")
    assert "signal 9. It may have partly run" in (await run("bash", ctx, command="kill -9 $$")).content


@pytest.mark.parametrize("prefix", ["", "nohup", "timeout 300", "setsid"])
async def test_background_children_end_with_the_command(root, ctx, sandbox, prefix):
    if (prefix, sandbox) == ("setsid", "none"):
        pytest.skip("only the sandbox reaches a session of its own")
    child = f"{prefix} sh -c 'touch begun; exec sleep 60' &> /dev/null"
    result = await run("bash", ctx, command=f"{HOLD}; {child} & until test -e begun; do sleep 0.01; done; echo ok")
    assert result == ToolResult(content="ok\n")
    await until(lambda: not any_alive(root))


@pytest.mark.parametrize(
    ("command", "ok"),
    [
        ("cat", True),
        ("read answer < /dev/tty", False),
        ("echo text | $PAGER", True),
        ("true & wait", True),
        pytest.param(
            "git init -q && git -c user.name=n -c user.email=e -c core.editor='sleep 60' commit --allow-empty",
            False,
            marks=needs("git"),
        ),
    ],
)
async def test_nothing_waits_for_a_person(ctx, command, ok):
    result = await run("bash", ctx, command=command, timeout=10)
    assert result.ok == ok and "killed" not in result.content


@pytest.mark.parametrize(
    "start", ["sleep 300", "(trap '' TERM; sleep 300)", pytest.param("timeout 300 sleep 300", marks=needs("timeout"))]
)
async def test_cancelling_kills_every_process_and_returns_a_failure(root, ctx, start):
    command = f"{HOLD}; echo begun; {start} & sleep 0.05; touch begun; wait"
    call = asyncio.create_task(run("bash", ctx, command=command))
    await until((root / "begun").exists)
    call.cancel()
    result = await call
    await until(lambda: not any_alive(root))
    assert not result.ok and result.content.startswith("begun") and "may have partly run" in result.content
    assert CORE_TOOLS["bash"].cancellable


async def test_a_timeout_kills_a_shell_that_ignores_sigterm(root, ctx):
    result = await run("bash", ctx, command=f"trap '' TERM; {HOLD}; sleep 300", timeout=0.5)
    assert result.content == "[The command was killed at its timeout of 0.5 s. It may have partly run.]"
    assert not result.ok
    await until(lambda: not any_alive(root))
    assert CORE_TOOLS["bash"].spec.timeout > shell.MAX_SECONDS


async def test_a_stopped_command_gets_to_clean_up(root, ctx):
    command = "trap 'rm lock; exit' TERM; touch lock; while true; do sleep 0.02; done"
    call = asyncio.create_task(run("bash", ctx, command=command))
    await until((root / "lock").exists)
    call.cancel()
    assert not (await call).ok and not (root / "lock").exists()


async def test_a_command_dies_with_a_killed_worker(root):
    code = (
        "import asyncio, sys; from rowan_temporal.tools import *;"
        "asyncio.run(CORE_TOOLS['bash'](sys.argv[2], ctx=ToolContext(cwd=sys.argv[1])))"
    )
    command = f"{HOLD}; sleep 300 & touch begun; wait"
    worker = await asyncio.create_subprocess_exec(sys.executable, "-c", code, root, command)
    await until((root / "begun").exists, 30)
    assert any_alive(root)
    worker.kill()
    await worker.wait()
    await until(lambda: not any_alive(root))


async def test_endless_output_is_stopped_and_cut(ctx, monkeypatch):
    monkeypatch.setattr(shell, "MAX_OUTPUT_BYTES", 1 << 20)
    result = await run("bash", ctx, command="yes")
    assert result.content.startswith("[Cut: this is the end of") and "for writing more than" in result.content
    assert not result.ok and cut(result.content, "call_1") is None


@pytest.mark.parametrize(
    "source", ["seq 100000", r"head -c 30000 /dev/zero | tr '\0' '\377'", "printf 'é%.0s' {1..40001}"]
)
async def test_long_output_keeps_its_end_and_fits(ctx, source):
    result = await run("bash", ctx, command=f"{source}; echo last")
    assert result.ok and result.content.startswith("[Cut") and result.content.endswith("last\n")
    assert cut(result.content, "call_1") is None


async def test_the_tail_streams_as_cumulative_progress(root):
    seen = []

    def on_progress(progress):
        seen.append(progress.message)
        (root / str(len(seen))).touch()

    command = "for n in 1 2; do echo $n; until test -e $n; do sleep 0.01; done; done"
    await run("bash", ToolContext(cwd=str(root), on_progress=on_progress), command=command, timeout=10)
    assert seen == ["1\n", "1\n2\n"]


async def test_ten_commands_of_500_kb_run_together_and_leak_no_descriptor(ctx):
    before = len(os.listdir("/dev/fd"))
    command = f"wc -c <<'END'\n{'x' * 499_999}\nEND"
    results = await asyncio.gather(*(run("bash", ctx, command=command) for _ in range(10)))
    assert [result.content.strip() for result in results] == ["500000"] * 10
    assert len(os.listdir("/dev/fd")) <= before


async def test_a_command_that_cannot_start_is_an_ordinary_failure(root, ctx):
    assert "NUL" in (await run("bash", ctx, command="echo a\0b")).content
    assert "positive" in (await run("bash", ctx, command="true", timeout=-1)).content
    root.rmdir()
    assert "Cannot start" in (await run("bash", ctx, command="true")).content
