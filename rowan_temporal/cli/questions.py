"""Showing a Run's open questions, and turning a person's words into answers."""

import getpass
import json
import re
from dataclasses import dataclass
from typing import Any, Self

from rich.text import Text

from ..client.run import Run
from ..domain.calls import Presentation
from ..domain.events import InteractionResolved
from ..domain.interactions import Interaction
from ..domain.values import as_text
from ..tools import CORE_TOOLS
from .exits import Refusal
from .terminal import literal, styled
from .wording import block

_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
# A diff shows each of these as a plain line break.
_ODD_BREAKS = re.compile("[\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")


@dataclass(frozen=True)
class Reply:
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


def approval(question: Interaction) -> Reply:
    if not is_yes_or_no(question):
        raise Refusal(f"{question.id} wants more than a yes: {question.prompt}\nUse `rowan answer`.")
    return Reply(True)


def denial(question: Interaction, reason: str | None) -> Reply:
    return Reply(False, reason=reason) if is_yes_or_no(question) else Reply(cancel=True, reason=reason)


def typed(question: Interaction, text: str) -> Reply:
    if is_yes_or_no(question):
        word, _, reason = text.strip().partition(" ")
        verdict = _YES_OR_NO.get(word.lower().rstrip(",:"))
        if verdict is None or (verdict and reason):  # "yes, but…" must not run the call as it stands.
            raise Refusal("Answer y, or n with a reason if you like.")
        return Reply(verdict, reason=reason.strip() or None)
    schema = question.answer_schema
    if schema is None or schema.get("type") == "string" or text in schema.get("enum", ()):
        return Reply(text)
    try:
        return Reply(json.loads(text))
    except ValueError:
        return Reply(text)  # The runtime says how it misfits, if it does.


def describe(question: Interaction) -> Text:
    """Nothing is cut, since an approval covers all of a call's arguments."""
    payload = question.payload
    call = payload if question.kind == "permission" and isinstance(payload, dict) else {}
    name, args = call.get("tool_name"), call.get("args")
    if isinstance(name, str) and isinstance(args, dict):
        usual = question.prompt.startswith(f"Allow {name} with ")
        prompt, details = f"Allow {name}?" if usual else f"{name}: {question.prompt}", _arguments(name, args)
    else:
        prompt, details = question.prompt, [] if payload is None else [_whole(payload)]
        if question.answer_schema and not is_yes_or_no(question):
            details.append(_whole(f"schema: {as_text(question.answer_schema)}"))
    return Text("\n").join([styled(f"? {literal(prompt)}", "bold yellow"), *details])


def _arguments(name: str, args: dict[str, Any]) -> list[Text]:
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
