"""Deciding whether a Run is complete, and reading typed results out of a model's text."""

import re
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from .arguments import read_json
from .boundaries import Completed, Outcome, failed
from .change import Change
from .output_types import find_type
from .records import explain
from .runs import RunRecord
from .schemas import misfit
from .values import clean, dumps

MAX_MISFITS = 3

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)\n```", re.DOTALL)


def schema_instruction(schema: dict[str, Any]) -> str:
    return f"Give your final answer as JSON only, fitting this JSON Schema:\n{dumps(schema)}"


class Typed(NamedTuple):
    """The value of an answer, and why it cannot be used."""

    value: Any
    problem: str | None = None


def read_typed(text: str, schema: dict[str, Any], *, for_pydantic: bool = False) -> Typed:
    """`for_pydantic` says that the schema was made from a type, and was not given as a JSON Schema."""
    blocks = _FENCED.findall(text)
    try:
        value = read_json(blocks[0] if len(blocks) == 1 else text, schema, for_pydantic=for_pydantic)
    except (ValueError, RecursionError) as error:
        return Typed(None, f"it is not JSON ({error})")
    return Typed(value, misfit(schema, value, for_pydantic=for_pydantic))


def typed_answer(run: RunRecord, text: str, payload: Any = None) -> Typed:
    """A phase's payload if that fits the Run's `output_type`, and else the value in the text.

    It runs the type's own validators, which are the host's code.
    """
    schema = run.output_schema
    if schema is None:
        return Typed(payload)
    adapter = find_type(run.output_type, schema) if run.output_type else None
    is_type = run.output_type is not None
    if payload is not None and not (misfit(schema, payload, for_pydantic=is_type) or _invalid(adapter, payload)):
        return Typed(payload)
    value, problem = read_typed(text, schema, for_pydantic=is_type)
    return Typed(value, problem or _invalid(adapter, value))


def _invalid(adapter: TypeAdapter[Any] | None, value: Any) -> str | None:
    try:
        if adapter:
            adapter.validate_json(dumps(value))
    except ValidationError as error:
        return clean(explain(error))
    except Exception as error:  # pydantic passes on whatever else a validator raises.
        return clean(f"{type(error).__name__}: {error}")
    return None


def correction(problem: str) -> str:
    return f"That answer cannot be used: {problem}. Answer again, with only the JSON."


def conclude(change: Change, text: str, typed: Typed) -> bool:
    """Decide the Run's ending, unless the model has more to answer."""
    run = change.run
    if run.steering:
        change.apply_steering()
        return False
    if typed.problem:
        run.misfits += 1
        if run.misfits <= MAX_MISFITS:
            change.note(correction(typed.problem))
            return False
        change.end(failed("execution_failed", f"The model's answer never fit output_type: {typed.problem}."))
    change.end(Completed(outcome=Outcome(message=text, payload=typed.value)))
    return True
