"""Comparing what the store says with what the ledger saw."""

import itertools
from collections import Counter, defaultdict

from tests.chaos.workload import follow_up
from tests.durability.app import CONFIRMED
from tests.durability.jobs import SUB_AGENTS, steps_of, task_for

FINAL = ("completed", "failed", "cancelled")
ORDINARY = ("pay", "tip", "refund", "wire", "book")


class Findings:
    def __init__(self, ledger, agents):
        self._ledger, self._agents = ledger, agents
        self._jobs = {job.name: job for agent in agents for job in agent.jobs}
        self._jobs |= {entry["name"]: follow_up(entry["name"], entry["text"]) for entry in ledger.read("follow_ups")}
        self._accepted = {entry["job"]: entry["run"] for entry in ledger.read("accepted")}
        self._effects = ledger.effects()
        self._runs, self._events, self._calls = {}, {}, {}

    async def gather(self, runtime):
        after = None
        while after is not False:
            page = await runtime.list_runs(after=after)
            self._runs |= {run.id: run for run in page.items}
            after = page.next or False
        for run in self._runs.values():
            if run.state in FINAL:  # Observing any other would never end.
                self._events[run.id] = [event async for event in runtime.run(run.id).observe()]
        self._calls = {event.tool_call.id: event.tool_call for event in self._of_kind("tool_state_changed")}
        self._asked_at = {}
        for event in self._of_kind("tool_state_changed"):
            self._asked_at.setdefault(event.tool_call.id, event.at)
        # The ledger has what a person meant to say. It counts only if the Run heard it.
        heard = {event.interaction_id for event in self._of_kind("interaction_resolved") if not event.cancelled}
        approvals = {entry["question"]: entry for entry in reversed(self._ledger.read("approvals"))}
        self._approvals = [entry for id, entry in approvals.items() if id in heard]
        self._found_failed = [entry for entry in self._ledger.read("resolutions") if not entry["happened"]]
        self._continued = (await runtime.temporal.count_workflows("ExecutionStatus = 'ContinuedAsNew'")).count

    def violations(self):
        checks = (self._lost, self._wrong_endings, self._repeats, self._unrecorded, self._disorder, self._unconsumed)
        return [problem for check in (*checks, self._unapproved, self._steering) for problem in check()]

    def figures(self):
        messages = [event.message for event in self._of_kind("message_committed")]
        executions = Counter(effect["call"] for effect in self._effects)
        return {
            "Runs": Counter(run.state for run in self._runs.values() if not run.parent_run_id),
            "sub-agent Runs": Counter(run.state for run in self._runs.values() if run.parent_run_id),
            "tool calls": Counter(call.state for call in self._calls.values()),
            "executions": Counter(effect["tool"] for effect in self._effects),
            "calls that ran again": Counter(
                self._calls[id].name for id, count in executions.items() if count > 1 and id in self._calls
            ),
            "calls that asked for an effect again": self._asked_again(),
            "effects that a person let happen again": Counter(
                self._excuse(earlier, later) or "nothing" for earlier, later in self._repetitions()
            ),
            "holds": Counter("approved" if a["approves"] else "denied" for a in self._approvals if a["shown"]),
            "resolutions": Counter(
                "happened" if happened else "failed"
                for happened in {e["call"]: e["happened"] for e in self._ledger.read("resolutions")}.values()
            ),
            "Runs that confirm saved": self._saved_by_confirm(),
            "answers": Counter(_answer_of(event) for event in self._of_kind("interaction_resolved")),
            "code phases": sum(event.phase == "code" for event in self._of_kind("phase_entered")),
            "continue-as-new": self._continued,
            "compactions": sum(message.kind == "summary" for message in messages),
            "steering messages": sum(message.text.startswith("steer ") for message in messages),
            "durable events": sum(map(len, self._events.values())),
            "deliveries to the consumer": len(self._ledger.read("consumed")),
        }

    def _asked_again(self):
        by_effect, where = defaultdict(list), {}
        for event in self._of_kind("tool_state_changed"):
            call = event.tool_call
            if call.state == "pending" and call.name != "look" and "effect" in call.args:
                by_effect[call.args["effect"]].append(call.id)
                where[call.id] = self._runs[event.run_id]
        again = Counter()
        for calls in by_effect.values():
            for earlier, later in itertools.pairwise(where[id] for id in sorted(calls, key=self._asked_at.get)):
                across = "by another sub-agent" if later.parent_run_id else "in a later Run"
                again["in the same Run" if earlier is later else across] += 1
        return again

    def _saved_by_confirm(self):
        """Completed Runs in which, or in whose sub-agents, a call would otherwise have been indeterminate."""
        lost_replies, causes = {entry["call"] for entry in self._ledger.read("lost_replies")}, {}
        for event in self._of_kind("tool_state_changed"):
            call, run = event.tool_call, self._runs[event.run_id]
            root = self._runs[run.parent_run_id or run.id]
            if call.state == "completed" and str(call.result.content).endswith(CONFIRMED) and root.state == "completed":
                causes[root.id] = causes.get(root.id, False) or call.id not in lost_replies
        return Counter("from a fault" if by_fault else "from a lost reply" for by_fault in causes.values())

    def _of_kind(self, kind):
        return (event for events in self._events.values() for event in events if event.kind == kind)

    def _run_of(self, job):
        return self._runs.get(self._accepted.get(job.name))

    def _lost(self):
        for job in self._jobs.values():
            if not self._run_of(job):
                yield f"lost: {job.name} is not in the store"
        for entry in self._ledger.read("accepted"):
            if entry["run"] != self._accepted[entry["job"]]:
                yield f"started twice: {entry['job']}"
        for run in self._runs.values():
            if run.state not in FINAL:
                yield f"stuck: {run.id} is {run.state}, blocked on {run.blocked_on}"
            if not run.parent_run_id and run.id not in self._accepted.values():
                yield f"never accepted: {run.id}"

    def _wrong_endings(self):
        for run in self._runs.values():
            if run.state == "failed":
                states = {self._calls[id].state for id in run.failure.tool_call_ids}
                if run.failure.code != "tool_indeterminate" or states != {"indeterminate"}:
                    yield f"failed: {run.id} with {run.failure}"
        happened = {effect["effect"] for effect in self._effects}
        stopped = [entry for entry in self._approvals if not entry["approves"]] + self._found_failed
        excused = {self._calls[entry["call"]].args["effect"] for entry in stopped if entry["call"] in self._calls}
        for job in self._jobs.values():
            run = self._run_of(job)
            if run and run.state == "cancelled" and job.cancel_after is None:
                yield f"cancelled unasked: {run.id}"
            for name, effect in _planned(job.text):
                if effect not in happened and effect not in excused and run and run.state == "completed":
                    yield f"skipped: {name} {effect} of {run.id}"

    def _unapproved(self):
        approved = {entry["call"] for entry in self._approvals if entry["approves"]}
        denied = {entry["call"] for entry in self._approvals if not entry["approves"]}
        for effect in self._effects:
            if effect["call"] in denied:
                yield f"ran though denied: {effect['effect']}"
            elif effect["tool"] == "refund" and effect["call"] not in approved and effect["run"] in self._events:
                yield f"ran unasked: {effect['effect']}"

    def _repeats(self):
        counts = Counter(effect["call"] for effect in self._effects if effect["tool"] in ORDINARY)
        yield from (f"twice: the call {id} ran {count} times" for id, count in counts.items() if count > 1)
        for earlier, later in self._repetitions():
            if not self._excuse(earlier, later):
                yield f"twice: {later['effect']} ran as {later['call']}, and nobody had been shown {earlier['call']}"

    def _repetitions(self):
        """Pairs of executions that did the same thing for different calls, in the order in which those were made."""
        by_effect = defaultdict(dict)
        for effect in self._effects:
            if effect["tool"] != "look" and effect["call"] in self._asked_at:
                by_effect[effect["effect"]].setdefault(effect["call"], effect)
        for executions in by_effect.values():
            yield from itertools.pairwise(executions[id] for id in sorted(executions, key=self._asked_at.get))

    def _excuse(self, earlier, later):
        """What a person had said about the earlier call by the time that the later one ran."""
        for entry in self._approvals:
            if entry["approves"] and earlier["call"] in entry["shown"] and entry["at"] < later["at"]:
                return "approved with the doubt shown"
        for entry in self._found_failed:
            if entry["call"] == earlier["call"] and entry["at"] < later["at"]:
                return "resolved as failed"
        return None

    def _unrecorded(self):
        for effect in self._effects:
            state = getattr(self._calls.get(effect["call"]), "state", "missing")
            if (
                effect["tool"] != "look"
                and effect["run"] in self._events
                and state not in ("completed", "indeterminate")
            ):
                yield f"unrecorded: {effect['effect']} of {effect['run']} happened, and its call is {state}"
        returned = {entry["effect"] for entry in self._ledger.read("returns")}
        for call in self._calls.values():
            if call.state in ("pending", "running", "suspended"):
                yield f"open: {call.id} is still {call.state}"
            effect = call.state == "completed" and call.args.get("effect")
            if effect and (effect not in returned or call.result.content.split()[0] != effect):
                yield f"invented: {call.id} has a result that {effect} never gave"

    def _disorder(self):
        place = self._first_deliveries()
        for agent in self._agents:
            spans = []
            for run in filter(None, map(self._run_of, agent.jobs)):
                if run.began_at and (
                    places := [place[e.id] for e in self._events.get(run.id, [])[1:] if e.id in place]
                ):
                    spans.append((run, min(places), max(places)))
            for (first, _, end), (second, start, _) in itertools.pairwise(spans):
                if start < end or second.began_at < first.finished_at:
                    yield f"out of order: {second.id} began before {first.id} had ended"

    def _unconsumed(self):
        place = self._first_deliveries()
        for run_id, events in self._events.items():
            places = [place.get(event.id) for event in events]
            if None in places or places != sorted(places):
                yield f"consumer: it missed events of {run_id}, or got them out of order"

    def _first_deliveries(self):
        return {id: n for n, id in enumerate(dict.fromkeys(entry["id"] for entry in self._ledger.read("consumed")))}

    def _steering(self):
        accepted = {entry["text"] for entry in self._ledger.read("steered")}
        said = Counter(event.message.text for event in self._of_kind("message_committed"))
        for job in self._jobs.values():
            if (run := self._run_of(job)) and run.state in FINAL:
                for text in job.steering:
                    if said[text] != (text in accepted and run.began_at is not None):
                        yield f"steering: {text!r} is in the conversation {said[text]} times"


def _answer_of(event):
    if event.cancelled:
        return "withdrawn"
    return "resolution" if isinstance(event.input, dict) else "yes" if event.input else "no"


def _planned(text):
    for name, args in itertools.chain.from_iterable(steps_of(text)[2]):
        if name in SUB_AGENTS:
            yield from _planned(task_for(name, args["effect"]))
        elif name != "ask":
            yield name, args["effect"]
