"""The transitions of a Run, in any order, without I/O."""

import contextlib

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from rowan_temporal import Interaction, RowanError, TextPart, ToolCallPart, ToolResult
from rowan_temporal.domain.boundaries import failed
from rowan_temporal.domain.change import Change, Halt
from rowan_temporal.domain.interactions import Answer
from rowan_temporal.domain.resources import ToolSpec
from rowan_temporal.domain.runs import RunRecord
from tests.invariants import check_log

picks = st.integers(0, 5)


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stored = RunRecord(id="run", agent_id="agent", created_at=0, began_at=0, task_queue="q").model_dump_json()
        self.entries, self.messages, self.held = [], [], set()
        self.taken_over = set()
        """The calls that had an attempt which may have had an effect, and never reported."""
        self.apply(Change.admit)

    @property
    def run(self):
        return RunRecord.model_validate_json(self.stored)

    def apply(self, edit):
        """As the store does: all of an edit, or none of it."""
        change = Change(self.run, len(self.entries), {entry.key: entry.body for entry in self.entries})
        with contextlib.suppress(Halt, RowanError):
            edit(change)
            if change.entries:
                assert not self.run.finished
                self.stored = change.run.model_dump_json(exclude_defaults=True)
                self.entries += change.entries
                self.messages += change.messages
                self.held |= {hold.tool_call_id for hold in change.holds}
                self.held -= {finding.tool_call_id for finding in change.findings}

    def on_call(self, pick, states, edit):
        if ids := [call.id for call in self.run.calls.values() if call.state in states]:
            self.apply(lambda change: edit(change, change.run.calls[ids[pick % len(ids)]]))

    @precondition(lambda self: not self.run.calls)
    @rule(count=st.integers(1, 3))
    def reply(self, count):
        def edit(change):
            change.proceed()
            calls = [ToolCallPart(id=f"call{change.run.seq}.{n}", name="t") for n in range(count)]
            change.declare(change.say("assistant", calls))

        self.apply(edit)

    @rule(pick=picks, read_only=st.booleans())
    def fence(self, pick, read_only):
        spec = ToolSpec(name="t", parameters={}, read_only=read_only)

        def edit(change, call):
            change.proceed()
            if call.state == "running" and not call.read_only:
                self.taken_over.add(call.id)
            change.fence(call, "w", "t", spec)

        self.on_call(pick, ("pending", "suspended", "running"), edit)

    @rule(pick=picks, ok=st.booleans())
    def settle(self, pick, ok):
        def edit(change, call):
            if ok or not call.doubt:
                change.settle(call, ToolResult(ok=ok))
            else:
                change.abandon(call, "a later attempt failed")

        self.on_call(pick, ("running",), edit)

    @rule(pick=picks, name=picks)
    def ask_for_resolution(self, pick, name):
        def edit(change, call):
            if call.may_have_acted and not change.run.ending:
                question = Interaction(id=str(name), kind="resolution", prompt="?", tool_call_id=call.id)
                change.ask_for_resolution(call, "lost", question)

        self.on_call(pick, ("running", "suspended"), edit)

    @rule(pick=picks, ok=st.booleans(), declines=st.booleans())
    def resolve(self, pick, ok, declines):
        answer = Answer(input={"ok": ok}, cancelled=declines)
        self.on_call(pick, ("indeterminate",), lambda change, call: change.answer(call.resolution, answer))

    @rule(pick=picks)
    def suspend(self, pick):
        self.on_call(pick, ("running",), lambda change, call: change.move_call(call, "suspended"))

    @rule(pick=picks)
    def abandon(self, pick):
        self.on_call(
            pick,
            ("pending", "running", "suspended", "indeterminate"),
            lambda change, call: change.abandon(call, "lost"),
        )

    @rule(name=picks)
    def ask_and_wait(self, name):
        question = Interaction(id=str(name), kind="user_input", prompt="?")
        self.apply(lambda c: (c.proceed(), c.ask([question], str(c.run.version), timeout=8), c.park()))

    @rule(name=picks, value=st.booleans())
    def answer(self, name, value):
        self.apply(lambda change: change.answer(str(name), Answer(input=value)))

    @rule()
    def steer(self):
        self.apply(lambda change: change.steer([TextPart(text="steer")]))

    @precondition(lambda self: len(self.entries) > 15)
    @rule(cancels=st.booleans())
    def end(self, cancels):
        self.apply(lambda change: change.cancel(None) if cancels else change.end(failed("execution_failed", "")))

    @invariant()
    def the_journal_has_no_gap_and_no_key_twice(self):
        assert [entry.ordinal for entry in self.entries] == list(range(1, self.run.version + 1))
        keys = [entry.key for entry in self.entries if entry.key]
        assert len(keys) == len(set(keys))

    @invariant()
    def a_waiting_run_has_something_to_wait_for(self):
        assert self.run.state != "input_required" or self.run.interactions

    @invariant()
    def every_doubt_is_held_until_it_is_resolved(self):
        assert self.held == set(self.run.doubts)

    def teardown(self):
        self.apply(lambda change: change.finish(failed("runtime_interrupted", "")))
        states = [entry.body["to_state"] for entry in self.entries if entry.kind == "run_state_changed"]
        moves = [
            (entry.body["id"], entry.body["state"]) for entry in self.entries if entry.kind == "tool_state_changed"
        ]
        calls = check_log(states, moves)
        assert sorted(m.content[0].tool_call_id for m in self.messages if m.role == "tool") == sorted(calls)
        resolved = {entry.body["tool_call_id"] for entry in self.entries if entry.kind == "tool_call_resolved"}
        assert set(self.run.doubts) | resolved == {id for id, state in calls.items() if state == "indeterminate"}
        assert all(calls[id] != "failed" for id in self.taken_over)
        assert not self.run.interactions


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=100, stateful_step_count=30, derandomize=True, deadline=None)
