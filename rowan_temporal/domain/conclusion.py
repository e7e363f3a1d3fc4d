"""Deciding whether a Run is complete, and reading typed results out of a model's text."""

import json
import re
from typing import Any

from .boundaries import Completed, Outcome, failed
from .change import Change
from .schemas import misfit
from .values import checked_json, dumps

MAX_MISFITS = 3

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)\n```", re.DOTALL)


def schema_instruction(schema: dict[str, Any]) -> str:
    return f"Give your final answer as JSON only, fitting this JSON Schema:\n{dumps(schema)}"


def read_typed(text: str, schema: dict[str, Any]) -> tuple[Any, str | None]:
    """The value in a reply, and why it cannot be used."""
    blocks = _FENCED.findall(text)
    try:
        value = checked_json(json.loads(blocks[0] if len(blocks) == 1 else text), "The answer")
    except (ValueError, RecursionError) as error:
        return None, f"it is not JSON ({error})"
    return value, misfit(schema, value)


def correction(problem: str) -> str:
    return f"That answer cannot be used: {problem}. Answer again, with only the JSON."


def conclude(change: Change, text: str, payload: Any = None) -> bool:
    """Decide the Run's ending, unless the model has more to answer."""
    run = change.run
    if run.steering:
        change.apply_steering()
        return False
    if run.output_schema is not None and (payload is None or misfit(run.output_schema, payload)):
        payload, problem = read_typed(text, run.output_schema)
        if problem:
            run.misfits += 1
            if run.misfits <= MAX_MISFITS:
                change.note(correction(problem))
                return False
            change.end(failed("execution_failed", f"The model's answer never fit output_type: {problem}."))
    change.end(Completed(outcome=Outcome(message=text, payload=payload)))
    return True
