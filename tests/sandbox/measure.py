"""Prints what the sandbox adds to each command: `python -m tests.sandbox.measure`."""

import asyncio
import contextlib
import itertools
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from rowan_temporal.sandbox import Scratch
from rowan_temporal.tools import ToolContext, Workspace
from tests.tools.support import run

CALLS = 41
SHAPES = {
    "100 files in 10 folders": ((10,), 10),
    "100,000 files in one folder": ((), 100_000),
    "100,000 files in 20 × 50 folders": ((20, 50), 100),
    "100,000 files in 10 × 10 × 10 × 10 folders": ((10, 10, 10, 10), 10),
    "100,000 files in 100 × 100 folders": ((100, 100), 10),
}


def make_repository(root, widths, files):
    for names in itertools.product(*map(range, widths)):
        folder = root.joinpath(*(f"d{name}" for name in names))
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(files):
            (folder / f"f{number}.py").touch()
    for words in (["init", "-q"], ["add", "-A"]):
        subprocess.run(["git", *words], cwd=root, check=True)
    (root / ".env").write_text("KEY=value\n")


async def milliseconds(workspace, tool="bash", **args):
    began = time.perf_counter()
    assert (await run(tool, ToolContext(workspace=workspace), **args)).ok
    return (time.perf_counter() - began) * 1000


async def main():
    print("| repository | first command | later commands | without the sandbox | `read` |\n|---|---|---|---|---|")
    for title, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(Scratch()) as scratch:
            make_repository(Path(folder), *shape)
            Path(folder, "notes").touch()
            inside, outside = Workspace(folder, scratch=scratch), Workspace(folder, sandbox="none")
            times = [await milliseconds(inside, command="true")]
            for workspace, args in (
                (inside, {"command": "true"}),
                (outside, {"command": "true"}),
                (inside, {"tool": "read", "path": "notes"}),
            ):
                times.append(statistics.median([await milliseconds(workspace, **args) for _ in range(CALLS)]))
            print(f"| {title} | {' | '.join(f'{time:.0f} ms' for time in times)} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
