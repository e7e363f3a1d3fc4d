"""What stands between a call and its execution: the allow-list, its arguments, hooks and approvals."""

import os
from dataclasses import dataclass
from typing import Any

from ..domain.calls import ToolError
from ..domain.change import Change
from ..domain.hooks import Ask, Deny, ToolCallEvent
from ..domain.interactions import Interaction
from ..domain.messages import ToolCallPart
from ..domain.resources import ToolSpec
from ..domain.runs import OpenCall, RunRecord
from ..domain.schemas import misfit
from ..domain.steps import CallTool, Delegation, Waiting
from ..domain.values import clean, dumps
from ..resources import builtins
from ..resources.registry import missing_code
from ..resources.snapshot import PhaseView, Snapshot
from ..tools import CORE_TOOLS, Tool
from .workbench import Lacking, Workbench, identity

MAX_PROMPT_ARGS = 2000


@dataclass(frozen=True)
class Ready:
    """A call that may run, hooks and approvals aside."""

    part: ToolCallPart
    spec: ToolSpec
    tool: Tool | None = None
    prepared: Any = None
    root: str | None = None
    delegation: Delegation | None = None


class Gate:
    def __init__(self, bench: Workbench, run: RunRecord, snapshot: Snapshot, request: CallTool) -> None:
        self._bench, self._run, self.snapshot, self._request = bench, run, snapshot, request
        self.view: PhaseView = snapshot.view(request.phase, routes=not request.branch)

    def prepare(self, part: ToolCallPart) -> Ready:
        """Raises `ToolError` if the call must be refused, and `Lacking` if another worker must take it."""
        name, cwd = part.name, self.snapshot.config.cwd
        if self._request.delegation:
            return Ready(part, ToolSpec(name=name, parameters={}), delegation=self._request.delegation)
        found = self.view.tools.get(name)
        if found is None:
            if name == "read" and (self.view.skills or str(part.args.get("path")).startswith("result://")):
                return Ready(part, builtins.LIMITED_READ, CORE_TOOLS["read"], CORE_TOOLS["read"].prepare(part.args))
            raise ToolError(f"There is no tool {name[:100]!r} here. Available: {', '.join(self.view.tools) or 'none'}.")
        spec = found.resource
        if definition := self.snapshot.delegates.get(name):
            if problem := misfit(spec.parameters, part.args):
                raise ToolError(f"Invalid arguments for {name}: {problem}.")
            return Ready(part, spec, delegation=Delegation(definition=definition))
        tool = self._bench.registry.tool(found.source, name, found.revision) if found.source else CORE_TOOLS[name]
        if tool is None:
            raise Lacking(missing_code("tool", name, found.source or ""))
        if not found.source and cwd and not os.path.isdir(cwd):
            raise Lacking(f"This worker has no folder {cwd}, the Agent's cwd. Mount it, or set the Agent's task_queue.")
        # A call may run again only if both the Run's snapshot and today's code say so.
        safety = {flag: getattr(spec, flag) and getattr(tool.spec, flag) for flag in ("read_only", "idempotent")}
        try:
            return Ready(
                part, spec if spec == tool.spec else spec.model_copy(update=safety), tool, tool.prepare(part.args), cwd
            )
        except ToolError:
            raise
        except Exception as error:  # From the user's own validator.
            raise ToolError(f"Invalid arguments for {name}: {error!r}. It did not run.") from None

    async def judge(self, part: ToolCallPart) -> Deny | Ask | None:
        verdict = None
        if self._bench.extensions.hooks["before_tool_call"]:
            verdict = await self._bench.extensions.judge(self.event(part))
        return verdict or (Ask() if part.name.lower() in self.snapshot.approve else None)

    def event(self, part: ToolCallPart, **more: Any) -> ToolCallEvent:
        return ToolCallEvent(**identity(self._run), tool_call_id=part.id, tool_name=part.name, args=part.args, **more)

    async def questions(self, first: ToolCallPart, ask: Ask, siblings: list[ToolCallPart]) -> list[Interaction]:
        """The approvals of one reply open together, so that a person sees all that the model means to do."""
        questions = [_question(first, ask)]
        for part in siblings:
            call = self._run.calls.get(part.id)
            if part.id != first.id and call and call.state == "pending" and not call.approval:
                try:
                    self.prepare(part)
                except (ToolError, Lacking):
                    continue
                if isinstance(verdict := await self.judge(part), Ask):
                    questions.append(_question(part, verdict))
        return questions


def _question(part: ToolCallPart, ask: Ask) -> Interaction:
    args = dumps(part.args)
    shown = args if len(args) <= MAX_PROMPT_ARGS else f"{args[:MAX_PROMPT_ARGS]}… (the payload has all of it)"
    return Interaction(
        id=f"approve_{part.id[-24:][:12]}",
        kind="permission",
        prompt=clean(ask.prompt) or f"Allow {part.name} with {shown}?",
        payload={"tool_call_id": part.id, "tool_name": part.name, "args": part.args},
        answer_schema={"type": "boolean"},
        tool_call_id=part.id,
    )


def open_approvals(change: Change, questions: list[Interaction], timeout: float | None) -> None:
    calls = {q.id: change.run.calls.get(q.tool_call_id or "") for q in questions}
    unasked = {id: call for id, call in calls.items() if call and call.state == "pending" and not call.approval}
    if unasked:
        change.proceed()
        group = f"approvals {next(iter(unasked.values())).message_id}"
        for own, public in change.ask([q for q in questions if q.id in unasked], group, timeout).items():
            unasked[own].approval = public


def awaited(run: RunRecord, call: OpenCall) -> Waiting | None:
    """The open questions that hold this call back."""
    own = next((run.interactions[id] for id in (call.approval, *call.asked.values()) if id in run.interactions), None)
    if own is None:
        return None
    group = [item.interaction for item in run.interactions.values() if item.group == own.group]
    deadlines = [question.expires_at for question in group if question.expires_at is not None]
    return Waiting(ids={question.id: question.id for question in group}, expires_at=max(deadlines, default=None))
