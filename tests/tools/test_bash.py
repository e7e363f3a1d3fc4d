import asyncio
import os
import shutil
import signal
import sys
import time

import pytest

from rowan_temporal.domain.calls import ToolResult
from rowan_temporal.tools import CORE_TOOLS, ToolContext, Workspace, cut, shell
from tests.tools.support import alive, pids_in, run, until


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


async def test_both_streams_and_the_exit_code_are_reported(root, ctx):
    assert await run("bash", ctx, command="pwd") == ToolResult(content=f"{root}\n")
    result = await run("bash", ctx, command="echo out; printf err >&2; exit 3")
    assert result == ToolResult(ok=False, content="out\nerr\n[Exit code 3.]")
    assert "signal 9. It may have partly run" in (await run("bash", ctx, command="kill -9 $$")).content


@pytest.mark.parametrize("prefix", ["", pytest.param("setsid", marks=needs("setsid"))])
async def test_the_call_returns_when_the_shell_exits_and_its_children_go_on(root, ctx, prefix):
    child = "until test -e go; do sleep 0.02; done; echo late; echo $$ > pid; exec sleep 60"
    result = await asyncio.wait_for(run("bash", ctx, command=f"{prefix} sh -c '{child}' & echo ok"), 5)
    (root / "go").touch()
    [pid] = await pids_in(root / "pid")
    survived = alive(pid)
    os.kill(pid, signal.SIGKILL)
    assert result == ToolResult(content="ok\n") and survived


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
    call = asyncio.create_task(run("bash", ctx, command=f"echo begun; {start} & sleep 0.05; echo $$ $! > pids; wait"))
    pids = await pids_in(root / "pids")
    began = time.monotonic()
    call.cancel()
    result = await call
    await until(lambda: not any(map(alive, pids)))
    assert time.monotonic() - began < 2
    assert not result.ok and result.content.startswith("begun") and "may have partly run" in result.content
    assert CORE_TOOLS["bash"].cancellable


async def test_a_timeout_kills_a_shell_that_ignores_sigterm(root, ctx):
    result = await run("bash", ctx, command="trap '' TERM; echo $$ > pid; sleep 300", timeout=0.3)
    assert result.content == "[The command was killed at its timeout of 0.3 s. It may have partly run.]"
    assert not result.ok and not alive(*await pids_in(root / "pid"))
    assert CORE_TOOLS["bash"].spec.timeout > shell.MAX_SECONDS


async def test_a_command_dies_with_a_killed_worker(root):
    code = (
        "import asyncio, sys; from rowan_temporal.tools import *;"
        "asyncio.run(CORE_TOOLS['bash'](sys.argv[2], ctx=ToolContext(cwd=sys.argv[1])))"
    )
    command = "sleep 300 & sleep 0.1; echo $$ $! > pids; wait"
    worker = await asyncio.create_subprocess_exec(sys.executable, "-c", code, root, command)
    pids = await pids_in(root / "pids")
    assert all(map(alive, pids))
    worker.kill()
    await worker.wait()
    await until(lambda: not any(map(alive, pids)), 2)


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


async def test_a_command_sees_only_the_environment_of_the_workspace(root, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary")
    workspace = Workspace(root=str(root), environ=lambda: {"PATH": os.environ["PATH"], "GIVEN": "yes"})
    result = await run("bash", ToolContext(workspace=workspace), command="env")
    assert "GIVEN=yes" in result.content and "canary" not in result.content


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
