"""One system's process, which runs a pass whenever it is asked and is idle in between."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from select import select
from typing import IO, Any

ROOT = Path(__file__).resolve().parent.parent
# The systems get none of the caller's keys, proxies or tracing settings, so nothing leaves the machine.
INHERITED_ENV = ("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH")
QUIET_ENV = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}


class Contender:
    def __init__(self, system: str, process: subprocess.Popen[bytes], results: IO[str], log: Path, cap: float) -> None:
        self._system, self._process, self._results, self._log, self._cap = system, process, results, log, cap
        self._failure: dict[str, Any] | None = None
        self._hear()  # Its warm-up.

    def run(self, workload: str) -> dict[str, Any]:
        """After a pass that did not complete, it runs no more, and reports that one again."""
        if not self._failure:
            self._process.stdin.write(f"{workload}\n".encode())
        return {"system": self._system, "workload": workload, **(self._failure or self._hear())}

    def _hear(self) -> dict[str, Any]:
        line = self._results.readline() if select([self._results], [], [], self._cap + 60)[0] else ""
        if not line:
            print(f"{self._system} gave no result:\n{self._log.read_text()[-3000:]}", file=sys.stderr)
        result = json.loads(line) if line else {"outcome": "error"}
        if result["outcome"] != "completed":
            self._failure = result
            self._process.kill()  # Its Runs may still be going, and would disturb the others.
        return result


@contextmanager
def contender(python: str, system: str, options: list[str], cap: float, folder: Path) -> Iterator[Contender]:
    ours, theirs = os.pipe()  # The systems print what they like on their standard streams.
    with tempfile.TemporaryDirectory(dir=folder) as scratch, open(ours) as results:
        log, database = Path(scratch, "log"), Path(scratch, "system.db")
        command = [python, "-m", "benchmarks.measure", system, *options]
        command += [f"--cap={cap}", f"--database={database}", f"--results={theirs}"]
        env = {name: os.environ[name] for name in INHERITED_ENV if name in os.environ} | QUIET_ENV
        with log.open("w") as file:
            process = subprocess.Popen(
                command,
                bufsize=0,
                cwd=ROOT,
                env=env,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                pass_fds=[theirs],
            )
        os.close(theirs)
        try:
            yield Contender(system, process, results, log, cap)
        finally:
            process.kill()
            process.communicate()
