"""What stands between a call and its execution: the allow-list, its arguments, hooks, holds and approvals."""

import contextlib
import os
from dataclasses import dataclass
from typing import Any

from ..domain.calls import ToolError
from ..domain.holds import EVERY_TOOL, Hold
from ..domain.hooks import Ask, Deny
from ..domain.messages import ToolCallPart
from ..domain.resources import ToolSpec
from ..domain.runs import OpenCall, RunRecord
from ..domain.schemas import misfit
from ..domain.steps import CallTool, Delegation
from ..domain.values import REDACTED, dumps
from ..resources import builtins
from ..resources.registry import missing_code
from ..resources.snapshot import PhaseView, Snapshot
from ..tools import CORE_TOOLS, Tool
from .approvals import COPIED, UNSANDBOXED, Approval, Caution
from .results import call_event
from .workbench import Lacking, Workbench

_WRITES_MARK = (
    f"Not run: its arguments hold {REDACTED}. That mark stood for a credential in an earlier result, and writing it "
    "would destroy the real value. Leave that text as it is, and change only what is around it."
)


class SubAgentStopping(Exception):
    """A sub-agent of an ended Run is still being stopped, so it is not yet known whether this tool is held."""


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

    async def refuse_redaction_mark(self, ready: Ready) -> None:
        """Raises `ToolError` if the call would write the mark where a tool had shown it in place of real text."""
        assert self._run.pins
        has_mark = not (ready.spec.read_only or ready.delegation) and REDACTED in dumps(ready.part.args)
        if has_mark and await self._bench.records.messages.has_redacted(self._run.pins.owner):
            raise ToolError(_WRITES_MARK)

    async def approval_for(self, call: OpenCall, ready: Ready) -> Approval | None:
        """What a person has yet to be asked. Raises `ToolError` if a hook denies the call.

        Hooks are heard again after an approval, which may be months old, but not once the tool has been entered.
        """
        cautions = await self._cautions(call, ready)
        ask = await self._judge(ready) if call.state == "pending" else None
        if (ask and not call.approval) or any(caution.id not in call.cautions for caution in cautions):
            prompt = self._bench.credentials.redact(ask.prompt) if ask else ""
            return Approval(call, ready.part, prompt, cautions)
        return None

    async def approvals_beside(self, first: OpenCall) -> list[Approval]:
        """The approvals of one reply open together, so that a person sees all that the model means to do."""
        approvals = []
        for part in (await self._bench.records.messages.get(first.message_id)).tool_calls:
            call = self._run.calls.get(part.id)
            if part.id != first.id and call and call.state == "pending" and not call.approval:
                with contextlib.suppress(ToolError, Lacking, SubAgentStopping):  # It meets that in its own turn.
                    ready = self.prepare(part)
                    await self.refuse_redaction_mark(ready)
                    if approval := await self.approval_for(call, ready):
                        approvals.append(approval)
        return approvals

    async def _judge(self, ready: Ready) -> Ask | None:
        extensions, verdict = self._bench.extensions, None
        if extensions.hooks["before_tool_call"]:
            verdict = await extensions.judge(call_event(self._run, ready.part))
        if isinstance(verdict, Deny):
            raise ToolError(f"Denied: {verdict.reason or 'by policy'}. The call did not run.")
        is_listed = self.snapshot.needs_approval(ready.spec, delegates=ready.delegation is not None)
        return verdict or (Ask() if is_listed else None)

    async def _cautions(self, call: OpenCall, ready: Ready) -> list[Caution]:
        if ready.spec.read_only:
            return []
        run, config, workspaces = self._run, self.snapshot.config, self._bench.workspaces
        assert run.pins
        holds = await self._bench.records.holds.on_tool(run.pins.owner, ready.spec.name)
        if any(hold.tool_name == EVERY_TOOL for hold in holds):
            raise SubAgentStopping
        holds += await self._unheard(call, besides={hold.tool_call_id for hold in holds})
        cautions = []
        if ready.tool:
            if why := await workspaces.why_unsandboxed(config, ready.tool, ready.part.args):
                cautions.append(Caution(UNSANDBOXED, why))
            if run.copied_from and not await workspaces.stays_in_cwd(config, ready.tool, ready.part.args):
                twin = f"This Run was copied along with the store {run.copied_from}, and may make the same call there."
                cautions.append(Caution(COPIED, twin))
        return [*cautions, *map(Caution.of, holds)]

    async def _unheard(self, call: OpenCall, besides: set[str]) -> list[Hold]:
        """To a phase that stopped waiting for a call, its effect is unknown, whatever the store has learnt since."""
        if not call.unheard:
            return []
        runs, holds = self._bench.runs, []
        run, endings = await runs.get(self._run.id), await runs.entries(call.unheard)
        for call_id in (id for id in call.unheard if id not in besides):
            still_open, ending = run.calls.get(call_id), endings.get(call_id, {})
            was_only_asked_about = still_open and still_open.state == "pending" and still_open.approval
            if was_only_asked_about or ending.get("state") == "failed":
                continue
            declared = await self._bench.records.messages.of(run.agent_id, call_id, run.first_seq)
            args = declared[0].tool_calls[0].args if declared else {}
            outcome = "took effect" if ending.get("state") == "completed" else "may take effect"
            reason = f"{outcome}, though its phase stopped waiting for the result"
            holds.append(Hold(tool_call_id=call_id, tool_name=call.name, run_id=run.id, reason=reason, args=args))
        return holds
