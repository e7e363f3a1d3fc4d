"""An answer's schema as a provider's structured output takes it.

Every value of a translated schema has the shape of the original, so the reply needs no converting. Bounds and patterns
are dropped, as providers disagree on them; the prompt has them, and the caller checks them. A schema is declined if
the translation would keep the model from saying something that the original asks for.
"""

import functools
import json
import math
from dataclasses import dataclass
from typing import Any

from ..domain.shapes import resolve
from .endpoints import Endpoint
from .requests import ModelRequest, encode


@dataclass(frozen=True)
class Rules:
    """The schemas that one provider's structured output accepts."""

    requires_all: bool
    """Whether it enforces a schema only if every property is required."""
    recursion: bool = False
    max_optional: float = math.inf
    max_unions: float = math.inf


RULES = {
    "openai": Rules(requires_all=True, recursion=True),
    "anthropic": Rules(requires_all=False, max_optional=24, max_unions=16),
    "portable": Rules(requires_all=True),
}

# OpenAI's limits. No provider documents higher ones.
_MAX_DEPTH = 10
_MAX_NODES = 5000
_MAX_ENUM_VALUES = 1000
_MAX_ENUM_CHARS = 15_000
_MAX_CHARS = 120_000

_FORMATS = ("date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_SHAPING = {"type", "properties", "required", "items", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
_UNTRANSLATABLE = {
    *("not", "if", "dependencies", "dependentRequired", "dependentSchemas", "patternProperties", "maxProperties"),
    *("prefixItems", "$dynamicRef", "$recursiveRef"),
}


@dataclass(frozen=True)
class NativeOutput:
    """What to ask of the server."""

    schema: dict[str, Any] | None
    """`None` asks only for some JSON object."""
    strict: bool = True

    @property
    def named_schema(self) -> dict[str, Any]:
        """The fields that both of OpenAI's protocols want."""
        return {"name": "answer", "strict": self.strict, "schema": self.schema}


def native_output(request: ModelRequest, endpoint: Endpoint) -> NativeOutput | None:
    row = endpoint.row
    if request.output_schema is None or row.output_format == "none":
        return None
    if request.tools and not row.output_with_tools:  # Most servers then force the answer, so no tool is ever called.
        return None
    if row.output_format == "json_object":
        return NativeOutput(None) if request.output_schema.get("type") == "object" else None
    return _translate(encode(request.output_schema), RULES[row.output_format])


@functools.lru_cache(256)
def _translate(text: bytes, rules: Rules) -> NativeOutput | None:
    root = json.loads(text)
    try:
        try:
            return NativeOutput(_Translation(root, rules, require_all=rules.requires_all).document())
        except _NeedsOptional:
            return NativeOutput(_Translation(root, rules, require_all=False).document(), strict=False)
    except (_Declined, RecursionError):
        return None


class _Declined(Exception):
    """The provider cannot express this schema."""


class _NeedsOptional(Exception):
    """A property has no value that means "absent", so requiring it would make the model invent one."""


class _Translation:
    """One pass over a schema. References are replaced by their targets, unless they are recursive."""

    def __init__(self, root: dict[str, Any], rules: Rules, *, require_all: bool) -> None:
        self._root, self._rules, self._require_all = root, rules, require_all
        self._expanding: list[str] = []
        self._recursive: list[str] = []
        self._nodes = self._enum_values = self._optional = self._unions = 0

    def document(self) -> dict[str, Any]:
        schema = self._node(self._root, 1)
        definitions = {}
        for number, reference in enumerate(self._recursive):  # The list may grow meanwhile.
            definitions[f"node{number}"] = self._node({"$ref": reference}, 1)
        if definitions:
            schema["$defs"] = definitions
        too_complex = self._optional > self._rules.max_optional or self._unions > self._rules.max_unions
        too_large = self._enum_values > _MAX_ENUM_VALUES or len(json.dumps(schema)) > _MAX_CHARS
        if schema.get("type") != "object" or too_complex or too_large:
            raise _Declined
        return schema

    def _node(self, schema: Any, depth: int) -> dict[str, Any]:
        self._nodes += 1
        if not isinstance(schema, dict) or _UNTRANSLATABLE & schema.keys() or self._nodes > _MAX_NODES:
            raise _Declined
        result = self._shape(schema, depth)
        if isinstance(schema.get("description"), str) and "$ref" not in result:
            result["description"] = schema["description"]
        return result

    def _shape(self, schema: dict[str, Any], depth: int) -> dict[str, Any]:
        keywords = (_SHAPING & schema.keys()) - {"type"}
        if keywords == {"$ref"}:
            return self._reference(schema["$ref"], depth)
        if keywords == {"allOf"} and len(schema["allOf"]) == 1:
            return self._node(schema["allOf"][0], depth)
        if keywords in ({"anyOf"}, {"oneOf"}):
            return self._union([self._node(branch, depth) for branch in schema[keywords.pop()]])
        if keywords & {"$ref", "allOf", "anyOf", "oneOf"}:
            raise _Declined
        if keywords & {"enum", "const"}:
            return self._literals([schema["const"]] if "const" in schema else schema["enum"])
        kinds = schema.get("type") or ("object" if "properties" in schema else [])
        kinds = kinds if isinstance(kinds, list) else [kinds]
        return self._union([self._typed(kind, schema, depth) for kind in kinds])

    def _reference(self, reference: str, depth: int) -> dict[str, Any]:
        if reference in self._expanding:
            if not self._rules.recursion:
                raise _Declined
            if reference not in self._recursive:
                self._recursive.append(reference)
            return {"$ref": f"#/$defs/node{self._recursive.index(reference)}"}
        self._expanding.append(reference)
        result = self._node(resolve(self._root, reference), depth)
        self._expanding.pop()
        return result

    def _union(self, branches: list[dict[str, Any]]) -> dict[str, Any]:
        if not branches:  # Any value at all, or none.
            raise _Declined
        if len(branches) == 1:
            return branches[0]
        self._unions += 1
        return {"anyOf": branches}

    def _literals(self, values: list[Any]) -> dict[str, Any]:
        by_type: dict[str, list[Any]] = {}
        for value in values:
            if type(value) not in _SCALARS:
                raise _Declined
            by_type.setdefault(_SCALARS[type(value)], []).append(value)
        self._enum_values += len(values)
        if sum(len(str(value)) for value in values) > _MAX_ENUM_CHARS:
            raise _Declined
        return self._union([{"type": kind} | ({} if kind == "null" else {"enum": by_type[kind]}) for kind in by_type])

    def _typed(self, kind: str, schema: dict[str, Any], depth: int) -> dict[str, Any]:
        if kind in ("object", "array") and depth > _MAX_DEPTH:
            raise _Declined
        if kind == "object":
            return self._object(schema, depth)
        if kind == "array":
            return {"type": kind, "items": self._node(schema.get("items"), depth + 1)}
        if kind == "string" and schema.get("format") in _FORMATS:
            return {"type": kind, "format": schema["format"]}
        return {"type": kind}

    def _object(self, schema: dict[str, Any], depth: int) -> dict[str, Any]:
        declared, required = schema.get("properties") or {}, schema.get("required") or []
        # Providers take only closed objects, and closing a mapping would leave it empty.
        is_mapping = schema.get("additionalProperties", not declared) is not False
        if is_mapping or schema.get("unevaluatedProperties", False) is not False or set(required) - declared.keys():
            raise _Declined
        properties = {name: self._node(each, depth + 1) for name, each in declared.items()}
        optional = [name for name in declared if name not in required]
        if not self._require_all:
            self._optional += len(optional)
        elif all(_can_say_nothing(declared[name], properties[name]) for name in optional):
            required = list(declared)
        else:
            raise _NeedsOptional
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _can_say_nothing(original: dict[str, Any], translated: dict[str, Any]) -> bool:
    """Whether an optional property has a value to give when the model has none: null, its default or an empty list."""
    kinds = [branch.get("type") for branch in translated.get("anyOf", [translated])]
    may_be_empty = original.get("type") == "array" and not original.get("minItems")
    return "null" in kinds or original.get("default") is not None or may_be_empty
