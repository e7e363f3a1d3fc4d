"""Asking a person to allow a tool call."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..domain.change import Change
from ..domain.holds import Hold
from ..domain.interactions import Interaction
from ..domain.messages import ToolCallPart
from ..domain.runs import OpenCall, RunRecord
from ..domain.steps import Waiting
from ..domain.values import clean, digest, dumps

MAX_PROMPT_ARGS = 2000
MAX_PROMPT_CAUTIONS = 5
UNSANDBOXED, COPIED = "unsandboxed", "copied"
"""The ids of the cautions that are not holds."""


@dataclass(frozen=True)
class Caution:
    """A reason why a call needs a person, whatever the configuration says. Only an approval that showed it counts."""

    id: str
    warning: str
    hold: Hold | None = None

    @classmethod
    def of(cls, hold: Hold) -> "Caution":
        earlier = f"An earlier call of {hold.tool_name}, {hold.tool_call_id} with {describe_args(hold.args)},"
        return cls(hold.tool_call_id, f"{earlier} {hold.reason.rstrip('.')}.", hold)


@dataclass(frozen=True)
class Approval:
    """What a person is to be asked about one call."""

    call: OpenCall
    """As it was when this was decided."""
    part: ToolCallPart
    prompt: str = ""
    """A hook's, in place of the usual one."""
    cautions: Sequence[Caution] = field(default_factory=tuple)

    def question(self) -> Interaction:
        part, warnings = self.part, [caution.warning for caution in self.cautions]
        payload: dict[str, Any] = {"tool_call_id": part.id, "tool_name": part.name, "args": part.args}
        own_words = clean(self.prompt) or f"Allow {part.name} with {describe_args(part.args)}?"
        if warnings:
            payload |= {"warnings": warnings, "question": own_words}
        if holds := [caution.hold for caution in self.cautions if caution.hold]:
            payload["unresolved"] = [hold.model_dump(exclude={"message_id", "cause"}) for hold in holds]
        if any(caution.id == UNSANDBOXED for caution in self.cautions):
            payload["unsandboxed"] = True

        lines = warnings[:MAX_PROMPT_CAUTIONS]
        if len(warnings) > len(lines):
            lines.append(f"The payload has {len(warnings) - len(lines)} more such warnings.")
        lines.append(own_words)
        id = question_id("approve", part.id)
        return Interaction(
            # A call is asked about again if a caution arises after its approval.
            id=f"{id}-{digest(self.call.approval)[:6]}" if self.call.approval else id,
            kind="permission",
            prompt="\n".join(lines),
            payload=payload,
            answer_schema={"type": "boolean"},
            tool_call_id=part.id,
        )


def question_id(verb: str, call_id: str) -> str:
    return f"{verb}_{call_id[-24:][:12]}"


def describe_args(args: dict[str, Any]) -> str:
    text = dumps(args)
    return text if len(text) <= MAX_PROMPT_ARGS else f"{text[:MAX_PROMPT_ARGS]}… (the payload has all of it)"


def open_approvals(change: Change, approvals: Sequence[Approval], timeout: float | None) -> None:
    calls = change.run.calls
    for approval in [approval for approval in approvals if calls.get(approval.call.id) == approval.call]:
        change.proceed()
        call, question = calls[approval.call.id], approval.question()
        call.approval = change.ask([question], f"approvals {call.message_id}", timeout)[question.id]
        call.cautions = [caution.id for caution in approval.cautions]


def awaited(run: RunRecord, call: OpenCall) -> Waiting | None:
    """The open questions that hold this call back."""
    own_ids = (call.approval, call.resolution, *call.asked.values())
    own = next((run.interactions[id] for id in own_ids if id in run.interactions), None)
    if own is None:
        return None
    group = [item.interaction for item in run.interactions.values() if item.group == own.group]
    deadlines = [question.expires_at for question in group if question.expires_at is not None]
    return Waiting(ids={question.id: question.id for question in group}, expires_at=max(deadlines, default=None))
