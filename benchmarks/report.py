"""Medians, spread and ratios from the passes of one comparison, as Markdown."""

import statistics
from dataclasses import dataclass
from typing import Any

from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS

Results = list[dict[str, Any]]


@dataclass(frozen=True)
class Goal:
    workload: str
    figure: str
    rivals: tuple[str, ...]
    target: float
    """For bytes, the largest share of the best rival's; otherwise the least speed-up over it."""
    system: str = "rowan"


TEMPORAL_PEERS = tuple(name for name, system in SYSTEMS.items() if system.peer and system.temporal)
LANGGRAPH = ("langgraph", "langgraph-delta")
GOALS = [
    Goal("many", "runs_per_second", TEMPORAL_PEERS, 2),
    Goal("many", "runs_per_second", TEMPORAL_PEERS, 2, system="skeleton"),
    Goal("loop", "seconds", TEMPORAL_PEERS, 1.5),
    Goal("short", "seconds", TEMPORAL_PEERS, 1),
    Goal("long", "seconds", TEMPORAL_PEERS, 4),
    Goal("long", "seconds", TEMPORAL_PEERS, 4, system="skeleton"),
    Goal("long", "history_bytes", TEMPORAL_PEERS, 0.01),
    Goal("huge", "seconds", LANGGRAPH, 2),
    Goal("huge", "kept_bytes", LANGGRAPH, 0.02),
    Goal("many", "runs_per_second", LANGGRAPH, 1, system="rowan-local"),
]


def headline(workload: str) -> str:
    return "runs_per_second" if WORKLOADS[workload].at_once > 1 else "seconds"


def passes(results: Results, system: str, workload: str) -> Results:
    return [result for result in results if (result["system"], result["workload"]) == (system, workload)]


def failure(results: Results, system: str, workload: str) -> str | None:
    """Why there is no figure. One bad pass is enough, so that a median never hides it."""
    taken = passes(results, system, workload)
    for result in taken:
        if result["outcome"] != "completed":
            return result["outcome"] + (f" ({result['tool_calls']} tool calls)" if "tool_calls" in result else "")
    return None if taken else "not run"


def values(results: Results, system: str, workload: str, figure: str) -> list[float]:
    parts = ("history_bytes", "database_bytes") if figure == "kept_bytes" else (figure,)
    return [sum(result[part] for part in parts) for result in passes(results, system, workload)]


def median(results: Results, system: str, workload: str, figure: str) -> float | None:
    return None if failure(results, system, workload) else statistics.median(values(results, system, workload, figure))


def show(value: float, figure: str) -> str:
    if figure.endswith("bytes"):
        return f"{value / 1e6:,.{2 if value < 1e7 else 0}f} MB"
    if figure == "runs_per_second":
        return f"{value:.1f} Runs/s"
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.{1 if value < 0.1 else 0}f} ms"


def present(results: Results) -> tuple[list[str], list[str]]:
    """The systems and the workloads that were run."""
    systems, workloads = ({result[key] for result in results} for key in ("system", "workload"))
    return [name for name in SYSTEMS if name in systems], [name for name in WORKLOADS if name in workloads]


def markdown(results: Results) -> str:
    systems, workloads = present(results)
    rows = [[system, *(_cell(results, system, workload) for workload in workloads)] for system in systems]
    text = _table(["system", *workloads], rows)
    text += "\n\nMedians over the passes, with the lowest and highest pass in brackets."
    if goals := [row for goal in GOALS for row in _goal_rows(results, goal)]:
        text += "\n\n" + _table(["workload", "system", "against", "measured", "goal", "result"], goals)
    return text


def _cell(results: Results, system: str, workload: str) -> str:
    if reason := failure(results, system, workload):
        return reason
    figure = headline(workload)
    taken = values(results, system, workload, figure)
    text = show(statistics.median(taken), figure)
    if len(taken) > 1:
        text += f" ({show(min(taken), figure)} to {show(max(taken), figure)})".replace(" Runs/s", "")
    if figure == "runs_per_second":
        text += f"; {show(median(results, system, workload, 'cpu_seconds_a_run'), 'seconds')} of CPU"
    for kept in ("history", "database") if WORKLOADS[workload].heavy else ():
        if size := median(results, system, workload, f"{kept}_bytes"):
            text += f"; {show(size, 'bytes')} {kept}"
    return text


def _goal_rows(results: Results, goal: Goal) -> list[list[str]]:
    """Against the best rival as it comes, and again if a tuned variant beats that."""
    if not passes(results, goal.system, goal.workload):
        return []
    theirs = {name: value for name in goal.rivals if (value := median(results, name, goal.workload, goal.figure))}
    best = max if goal.figure == "runs_per_second" else min
    fields = [[name for name in theirs if not SYSTEMS[name].tuned], list(theirs)]
    rivals = dict.fromkeys(best(field, key=theirs.__getitem__) for field in fields if field)
    return [[goal.workload, goal.system, rival, *_verdict(results, goal, rival)] for rival in rivals]


def _verdict(results: Results, goal: Goal, rival: str) -> list[str]:
    """Each pass is set against the rival's pass of the same round."""
    is_size = goal.figure.endswith("bytes")
    wanted = f"under {goal.target:.0%}" if is_size else f"{goal.target:g}× or more"
    if failure(results, goal.system, goal.workload):
        return ["did not complete", wanted, "missed"]
    pairs = zip(*(values(results, name, goal.workload, goal.figure) for name in (goal.system, rival)), strict=True)
    ratios = [theirs / ours if goal.figure == "seconds" else ours / theirs for ours, theirs in pairs]
    ratio = statistics.median(ratios)
    measured = f"{ratio:.2%} of its {goal.figure.replace('_', ' ')}" if is_size else f"{ratio:.2f}× as fast"
    if len(ratios) > 1 and not is_size:
        measured += f" ({min(ratios):.2f} to {max(ratios):.2f})"
    return [measured, wanted, "met" if (ratio < goal.target if is_size else ratio >= goal.target) else "missed"]


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])
