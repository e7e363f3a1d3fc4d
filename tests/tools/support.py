import asyncio
import base64
import json
import os
import re
import subprocess

import pytest

from rowan_temporal.domain.calls import ToolError, ToolResult
from rowan_temporal.tools import CORE_TOOLS, MAX_SHOWN_BYTES, ToolContext, sandbox_problem

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
HINT = re.compile(r"\n\[Cut [a-z ]+\. For the rest, call read with path=(\".*\") and offset=(\d+)\.\]\Z")


async def run(tool, ctx=None, /, **args):
    """Call a tool, or the core tool of that name, as the engine does."""
    tool = CORE_TOOLS[tool] if isinstance(tool, str) else tool
    try:
        prepared = tool.prepare(args)
    except ToolError as error:
        return ToolResult(ok=False, content=str(error))
    return await tool.invoke(prepared, ctx or ToolContext())


async def require_sandbox(monkeypatch):
    monkeypatch.delenv("ROWAN_SANDBOX", raising=False)
    if problem := await sandbox_problem():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)


async def follow(shown, ctx, **args):
    """The whole text that a model gets by following every hint."""
    parts = []
    while True:
        assert len(shown.encode()) <= MAX_SHOWN_BYTES
        hint = HINT.search(shown)
        if hint is None:
            return "".join([*parts, shown])
        parts.append(shown[: hint.start()])
        result = await run("read", ctx, path=json.loads(hint[1]), offset=int(hint[2]), **args)
        assert result.ok, result.content
        shown = result.content


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


async def until(condition, seconds=10):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)


async def pids_in(path):
    await until(lambda: path.exists() and path.read_text().endswith("\n"))
    return [int(word) for word in path.read_text().split()]
