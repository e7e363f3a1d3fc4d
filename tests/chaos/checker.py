"""Comparing what the store says with what the ledger saw."""

import itertools
from collections import Counter, defaultdict

from tests.durability.jobs import SUB_AGENTS, steps_of, task_for

FINAL = ("completed", "failed", "cancelled")
ORDINARY = ("pay", "tip", "refund")


class Findings:
    def __init__(self, ledger, agents):
        self._ledger, self._agents = ledger, agents
        self._jobs = {job.name: job for agent in agents for job in agent.jobs}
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
        self._continued = (await runtime.temporal.count_workflows("ExecutionStatus = 'ContinuedAsNew'")).count

    def violations(self):
        checks = (self._lost, self._wrong_endings, self._repeats, self._unrecorded, self._disorder, self._unconsumed)
        return [problem for check in (*checks, self._steering) for problem in check()]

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
            "answers": Counter(
                "withdrawn" if event.cancelled else "yes" if event.input else "no"
                for event in self._of_kind("interaction_resolved")
            ),
            "code phases": sum(event.phase == "code" for event in self._of_kind("phase_entered")),
            "continue-as-new": self._continued,
            "compactions": sum(message.kind == "summary" for message in messages),
            "steering messages": sum(message.text.startswith("steer ") for message in messages),
            "durable events": sum(map(len, self._events.values())),
            "deliveries to the consumer": len(self._ledger.read("consumed")),
        }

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
        for job in self._jobs.values():
            run = self._run_of(job)
            if run and run.state == "cancelled" and job.cancel_after is None:
                yield f"cancelled unasked: {run.id}"
            for name, effect in _planned(job.text):
                denied = name == "refund" and not job.approves
                if denied and effect in happened:
                    yield f"ran though denied: {effect}"
                if not denied and effect not in happened and run and run.state == "completed":
                    yield f"skipped: {name} {effect} of {run.id}"

    def _repeats(self):
        for key in ("call", "effect"):
            counts = Counter(effect[key] for effect in self._effects if effect["tool"] in ORDINARY)
            yield from (f"twice: the {key} {name} ran {count} times" for name, count in counts.items() if count > 1)
        ids = defaultdict(set)
        for effect in self._effects:
            ids[effect["effect"]].add(effect["call"])
        yield from (f"twice: {effect} ran under several ids" for effect, calls in ids.items() if len(calls) > 1)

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


def _planned(text):
    for name, args in itertools.chain.from_iterable(steps_of(text)[2]):
        if name in SUB_AGENTS:
            yield from _planned(task_for(name, args["effect"]))
        elif name != "ask":
            yield name, args["effect"]
