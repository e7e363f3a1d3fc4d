"""Run the workloads on this runtime and its peers, in turns, and print the figures beside the goals."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.report import markdown
from benchmarks.servers import model_server, temporal_server
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
PINS = ROOT / "benchmarks" / "peers.txt"
DEFAULT_SYSTEMS = [name for name, system in SYSTEMS.items() if not (system.peer and system.tuned)]
# The systems get none of the caller's keys, proxies or tracing settings, so nothing leaves the machine.
INHERITED_ENV = ("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH")
QUIET_ENV = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}


def peers_python() -> str:
    home = CACHE / "bench-peers"
    python, installed = home / "bin" / "python", home / "peers.txt"
    if not installed.exists() or installed.read_text() != PINS.read_text():
        print(f"Installing the peers into {home}...", file=sys.stderr)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", "-r", PINS], stdout=sys.stderr, check=True)
        installed.write_text(PINS.read_text())
    return str(python)


def turns(systems: list[str], workloads: list[str], passes: int | None) -> Iterator[tuple[str, list[str]]]:
    """Light workloads first, before the heavy ones swell the server's database. Each pass has another system first."""
    light = [name for name in workloads if not WORKLOADS[name].heavy]
    for group in filter(None, [light, *([name] for name in workloads if name not in light)]):
        for number in range(passes or WORKLOADS[group[0]].passes):
            first = number % len(systems)
            for system in systems[first:] + systems[:first]:
                yield system, group


def take_turn(
    python: str, system: str, workloads: list[str], options: list[str], cap: float, folder: Path
) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        out, log = Path(scratch, "results.jsonl"), Path(scratch, "log")
        out.touch()
        command = [python, "-m", "benchmarks.measure", system, *workloads, *options, f"--cap={cap}", f"--out={out}"]
        env = {name: os.environ[name] for name in INHERITED_ENV if name in os.environ} | QUIET_ENV
        with log.open("w") as file:
            try:
                subprocess.run(command, cwd=ROOT, env=env, stdout=file, stderr=file, timeout=cap * len(workloads) + 60)
            except subprocess.TimeoutExpired:
                print("It hung, and was killed.", file=file)
        results = [json.loads(line) for line in out.read_text().splitlines()]
        if missing := workloads[len(results) :]:
            print(f"{system} gave no result for {', '.join(missing)}:\n{log.read_text()[-3000:]}", file=sys.stderr)
    return results + [{"system": system, "workload": name, "outcome": "error"} for name in missing]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument(
        "--systems", nargs="+", choices=[*SYSTEMS, "all"], default=DEFAULT_SYSTEMS, help="default: no tuned peers"
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--passes", type=int, help="default: 3, but 2 for long and 1 for huge")
    parser.add_argument("--cap", type=float, default=60, help="seconds allowed for one pass of a workload (60)")
    parser.add_argument("--json", type=Path, help="also write every pass to this file")
    args = parser.parse_args()
    if (args.passes is not None and args.passes < 1) or args.cap <= 0:
        parser.error("--passes and --cap must be above zero")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")
    systems = [name for name in SYSTEMS if name in args.systems or "all" in args.systems]
    workloads = [name for name in WORKLOADS if name in args.workloads]
    pythons = {name: peers_python() if SYSTEMS[name].peer else sys.executable for name in systems}

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped then too.
    CACHE.mkdir(exist_ok=True)
    results: list[dict[str, Any]] = []
    # Not the system's temporary folder, which may be in memory and make commits free.
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="bench-run-") as scratch:
        folder = Path(scratch)
        with model_server(folder) as model_url, temporal_server(folder) as temporal:
            options = [f"--model-url={model_url}", f"--temporal={temporal}"]
            for system, group in turns(systems, workloads, args.passes):
                print(f"{system}: {', '.join(group)}", file=sys.stderr)
                results += take_turn(pythons[system], system, group, options, args.cap, folder)

    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"
    if args.json:
        args.json.write_text(json.dumps({"machine": machine, "results": results}, indent=1) + "\n")
    print(f"{machine}\n\n{markdown(results)}")
    return int(any(result["outcome"] == "error" for result in results))


if __name__ == "__main__":
    sys.exit(main())
