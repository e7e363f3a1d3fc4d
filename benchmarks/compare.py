"""Run the workloads on this runtime and its peers, in turns, and print the figures beside the goals."""

import argparse
import json
import os
import platform
import random
import signal
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.contender import ROOT, Contender, contender
from benchmarks.report import markdown
from benchmarks.servers import model_server
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS
from rowan_temporal.testing import TemporalServer

CACHE = ROOT / ".cache"
PINS = ROOT / "benchmarks" / "peers.txt"
SETTLE_SECONDS = 0.3
"""For the server to finish what the last turn left it."""


def peers_python() -> str:
    home = CACHE / "bench-peers"
    python, installed = home / "bin" / "python", home / "peers.txt"
    if not installed.exists() or installed.read_text() != PINS.read_text():
        print(f"Installing the peers into {home}...", file=sys.stderr)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", "-r", PINS], stdout=sys.stderr, check=True)
        installed.write_text(PINS.read_text())
    return str(python)


def groups(workloads: list[str]) -> list[list[str]]:
    """The workloads that share a process. Light ones first, before the heavy ones swell the server's database."""
    light = [name for name in workloads if not WORKLOADS[name].heavy]
    return [*filter(None, [light]), *([name] for name in workloads if name not in light)]


def take_turns(contenders: list[Contender], workload: str, passes: int) -> Iterator[dict[str, Any]]:
    """Turns are short and shuffled, so that a machine whose speed drifts treats every system alike."""
    order = random.Random(workload)
    for number in range(passes):
        print(f"{workload}: pass {number + 1} of {passes}", file=sys.stderr)
        for system in order.sample(contenders, len(contenders)):
            time.sleep(SETTLE_SECONDS)
            yield system.run(workload)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--passes", type=int, help="default: each workload's own")
    parser.add_argument("--cap", type=float, default=60, help="seconds allowed for one pass of a workload (60)")
    parser.add_argument("--json", type=Path, help="also write every pass to this file")
    args = parser.parse_args()
    if (args.passes is not None and args.passes < 1) or args.cap <= 0:
        parser.error("--passes and --cap must be above zero")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")
    systems = [name for name in SYSTEMS if name in args.systems]
    workloads = [name for name in WORKLOADS if name in args.workloads]
    pythons = {name: peers_python() if SYSTEMS[name].peer else sys.executable for name in systems}

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped then too.
    CACHE.mkdir(exist_ok=True)
    results: list[dict[str, Any]] = []
    # Not the system's temporary folder, which may be in memory and make commits free.
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="bench-run-") as scratch:
        folder = Path(scratch)
        with model_server(folder) as model_url, TemporalServer(folder / "temporal.db") as temporal:
            options = [f"--model-url={model_url}", f"--temporal={temporal.address}"]
            for group in groups(workloads):
                with ExitStack() as stack:
                    ready = [stack.enter_context(contender(pythons[s], s, options, args.cap, folder)) for s in systems]
                    for name in group:
                        results += take_turns(ready, name, args.passes or WORKLOADS[name].passes)

    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"
    if args.json:
        args.json.write_text(json.dumps({"machine": machine, "results": results}, indent=1) + "\n")
    print(f"{machine}\n\n{markdown(results)}")
    return int(any(result["outcome"] == "error" for result in results))


if __name__ == "__main__":
    sys.exit(main())
