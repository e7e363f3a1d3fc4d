"""The comparison still runs. Its times are not judged here."""

import json
import subprocess
import sys

from benchmarks.chart import chart
from benchmarks.contender import ROOT
from benchmarks.report import markdown


def test_a_comparison_runs_every_tool_call_and_is_drawn(tmp_path):
    options = ["--systems", "rowan", "skeleton", "--workloads", "loop", "--passes", "1", "--json", tmp_path / "r.json"]
    subprocess.run([sys.executable, "-m", "benchmarks.compare", *options], cwd=ROOT, check=True, capture_output=True)
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [(result["outcome"], result["tool_calls"]) for result in results] == [("completed", 50)] * 2
    assert "skeleton" in chart(results, "a machine")


def test_a_goal_is_judged_round_by_round():
    def passes(system, *rates):
        fields = {"system": system, "workload": "many", "outcome": "completed", "cpu_seconds_a_run": 0.1}
        return [{**fields, "runs_per_second": rate} for rate in rates]

    report = markdown(passes("rowan", 10, 20, 19) + passes("openai-agents", 9, 11, 5))
    assert "| many | rowan | openai-agents | 1.82× as fast (1.11 to 3.80) | 2× or more | missed |" in report
