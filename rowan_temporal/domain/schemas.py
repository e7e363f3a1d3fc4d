"""Making JSON Schemas from types, and checking values against them."""

import functools
import json
import math
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from .arguments import unusable_number
from .errors import InvalidArgument
from .numbers import as_decimal
from .values import checked_json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_DECIMAL_BOUNDS = {
    "ge": ("minimum", -math.inf),
    "gt": ("exclusiveMinimum", -math.inf),
    "le": ("maximum", math.inf),
    "lt": ("exclusiveMaximum", math.inf),
}
"""For each of pydantic's bounds, its keyword and the direction in which it loosens."""


class ExactBounds(GenerateJsonSchema):
    """pydantic rounds a `Decimal`'s bounds to floats. Here, that never refuses a value that the type accepts."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        generated = super().decimal_schema(schema)
        number = generated["anyOf"][0]
        number.pop("format", None)  # It was written as a float's schema, which a subclass may mark as such.
        limits: dict[str, Any] = dict(schema)
        for name, (keyword, outwards) in _DECIMAL_BOUNDS.items():
            if keyword in number and (limit := as_decimal(limits[name])) != as_decimal(number[keyword]):
                is_whole = limit == limit.to_integral_value()
                number[keyword] = int(limit) if is_whole else math.nextafter(number[keyword], outwards)
        return generated


class _OutputSchema(ExactBounds):
    """Says all that a `Decimal` takes, for a worker that has only the schema and not the type."""

    def get_decimal_pattern(self, schema: core_schema.DecimalSchema) -> str:
        return self.build_decimal_pattern(schema)


def checked_schema(schema: Any, what: str, generator: type[GenerateJsonSchema] = GenerateJsonSchema) -> dict[str, Any]:
    """A JSON Schema, or the schema of a type that pydantic knows.

    Steps' ids hash the result, so what the default generator makes of a type must stay the same.
    """
    from jsonschema import SchemaError

    try:
        given = schema if isinstance(schema, dict) else TypeAdapter(schema).json_schema(schema_generator=generator)
        plain = checked_json(given, what)
        _validator(json.dumps(plain), True, False)
    except (SchemaError, PydanticUserError) as error:
        raise InvalidArgument(f"{what} is neither a valid JSON Schema nor a pydantic type: {error.message}") from None
    return dict(plain)


def checked_output_type(output_type: Any) -> dict[str, Any]:
    """As `checked_schema`, and a `Decimal` keeps its syntax, `max_digits` and `decimal_places`."""
    return checked_schema(output_type, "output_type", _OutputSchema)


def misfit(schema: dict[str, Any], value: Any, *, formats: bool = True, for_pydantic: bool = False) -> str | None:
    """Why the value does not fit, or `None` if it does. Numbers are compared as the decimals that they print as.

    With `for_pydantic`, the value is to become a Python type, and strings that pydantic would guess at or round do
    not fit: a number for a date, `"1_000"` for a `Decimal`, and a `Json[…]` whose content does not fit.
    """
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    if problem := unusable_number(schema, value):
        return problem
    try:
        error = best_match(_validator(json.dumps(schema), formats, for_pydantic).iter_errors(value))
    except Unresolvable as missing:
        return f"the schema refers to {missing.ref}, which it does not define"
    return None if error is None else f"{error.json_path}: {error.message[:500]}"


@functools.lru_cache(1024)
def _validator(text: str, formats: bool, for_pydantic: bool) -> "Validator":
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    from .keywords import exact_validator

    schema = json.loads(text)
    draft = validator_for(schema, Draft202012Validator)
    draft.check_schema(schema)
    schema.pop("$schema", None)  # Or a reference to the root would go back to that draft's usual keywords.
    exact = exact_validator(draft, formats, for_pydantic)
    return exact(schema, registry=Registry())  # An empty registry never fetches a $ref.
