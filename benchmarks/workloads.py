"""What is measured, and the one tool that every system runs."""

import random
from collections import Counter
from dataclasses import dataclass

ANSWER = " ".join(["word"] * 50)
INSTRUCTIONS = "Do the work."
TURN_LIMIT = 1000


@dataclass(frozen=True)
class Workload:
    steps: int
    result_bytes: int = 200
    runs: int = 1
    """In one pass."""
    at_once: int = 1
    passes: int = 7
    heavy: bool = False
    """It gets a process to itself, after the others, and the bytes that it keeps are reported."""

    @property
    def prompt(self) -> str:
        return f"steps={self.steps}"


WORKLOADS = {
    "short": Workload(steps=0, runs=15, passes=15),
    "loop": Workload(steps=10, runs=5, passes=15),
    "many": Workload(steps=10, runs=40, at_once=20),
    "long": Workload(steps=100, result_bytes=8192, passes=3, heavy=True),
    "huge": Workload(steps=300, result_bytes=8192, passes=3, heavy=True),
}
WARM_UP = Workload(steps=3, runs=6, at_once=3)

calls = Counter[int]()
_results: list[str] = []


def prepare(workload: Workload) -> None:
    calls.clear()
    # Distinct and random, so that no system gains by compressing or sharing them.
    _results[:] = [random.Random(n).randbytes(workload.result_bytes // 2).hex() for n in range(workload.steps)]


async def work(n: int) -> str:
    """Do one piece of work."""
    calls[n] += 1
    return _results[n]
