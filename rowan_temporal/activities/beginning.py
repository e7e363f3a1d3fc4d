"""Beginning a Run: pinning its snapshot, and adding its input to the conversation."""

import functools
import logging

from ..domain.boundaries import failed
from ..domain.change import Change
from ..domain.conclusion import schema_instruction
from ..domain.config import AgentConfig
from ..domain.hooks import HookEvent, PhaseEvent
from ..domain.runs import AgentRecord, Pins, RunRecord
from ..domain.steps import (
    Began,
    Begin,
    Enter,
    Halted,
    PhasePlan,
    Plan,
    Result,
)
from ..domain.values import now
from ..resources import builtins, prompts
from ..resources.snapshot import Snapshot, Unresolvable
from ..store.holds import mark_told
from .phases import open_phase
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
            open_phase(change, entry, Enter(phase=entry.name))
        return Began(plan=plan, entered=enters)

    told = functools.partial(mark_told, agent_id=agent.id, call_ids=agent.findings.keys())
    return await step.commit(edit, also=told if agent.findings else None)


async def _resolve(bench: Workbench, run: RunRecord, agent: AgentRecord) -> tuple[Pins, Snapshot]:
    def given_up(lack: Lacking) -> Exception:
        return Unresolvable(str(lack)) if run.blocked_at and now() - run.blocked_at > KEY_GRACE else lack

    try:
        pins = run.pins or await _pin(bench, agent, await bench.config(agent.id, agent.config_token))
    except Lacking as lack:
        raise given_up(lack) from None
    snapshot = await bench.snapshot(pins)
    try:
        await bench.endpoints(pins, snapshot, snapshot.entry)
    except Lacking as lack:
        raise lack if run.parent else given_up(lack) from None
    return pins, snapshot


async def _pin(bench: Workbench, agent: AgentRecord, config: AgentConfig) -> Pins:
    viewed = {(kind, source_id) for kind, source_ids in config.resource_view for source_id in source_ids}
    current = await bench.records.sources.current({source_id for _, source_id in viewed})
    for kind, source_id in viewed - {(pin.kind, pin.source_id) for pin in current}:
        log.warning("The %s source %r is in the view of %s, but was never loaded.", kind, source_id, agent.id)
    sources = [pin for pin in current if pin.kind == "extensions" or (pin.kind, pin.source_id) in viewed]
    return Pins(owner=agent.id, config_token=agent.config_token, store_path=agent.store_path, sources=sources)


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
        model=snapshot.models[0].id,
        max_steps=snapshot.config.limits.max_steps,
        parent=run.parent,
    )
