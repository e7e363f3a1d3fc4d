"""Entering and leaving phases."""

from collections.abc import Sequence
from typing import Any

from ..domain.change import Change
from ..domain.hooks import PhaseEvent
from ..domain.messages import TextPart
from ..domain.resources import Phase
from ..domain.runs import CodeRef, RunRecord
from ..domain.steps import (
    BranchResult,
    CodeEntry,
    Enter,
    Entered,
    Halted,
    Leave,
    PhaseEnd,
    Result,
)
from ..resources import builtins, prompts
from ..resources.registry import missing_code
from ..resources.snapshot import Snapshot
from . import compaction
from .step import Step
from .workbench import Lacking, Workbench, identity


async def enter(step: Step, request: Enter) -> Result:
    bench = step.bench
    run, stored = await step.load()
    snapshot = await bench.snapshot(run.pins)
    found = snapshot.phases[request.phase]
    phase = found.resource
    joined = await _results(bench, request.joined)
    result = stored
    if result is None:
        step.check_not_behind(run, request)
        ref = None
        if found.source and phase.fingerprint:
            loaded = bench.registry.phase(found.source, phase.name, found.revision)
            if loaded is None or loaded.fingerprint is None:
                raise Lacking(missing_code("phase", phase.name, found.source))
            ref = CodeRef(
                source_id=found.source, name=phase.name, revision=found.revision, fingerprint=loaded.fingerprint
            )
        if not request.resumes:
            await tell_left(bench, run, [*filter(None, [request.after]), *request.joined])
            event = PhaseEvent(**identity(run), phase=phase.name, payload=_payload(phase, request))
            await bench.extensions.tell("before_phase", event)

        def edit(change: Change) -> Result:
            change.proceed()
            if not change.within_limits(spending=False):
                return Halted()
            if not request.resumes:
                if request.after or joined:
                    record_end(change, request.after)
                if joined:
                    change.note(prompts.branch_results(joined))
                if any(branch.error for branch in joined):
                    change.note_unseen_effects()
                open_phase(change, phase, request)
            if ref:
                change.run.code[f"{request.branch}/{phase.name}"] = ref
            return Entered(ref=ref)

        result = await step.commit(edit)
    if isinstance(result, Entered) and result.ref:
        return Entered(ref=result.ref, code=await _code_entry(bench, run, snapshot, request, joined))
    return result


async def leave(step: Step, request: Leave) -> Result:
    run, stored = await step.load()
    if stored:
        return stored
    await step.bench.snapshot(run.pins)
    await tell_left(step.bench, run, [request.after])

    def edit(change: Change) -> Result:
        change.proceed()
        record_end(change, request.after)
        return Entered()

    return await step.commit(edit)


async def tell_left(bench: Workbench, run: RunRecord, ends: Sequence[PhaseEnd]) -> None:
    for end in ends:
        await bench.extensions.tell("after_phase", PhaseEvent(**identity(run), phase=end.phase, payload=end.payload))


def record_end(change: Change, end: PhaseEnd | None) -> None:
    """Close what the phases that just ended left open, and keep a code phase's message."""
    run = change.run
    for call in list(run.calls.values()):
        change.abandon(call, "its phase ended")
    change.withdraw(list(run.interactions), "its phase ended")
    run.code, run.instructions = {}, {}
    run.repeats = {branch: counts for branch, counts in run.repeats.items() if not branch}  # A loop may span phases.
    if end and end.message:
        change.say("assistant", [TextPart(text=end.message)])


def _payload(phase: Phase, request: Enter) -> Any:
    given = request.payload
    return {**phase.input, **(given or {})} if given is None or isinstance(given, dict) else given


def open_phase(change: Change, phase: Phase, request: Enter) -> None:
    """A phase's instructions are a message and not part of the system prompt, so the prompt cache stays warm."""
    run, branch = change.run, request.branch
    if phase is builtins.STOP or phase is builtins.COMPACT:
        return
    first = run.phase is None
    if not branch and phase.name != "compact":
        run.phase = phase.name
    change.log("phase_entered", phase=phase.name, branch=branch)
    if not phase.fingerprint and phase.name != "compact" and not (first and phase is builtins.DEFAULT):
        opening = prompts.phase_opening(phase, _payload(phase, request), request.brief)
        run.instructions[branch] = change.note(opening, "phase", branch=branch).id


async def _results(bench: Workbench, ends: Sequence[PhaseEnd]) -> list[BranchResult]:
    said = await bench.records.messages.by_ids([end.message_id for end in ends if end.message_id])
    return [
        BranchResult(
            phase=end.phase,
            message=said[end.message_id].text if end.message_id else end.message,
            payload=end.payload,
            error=end.error,
        )
        for end in ends
    ]


async def _code_entry(
    bench: Workbench, run: RunRecord, snapshot: Snapshot, request: Enter, joined: list[BranchResult]
) -> CodeEntry:
    if request.phase == "compact":
        text = (await compaction.plan(bench, run, snapshot, request, request.budget)).transcript
    else:
        text = (await bench.records.messages.get(run.task[0])).text if run.task else ""
    payload = _payload(snapshot.phases[request.phase].resource, request)
    return CodeEntry(
        **identity(run),
        input=text,
        payload={**payload, "branches": [result.model_dump() for result in joined]} if joined else payload,
        brief=request.brief,
        queues={name: queue for name, tool in snapshot.tools.items() if (queue := tool.resource.task_queue)},
    )
