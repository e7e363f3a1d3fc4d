"""Beginning a Run, and entering and leaving its phases."""

import logging
from collections.abc import Sequence
from typing import Any

from ..domain.boundaries import failed
from ..domain.change import Change
from ..domain.conclusion import schema_instruction
from ..domain.config import AgentConfig
from ..domain.hooks import HookEvent, PhaseEvent
from ..domain.messages import TextPart
from ..domain.resources import Phase
from ..domain.runs import AgentRecord, CodeRef, Pins, RunRecord
from ..domain.steps import (
    Began,
    Begin,
    BranchResult,
    CodeEntry,
    Enter,
    Entered,
    Halted,
    Leave,
    PhaseEnd,
    PhasePlan,
    Plan,
    Result,
)
from ..domain.values import now
from ..resources import builtins, prompts
from ..resources.registry import missing_code
from ..resources.snapshot import Snapshot, Unresolvable
from ..store.agents import editing
from . import compaction
from .step import Step
from .workbench import Lacking, Workbench, identity

log = logging.getLogger("rowan_temporal")

KEY_GRACE = 4.0
"""How long a Run that has not begun waits for its key or configuration, which a restarted host may yet supply."""


async def begin(step: Step, request: Begin) -> Result:
    bench = step.bench
    run = await bench.runs.recall(step.run_id)
    if run.began_at is not None or run.ending or run.blocked_at:
        run, stored = await step.load()
        if stored:
            return stored
    agent, seq = await bench.records.agents.get_with_seq(run.agent_id)
    try:
        pins, snapshot = await _resolve(bench, run, agent)
    except Unresolvable as error:
        fault = failed("configuration_unavailable", str(error))

        def refuse(change: Change) -> Result:
            change.end(fault)
            return Halted()

        return await step.commit(refuse)

    plan = _plan(run, snapshot, bench)
    entry = snapshot.phases[plan.entry].resource
    # Entering a Markdown phase needs no step of its own.
    enters = not entry.fingerprint and entry.name not in ("stop", "compact")
    await bench.extensions.tell("run_start", HookEvent(**identity(run)))
    if enters:
        await bench.extensions.tell("before_phase", PhaseEvent(**identity(run), phase=entry.name, payload=entry.input))
    if seq == 0:
        bench.conversations.start_empty(run.agent_id)

    def edit(change: Change) -> Result:
        change.proceed()
        run = change.run
        run.began_at, run.pins, run.seq, run.first_seq = change.now, pins, seq, seq
        run.task_queue = bench.task_queue
        run.limits = run.limits if run.parent else snapshot.config.limits
        for call_id, finding in agent.findings.items():
            change.note(finding, doubts={call_id: ""})
        if run.input:
            typed = None if run.output_schema is None else schema_instruction(run.output_schema)
            context = prompts.paragraphs(prompts.contexts(snapshot.config.additional_contexts), typed)
            run.task, run.input = [change.say("user", run.input, context=context).id], []
        if enters:
            _open(change, entry, Enter(phase=entry.name))
        return Began(plan=plan, entered=enters)

    def untold(current: AgentRecord) -> dict[str, Any]:
        return {"findings": {id: text for id, text in current.findings.items() if id not in agent.findings}}

    return await step.commit(edit, also=editing(agent.id, untold) if agent.findings else None)


async def _resolve(bench: Workbench, run: RunRecord, agent: AgentRecord) -> tuple[Pins, Snapshot]:
    def given_up(lack: Lacking) -> Exception:
        return Unresolvable(str(lack)) if run.blocked_at and now() - run.blocked_at > KEY_GRACE else lack

    try:
        pins = run.pins or await _pin(bench, agent, await bench.config(agent.id, agent.config_token))
    except Lacking as lack:
        raise given_up(lack) from None
    snapshot = await bench.snapshot(pins)
    try:
        await bench.endpoint(pins, snapshot, snapshot.entry)
    except Lacking as lack:
        raise lack if run.parent else given_up(lack) from None
    return pins, snapshot


async def _pin(bench: Workbench, agent: AgentRecord, config: AgentConfig) -> Pins:
    viewed = {(kind, source_id) for kind, source_ids in config.resource_view for source_id in source_ids}
    current = await bench.records.sources.current({source_id for _, source_id in viewed})
    for kind, source_id in viewed - {(pin.kind, pin.source_id) for pin in current}:
        log.warning("The %s source %r is in the view of %s, but was never loaded.", kind, source_id, agent.id)
    sources = [pin for pin in current if pin.kind == "extensions" or (pin.kind, pin.source_id) in viewed]
    return Pins(owner=agent.id, config_token=agent.config_token, sources=sources)


def _plan(run: RunRecord, snapshot: Snapshot, bench: Workbench) -> Plan:
    phases = {
        name: PhasePlan(target=phase.target, code=bool(phase.fingerprint), isolated=phase.isolated, model=phase.model)
        for name, found in snapshot.phases.items()
        if (phase := found.resource) is not builtins.STOP
    }
    return Plan(
        entry=run.entry or snapshot.entry,
        phases=phases,
        placement=bench.services.placement if run.placement == "auto" else run.placement,
        model=snapshot.model.id,
        max_steps=snapshot.config.limits.max_steps,
        parent=run.parent,
    )


async def enter(step: Step, request: Enter) -> Result:
    bench = step.bench
    run, stored = await step.load()
    snapshot = await bench.snapshot(run.pins)
    found = snapshot.phases[request.phase]
    phase = found.resource
    joined = await _results(bench, request.joined)
    result = stored
    if result is None:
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
                _open(change, phase, request)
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
    if end and end.message:
        change.say("assistant", [TextPart(text=end.message)])


def _payload(phase: Phase, request: Enter) -> Any:
    given = request.payload
    return {**phase.input, **(given or {})} if given is None or isinstance(given, dict) else given


def _open(change: Change, phase: Phase, request: Enter) -> None:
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
            error=bench.credentials.redact(end.error),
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
