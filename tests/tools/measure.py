"""Prints the time and peak Python memory of the core tools: `python -m tests.tools.measure`."""

import asyncio
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from rowan_temporal.tools import ToolContext
from tests.tools.support import run


async def measure(ctx, name, **args):
    times = []
    for _ in range(21):
        began = time.perf_counter()
        assert (await run(name, ctx, **args)).ok
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    await run(name, ctx, **args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{statistics.median(times) * 1000:.1f} ms, {peak / 1e6:.1f} MB"


async def main():
    print("| size | `read`, first page | `read`, last line | `edit` | `bash`, printing it |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        ctx = ToolContext(cwd=folder)
        for lines in (2_000, 20_000, 200_000):
            Path(folder, "f").write_text("".join(f"<{n:047}>\n" for n in range(lines)))
            middle = f"<{lines // 2:047}>"
            cells = [
                await measure(ctx, "read", path="f"),
                await measure(ctx, "read", path="f", offset=lines),
                await measure(ctx, "edit", path="f", edits=[{"old_text": middle, "new_text": f"{middle} "}]),
                await measure(ctx, "bash", command="cat f"),
            ]
            print(f"| {lines * 50 / 1e6:g} MB | {' | '.join(cells)} |")


if __name__ == "__main__":
    asyncio.run(main())
