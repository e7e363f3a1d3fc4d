"""The person behind a client. They decide by a call's id, so a client's successor decides the same way."""

import asyncio
import contextlib
import random

from rowan_temporal import InteractionConflict, RunStateConflict, ToolResult
from tests.chaos.model import NO_EFFECT
from tests.durability.jobs import SUB_AGENTS, steps_of, task_for
from tests.durability.processes import insist

HOLDS_APPROVED, QUESTIONS_RESOLVED, ENDED_RUNS_RESOLVED = 0.6, 0.7, 0.3


class Person:
    """Writes to the ledger what they were shown and what they decided, before they send it."""

    def __init__(self, runtime, ledger):
        self._runtime, self._ledger = runtime, ledger

    async def answer_until_it_ends(self, run, job):
        while (boundary := await insist(run.wait)).type == "input_required":
            for question in boundary.interactions:
                with contextlib.suppress(InteractionConflict):  # The Run is ending.
                    await self._answer(run, job, question)
            await asyncio.sleep(0.05)

    async def review(self, run):
        """Resolve some of an ended Run's doubts. Returns a script's word for each call not known to have happened."""
        calls = [event.tool_call for event in await insist(run.events) if event.kind == "tool_state_changed"]
        unresolved, left = (await insist(run.snapshot)).unresolved, []
        for call in calls:
            if call.state != "indeterminate" or call.id not in unresolved:
                continue
            looks = "effect" in call.args and _chance("ended", call.id) < ENDED_RUNS_RESOLVED
            if not (looks and await self._resolve(call.id, call.args["effect"])):
                left.append(_word_for(call))
        return left

    async def _answer(self, run, job, question):
        call_id = question.tool_call_id
        if question.kind == "resolution":
            if _chance("question", call_id) < QUESTIONS_RESOLVED:
                await self._resolve(call_id, question.payload["args"]["effect"])
            else:
                await insist(lambda: run.respond_interaction(question.id, cancel=True))
            return
        approves = job.approves
        if question.kind == "permission":
            shown = [earlier["tool_call_id"] for earlier in question.payload.get("unresolved", ())]
            if shown:
                approves = _chance("hold", call_id) < HOLDS_APPROVED
            self._ledger.add("approvals", question=question.id, call=call_id, shown=shown, approves=approves)
        await insist(lambda: run.respond_interaction(question.id, approves))

    async def _resolve(self, call_id, effect):
        """Truthfully, from the ledger. Returns whether the call took effect."""
        happened = any(entry["call"] == call_id for entry in self._ledger.effects())
        self._ledger.add("resolutions", call=call_id, happened=happened)
        result = ToolResult(ok=happened, content=f"{effect} is in the ledger." if happened else NO_EFFECT)
        with contextlib.suppress(RunStateConflict):  # Its Run is ending, or a predecessor looked earlier.
            await insist(lambda: self._runtime.resolve_tool_call(call_id, result))
        return happened


def _chance(decision, call_id):
    return random.Random(f"{decision} {call_id}").random()


def _word_for(call):
    if "effect" in call.args:
        return f"{call.name}@{call.args['effect']}"
    effect = steps_of(call.args["task"])[1]
    return next(f"{name}@{effect}" for name in SUB_AGENTS if task_for(name, effect) == call.args["task"])
