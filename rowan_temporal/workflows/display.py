"""What the Temporal UI shows of a Run. It renders Markdown, so every name and prompt goes into a code span."""

from collections.abc import Mapping, Sequence

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from ..domain.position import Labels
from ..domain.steps import ANSWER_SIGNAL
from ..domain.values import dumps

AGENT, DEFINITION, STATE, PHASE = ATTRIBUTES = [
    SearchAttributeKey.for_keyword(f"Rowan{name}") for name in ("Agent", "Definition", "State", "Phase")
]


def literal(text: str, most: int = 160) -> str:
    return "`" + ("".join(c if c.isprintable() and c != "`" else " " for c in text[:most]).strip() or "-") + "`"


def label(verb: str, name: str) -> str:
    """A summary such as `tool refund`."""
    plain = name.replace("_", "a").replace("-", "a").replace(".", "a").isalnum() and name[0].isalnum()
    return f"{verb} {name[:64] if plain and not name.startswith('www.') else literal(name, 64)}"


def summary(labels: Labels) -> str:
    return f"{label('Run of', labels.definition)} on {labels.agent_id}"


def first_attributes(labels: Labels) -> TypedSearchAttributes | None:
    values = (labels.agent_id, labels.definition, "running", "default")
    return TypedSearchAttributes(list(map(SearchAttributePair, ATTRIBUTES, values))) if labels.indexed else None


def show(labels: Labels, state: str, phase: str, questions: Mapping[str, str], refused: Sequence[str]) -> None:
    lines = [f"**{state}** in phase {literal(phase)}"]
    lines += [f"- {literal(id)}: {literal(prompt)}" for id, prompt in list(questions.items())[:10]]
    if questions:
        example = dumps({"interaction_id": next(iter(questions)), "input": True})
        lines.append(f"To answer, send the signal `{ANSWER_SIGNAL}` with {literal(example, 400)}")
    lines += [f"Refused answer: {literal(reason, 300)}" for reason in refused]
    workflow.set_current_details("\n\n".join(lines))
    if labels.indexed:
        current = workflow.info().typed_search_attributes
        if updates := [key.value_set(new) for key, new in ((STATE, state), (PHASE, phase)) if current.get(key) != new]:
            workflow.upsert_search_attributes(updates)
