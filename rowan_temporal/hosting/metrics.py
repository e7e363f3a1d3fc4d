"""The runtime's own counters, exported along with Temporal's."""

from temporalio.common import MetricMeter

from ..domain.change import Change


class Metrics:
    def __init__(self, meter: MetricMeter) -> None:
        self._runs = meter.create_counter("rowan_run_transitions", "Runs that entered a state.")
        self._calls = meter.create_counter("rowan_tool_calls", "Tool calls that got their result.")
        self._tokens = meter.create_counter("rowan_tokens", "Tokens that models reported.")

    def count(self, change: Change) -> None:
        for entry in change.entries:
            if entry.kind == "run_state_changed":
                self._runs.add(1, {"state": entry.body["to_state"]})
            elif entry.kind == "tool_state_changed" and entry.key:
                self._calls.add(1, {"state": entry.body["state"]})
        for usage in change.spent:
            self._tokens.add(max(usage.input_tokens or 0, 0), {"direction": "input"})
            self._tokens.add(max(usage.output_tokens or 0, 0), {"direction": "output"})
