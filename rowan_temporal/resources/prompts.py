"""The words that the runtime writes to a model. Users' values are escaped, so that they stay text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from ..domain.config import Context
from ..domain.resources import Phase, Skill
from ..domain.steps import BranchResult
from ..domain.values import as_text
from ..tools import skill_location

CLOSING = "The work is over. Give the user your final answer."


def element(tag: str, value: Any, /, **attributes: str) -> str:
    return _wrap(tag, escape(as_text(value), quote=False), **attributes)


def _wrap(tag: str, inner: str, /, **attributes: str) -> str:
    opening = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items())
    return f"<{tag}{opening}>{inner}</{tag}>"


def contexts(values: Iterable[Context]) -> str:
    return "\n".join(element("context", context.value, name=context.name) for context in values)


def system(prompt: str, selected: Iterable[Context], skills: Sequence[Skill]) -> str:
    listed = "".join(f"\n{element('skill', s.description, name=s.name, location=skill_location(s))}" for s in skills)
    advice = "When a skill fits the task, read its location first. Paths in a skill are relative to its folder."
    return paragraphs(prompt, contexts(selected), listed and f"{advice}\n{_wrap('skills', listed + chr(10))}")


def phase_opening(phase: Phase, payload: Any, brief: str | None) -> str:
    parts = [
        phase.content.strip() or phase.description,
        brief and element("instruction", brief),
        None if payload in (None, {}) else element("payload", payload),
    ]
    return _wrap("phase", f"\n{paragraphs(*parts)}\n", name=phase.name)


def branch_results(results: Iterable[BranchResult]) -> str:
    def one(result: BranchResult) -> str:
        fields = {name: value for name, value in vars(result).items() if name != "phase" and value is not None}
        return _wrap("branch", "".join(element(name, value) for name, value in fields.items()), phase=result.phase)

    return "\n".join(["The parallel phases have ended.", *map(one, results)])


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
