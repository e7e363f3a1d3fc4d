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

ROUNDS, CALLS = 12, 11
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
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(contextlib.closing(Scratch()))
        first, cells = {}, {}
        for title, shape in SHAPES.items():
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            make_repository(Path(folder), *shape)
            Path(folder, "notes").touch()
            inside, outside = Workspace(folder, scratch=scratch), Workspace(folder, sandbox="none")
            first[title] = await milliseconds(inside, command="true")
            cells[title] = [
                (inside, {"command": "true"}, []),
                (outside, {"command": "true"}, []),
                (inside, {"tool": "read", "path": "notes"}, []),
            ]
        # The rounds take turns, and the best one counts, so that other work on the machine matters little.
        for _ in range(ROUNDS):
            for workspace, args, medians in itertools.chain(*cells.values()):
                medians.append(statistics.median([await milliseconds(workspace, **args) for _ in range(CALLS)]))
    print("| repository | first command | later commands | without the sandbox | `read` |\n|---|---|---|---|---|")
    for title, row in cells.items():
        times = [first[title], *(min(medians) for _, _, medians in row)]
        print(f"| {title} | {' | '.join(f'{time:.0f} ms' for time in times)} |")


if __name__ == "__main__":
    asyncio.run(main())
