"""Which phase comes next."""

from collections.abc import Collection, Sequence

from .position import Position, Strand
from .steps import Decision, PhaseEnd, Plan

RESERVED_PHASES = ("continue", "previous")
MAX_BRANCHES = 32
TRAIL_LENGTH = 50


def bad_route(decisions: Sequence[Decision], phases: Collection[str]) -> str | None:
    """Why these decisions cannot be followed."""
    names = [decision.phase for decision in decisions]
    choices = dict.fromkeys([*phases, *RESERVED_PHASES, "stop"])
    if unknown := [name for name in names if name not in choices]:
        return f"There is no phase {unknown[0][:100]!r}. Choose from: {', '.join(choices)}."
    if len(names) > MAX_BRANCHES:
        return f"At most {MAX_BRANCHES} phases can run in parallel."
    if len(names) > 1 and "continue" not in names and (alone := {"previous", "stop", "compact"} & set(names)):
        return f"{min(alone)!r} cannot run in parallel with other phases. Route to it alone."
    return None


def advance(position: Position, plan: Plan) -> PhaseEnd | None:
    """Move on from strands that have all ended. When the Run is over instead, return how its last phase ended."""
    ends = [strand.end for strand in position.strands if strand.end]
    if position.dispatcher is not None:
        target = plan.phases[position.dispatcher].target or plan.entry
        following = [Strand(phase=_step_to(target, position.dispatcher, position.trail), joined=ends)]
        position.dispatcher = None
    else:
        following = _after(position, plan, ends[0])
        if not following or (following[0].phase == "stop" and "stop" not in plan.phases):
            return ends[0]
    position.visit += 1
    position.idle_visits += 1
    position.strands = following
    return None


def _after(position: Position, plan: Plan, end: PhaseEnd) -> list[Strand]:
    current = position.strands[0]
    if current.phase == "stop":
        return []

    def strand(phase: str, decision: Decision | None, branch: str = "") -> Strand:
        payload = end.payload if decision is None or decision.payload is None else decision.payload
        brief = "\n".join(filter(None, [decision.reason if decision else None, end.instruction])) or None
        return Strand(phase=phase, branch=branch, payload=payload, brief=brief, after=None if branch else end)

    if repeat := next((decision for decision in end.decisions if decision.phase == "continue"), None):
        again = strand(current.phase, repeat)
        again.payload = current.payload if again.payload is None else again.payload
        return [again]
    if len(end.decisions) > 1:
        position.dispatcher = current.phase
        return [strand(d.phase, d, f"{position.visit + 1}.{n}") for n, d in enumerate(end.decisions)]
    decision = end.decisions[0] if end.decisions else None
    back = "previous" if current.phase == "compact" else "stop"
    name = plan.phases[current.phase].target or (decision.phase if decision else back)
    return [strand(_step_to(name, current.phase, position.trail), decision)]


def _step_to(name: str, current: str, trail: list[str]) -> str:
    if name == "previous":
        return trail.pop() if trail else "stop"
    if name in ("continue", current):
        return current
    trail[:] = [*trail, current][-TRAIL_LENGTH:]
    return name
