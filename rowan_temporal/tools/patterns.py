"""Schemas from pydantic and from MCP servers may use regular expressions that Python's `re` lacks."""

import re
from typing import Any


def without_foreign_patterns(schema: Any) -> Any:
    """Only for a schema whose author checks the arguments again, so that the dropped patterns still hold."""
    if isinstance(schema, list):
        return [without_foreign_patterns(item) for item in schema]
    if isinstance(schema, dict):
        return {
            key: without_foreign_patterns(value)
            for key, value in schema.items()
            if key != "pattern" or not isinstance(value, str) or _compiles(value)
        }
    return schema


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True
