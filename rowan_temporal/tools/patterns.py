"""Schemas from pydantic and from MCP servers may use regular expressions that Python's `re` lacks."""

import re
from typing import Any

from ..domain.shapes import HOLD_NAMED_SCHEMAS

_VALUES = ("default", "const", "enum", "examples")
"""Keywords that hold data, in which a key `pattern` means nothing."""


def without_foreign_patterns(schema: Any) -> Any:
    """Only for a schema whose author checks the arguments again, so that the dropped patterns still hold."""
    if isinstance(schema, list):
        return [without_foreign_patterns(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    dropped = []
    if isinstance(pattern := schema.get("pattern"), str) and not _compiles(pattern):
        dropped.append("pattern")
    if isinstance(patterns := schema.get("patternProperties"), dict) and not all(map(_compiles, patterns)):
        dropped += ["patternProperties", "additionalProperties"]
    return {keyword: _inside(keyword, value) for keyword, value in schema.items() if keyword not in dropped}


def _inside(keyword: str, value: Any) -> Any:
    if keyword in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
        return {name: without_foreign_patterns(schema) for name, schema in value.items()}
    return value if keyword in _VALUES else without_foreign_patterns(value)


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True
