"""How a tool's parameters are written as JSON Schema."""

import contextlib
import math
import typing
from typing import Any

from pydantic.json_schema import JsonSchemaValue
from pydantic_core import core_schema

from ..domain.schemas import ExactBounds
from .annotations import joined, notes_in


class LeanSchema(ExactBounds):
    """Leaves out what costs tokens on every request and tells the model nothing, and keeps what does tell it."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        generated = super().default_schema(schema)
        default = generated.get("default")
        if default is None or (isinstance(default, float) and not math.isfinite(default)):
            generated.pop("default", None)
        return generated

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        """The format says that a number may be rounded, which a plain `number` may not."""
        return {**super().float_schema(schema), "format": "double"}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        generated = _closed(super().model_schema(schema))
        for name, field in schema["cls"].model_fields.items():
            describe(generated, field.alias or name, notes_in(field.metadata))
        return generated

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return _with_notes(_closed(super().dataclass_schema(schema)), schema["cls"])

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        generated = _closed(super().typed_dict_schema(schema))
        return _with_notes(generated, schema["cls"]) if "cls" in schema else generated


def describe(schema: JsonSchemaValue, name: str, note: str | None) -> None:
    """Add a note to the description of a property, unless that says it already."""
    described = schema.get("properties", {}).get(name)
    if note and described is not None and note not in described.get("description", ""):
        described["description"] = joined(described.get("description"), note)


def _closed(generated: JsonSchemaValue) -> JsonSchemaValue:
    """pydantic would drop an unknown key that a person has approved. A type that keeps extras has said so already."""
    if "properties" in generated:
        generated.setdefault("additionalProperties", False)
    return generated


def _with_notes(generated: JsonSchemaValue, owner: Any) -> JsonSchemaValue:
    with contextlib.suppress(NameError):  # pydantic finds some local names that `typing` does not.
        for name, hint in typing.get_type_hints(owner, include_extras=True).items():
            is_wrapped = typing.get_origin(hint) in (typing.Required, typing.NotRequired)
            annotated = typing.get_args(hint)[0] if is_wrapped else hint
            describe(generated, name, notes_in(getattr(annotated, "__metadata__", ())))
    return generated
