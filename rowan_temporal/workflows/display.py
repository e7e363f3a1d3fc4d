"""What the Temporal UI shows of a Run. It renders Markdown, so every name and prompt goes into a code span."""

import json
import re
from collections.abc import Mapping, Sequence

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from ..domain.position import Labels
from ..domain.steps import ANSWER_SIGNAL

AGENT, DEFINITION, STATE, PHASE = ATTRIBUTES = [
    SearchAttributeKey.for_keyword(f"Rowan{name}") for name in ("Agent", "Definition", "State", "Phase")
]
PROMPT_LENGTH = 160
"""How much of a prompt enters history."""
MAX_QUESTIONS = 10
# Words joined by separators. An underscore between letters is never emphasis.
_PLAIN = re.compile(r"(?!.*www\.)[^\W_]+(([-./:]|_+)[^\W_]+)*", re.IGNORECASE)


def literal(text: str, most: int = 160) -> str:
    shown = "".join(c if c.isprintable() and c != "`" else " " for c in text[:most]).strip() or "-"
    return f"`{shown}{'…' if len(text) > most else ''}`"


def label(verb: str, name: str) -> str:
    """A summary such as `tool refund`."""
    return f"{verb} {name if len(name) <= 64 and _PLAIN.fullmatch(name) else literal(name, 64)}"


def summary(labels: Labels) -> str:
    return f"{label('Run of', labels.definition)} on {labels.agent_id}"


def first_attributes(labels: Labels) -> TypedSearchAttributes | None:
    values = (labels.agent_id, labels.definition, "running", "default")
    return TypedSearchAttributes(list(map(SearchAttributePair, ATTRIBUTES, values))) if labels.indexed else None


def show(labels: Labels, state: str, phase: str, questions: Mapping[str, str], refused: Sequence[str]) -> None:
    lines = [f"**{state}** in phase {literal(phase)}"]
    shown = list(questions.items())[:MAX_QUESTIONS]
    lines += [f"- {literal(id)}: {literal(prompt, PROMPT_LENGTH - 1)}" for id, prompt in shown]
    if len(questions) > MAX_QUESTIONS or any(len(prompt) >= PROMPT_LENGTH for _, prompt in shown):
        lines.append(f"**That is not all.** Before answering, read `rowan show {workflow.info().workflow_id}`")
    if questions:
        # Escaped, so that it can be pasted whatever the id holds.
        example = json.dumps({"interaction_id": shown[0][0], "input": True}).replace("`", "\\u0060")
        lines.append(f"To answer, send the signal `{ANSWER_SIGNAL}` with `{example}`")
        lines.append(
            f"The embedded server also needs the `code` that `rowan show {workflow.info().workflow_id}` gives."
        )
    lines += [f"Refused answer: {literal(reason, 300)}" for reason in refused]
    workflow.set_current_details("\n\n".join(lines))
    if labels.indexed:
        current = workflow.info().typed_search_attributes
        if updates := [key.value_set(new) for key, new in ((STATE, state), (PHASE, phase)) if current.get(key) != new]:
            workflow.upsert_search_attributes(updates)
