"""Showing a Run's open questions, and turning a person's words into answers."""

import getpass
import json
import re
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, ValidationError
from rich.text import Text

from ..client.run import Run
from ..domain.calls import Presentation
from ..domain.events import InteractionResolved
from ..domain.holds import Hold
from ..domain.interactions import Interaction
from ..domain.records import Record
from ..domain.values import as_text
from ..tools import CORE_TOOLS
from .exits import Refusal
from .terminal import literal, styled
from .wording import block

_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_HAPPENED_OR_FAILED = {"h": True, "happened": True, "f": False, "failed": False}
# A diff shows each of these as a plain line break.
_ODD_BREAKS = re.compile("[\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")


class _CallInQuestion(Record):
    """The payload of a question about one tool call."""

    tool_name: str
    args: dict[str, Any]
    warnings: list[str] = Field(default_factory=list)
    question: str = ""
    """The prompt without its warnings, if it has any."""
    unresolved: list[Hold] = Field(default_factory=list)
    reason: str = ""


@dataclass(frozen=True)
class Reply:
    """A person's answer to one question."""

    input: Any = None
    cancel: bool = False
    reason: str | None = None

    @classmethod
    def of(cls, event: InteractionResolved) -> Self:
        return cls(event.input, event.cancelled, event.reason)

    def __str__(self) -> str:
        said = ("yes" if self.input else "no") if isinstance(self.input, bool) else as_text(self.input)
        return ("declined" if self.cancel else said) + (f" ({self.reason})" if self.reason else "")

    async def send(self, run: Run, question: Interaction) -> None:
        await run.respond_interaction(question.id, **vars(self), metadata={"by": getpass.getuser()})


def is_yes_or_no(question: Interaction) -> bool:
    schema = question.answer_schema
    return question.kind == "confirmation" if schema is None else schema.get("type") == "boolean"


def has_warnings(question: Interaction) -> bool:
    call = _call_in(question)
    return bool(call and call.warnings)


def finding(*, happened: bool, note: str = "") -> dict[str, Any]:
    """The result of a call that a person has checked. The model reads it, so it is never empty."""
    if happened:
        return {"ok": True, "content": note or "A person found that the call took effect. Its own output was lost."}
    return {"ok": False, "content": note or "A person found that the call had no effect."}


def approval(question: Interaction) -> Reply:
    if question.kind == "resolution":
        raise Refusal(f"{question.id} asks what came of a call: {question.prompt}\nUse `rowan resolve`.")
    if not is_yes_or_no(question):
        raise Refusal(f"{question.id} wants more than a yes: {question.prompt}\nUse `rowan answer`.")
    return Reply(True)


def denial(question: Interaction, reason: str | None) -> Reply:
    return Reply(False, reason=reason) if is_yes_or_no(question) else Reply(cancel=True, reason=reason)


def input_prompt(question: Interaction) -> str:
    if question.kind == "resolution":
        return "[h]appened or [f]ailed, and what you found: "
    return "[y]es, or [n]o and why: " if is_yes_or_no(question) else "Answer: "


def typed(question: Interaction, text: str) -> Reply:
    word, _, rest = text.strip().partition(" ")
    word, rest = word.lower().rstrip(",:"), rest.strip()
    if question.kind == "resolution":
        if word not in _HAPPENED_OR_FAILED:  # Not y or n, which people type from habit.
            raise Refusal("Answer h if the call took effect, or f if it did not. Add what you found if you like.")
        return Reply(finding(happened=_HAPPENED_OR_FAILED[word], note=rest))
    if is_yes_or_no(question):
        verdict = _YES_OR_NO.get(word)
        if verdict is None or (verdict and rest):  # "yes, but…" must not run the call as it stands.
            raise Refusal("Answer y, or n with a reason if you like.")
        return Reply(verdict, reason=rest or None)
    schema = question.answer_schema
    if schema is None or schema.get("type") == "string" or text in schema.get("enum", ()):
        return Reply(text)
    try:
        return Reply(json.loads(text))
    except ValueError:
        return Reply(text)  # The runtime says how it misfits, if it does.


def describe(question: Interaction) -> Text:
    """Nothing is cut, since an approval covers all of a call's arguments."""
    call = _call_in(question)
    if call is None:
        details = [] if question.payload is None else [_whole(question.payload)]
        if question.answer_schema and not is_yes_or_no(question):
            details.append(_whole(f"schema: {as_text(question.answer_schema)}"))
        return Text("\n").join([_heading(question.prompt), *details])
    if question.kind == "resolution":
        prompt = f"Did {call.tool_name} take effect? Its outcome is unknown: {call.reason}."
    else:
        prompt = _permission_prompt(question, call)
    return Text("\n").join([*_warnings(call), _heading(prompt), *describe_arguments(call.tool_name, call.args)])


def _call_in(question: Interaction) -> _CallInQuestion | None:
    if question.kind not in ("permission", "resolution"):
        return None
    try:
        return _CallInQuestion.model_validate(question.payload)
    except ValidationError:  # A tool or a phase asks, with a payload of its own.
        return None


def _heading(prompt: str) -> Text:
    return styled(f"? {literal(prompt)}", "bold yellow")


def _permission_prompt(question: Interaction, call: _CallInQuestion) -> str:
    """Without the warnings and the arguments, which have lines of their own."""
    prompt, name = call.question or question.prompt, call.tool_name
    return f"Allow {name}?" if prompt.startswith(f"Allow {name} with ") else f"{name}: {prompt}"


def _warnings(call: _CallInQuestion) -> list[Text]:
    """The warning about an earlier call may cut its arguments, so it is written anew with all of them."""
    others = [text for text in call.warnings if not any(hold.tool_call_id in text for hold in call.unresolved)]
    lines = [_warning(text) for text in others]
    for hold in call.unresolved:
        lines.append(_warning(f"An earlier call of {hold.tool_name} {hold.reason.rstrip('.')}."))
        lines += describe_arguments(hold.tool_name, hold.args)
        lines.append(styled(f"  That was {hold.tool_call_id}, in {hold.run_id}.", "dim"))
    return lines


def _warning(text: str) -> Text:
    return styled("! " + literal(text).replace("\n", "\n! "), "bold red")


def describe_arguments(name: str, args: dict[str, Any]) -> list[Text]:
    diffs = []
    if name in ("write", "edit") and (present := CORE_TOOLS[name].present):
        diff = Presentation.model_validate(present(args, None, None)).content
        diffs.append(block(literal(diff), diff=True))
        if diff.endswith("\n") and not any(map(_ODD_BREAKS.search, _strings(args))):  # It is whole.
            args = {key: value for key, value in args.items() if key not in ("path", "content", "edits")}
    return [*(_whole(f"{key}: {as_text(value)}") for key, value in args.items()), *diffs]


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)]
    return [str(value)]


def _whole(value: Any) -> Text:
    return block(literal(as_text(value)))
