"""A tool's parameters in a form that servers take. The runtime still checks arguments against the whole schema."""

import functools
import json
from collections.abc import Iterator
from typing import Any

from ..domain.resources import ToolSpec
from ..domain.shapes import HOLD_NAMED_SCHEMAS, resolve
from .requests import encode

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_COMBINATIONS, "$ref", "$schema", "enum", "const", "not")
_HOLD_SCHEMAS = {
    *_COMBINATIONS,
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "not", "if", "then", "else"),
}


def parameters(tool: ToolSpec) -> dict[str, Any]:
    """A plain object whose arrays all have `items`. The result is shared, so do not change it."""
    return _parameters(encode(tool.parameters))


@functools.lru_cache(1024)
def _parameters(text: bytes) -> dict[str, Any]:
    root = json.loads(text)
    properties: dict[str, Any] = {}
    required: list[str] = []
    for branch, always in _branches(root, root, set(), always=True):
        for name, value in (branch.get("properties") or {}).items():
            known = properties.setdefault(name, value)
            if known != value:
                properties[name] = {"anyOf": [known, value]}
        if always:
            required += [name for name in branch.get("required") or () if name not in required]
    schema = {keyword: value for keyword, value in root.items() if keyword not in _REFUSED_AT_THE_TOP}
    schema |= {"type": "object", "properties": properties} | ({"required": required} if required else {})
    return dict(_with_items(schema))


def _branches(
    schema: Any, root: dict[str, Any], seen: set[int], *, always: bool
) -> Iterator[tuple[dict[str, Any], bool]]:
    """Each schema that describes the top object, and whether it holds for every call or is one of several choices."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    yield schema, always
    yield from _branches(resolve(root, schema.get("$ref")), root, seen, always=always)
    for keyword in _COMBINATIONS:
        for branch in schema.get(keyword) or ():
            yield from _branches(branch, root, seen, always=always and keyword == "allOf")


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLD_SCHEMAS:
            result[keyword] = _with_items(value)
        elif keyword in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            result[keyword] = {name: _with_items(each) for name, each in value.items()}
    kind = result.get("type")
    if "array" in (kind if isinstance(kind, list) else [kind]) and not isinstance(result.get("items"), dict):
        if isinstance(result.get("items"), list):  # A tuple, as drafts before 2020 write it.
            result["prefixItems"] = result["items"]
        result["items"] = {}
    return result
