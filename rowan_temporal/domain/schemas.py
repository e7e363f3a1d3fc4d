"""Checking values against JSON Schema."""

import functools
import json
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter

from .errors import InvalidArgument
from .values import checked_json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def checked_schema(schema: Any, what: str) -> dict[str, Any]:
    """A JSON Schema, or the schema of a type that pydantic knows."""
    from jsonschema import SchemaError

    try:
        plain = checked_json(schema if isinstance(schema, dict) else TypeAdapter(schema).json_schema(), what)
        _validator(json.dumps(plain))
    except (SchemaError, PydanticUserError) as error:
        raise InvalidArgument(f"{what} is neither a valid JSON Schema nor a pydantic type: {error.message}") from None
    return dict(plain)


def misfit(schema: dict[str, Any], value: Any) -> str | None:
    """Why the value does not fit, or `None` if it does."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(_validator(json.dumps(schema)).iter_errors(value))
    except Unresolvable as missing:
        return f"the schema refers to {missing.ref}, which it does not define"
    return None if error is None else f"{error.json_path}: {error.message[:500]}"


@functools.lru_cache(1024)
def _validator(text: str) -> "Validator":
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    schema = json.loads(text)
    kind = validator_for(schema, Draft202012Validator)
    kind.check_schema(schema)
    return kind(schema, registry=Registry())  # An empty registry never fetches a remote $ref.
