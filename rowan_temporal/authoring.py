"""Sorting frontmatter into fields and metadata, for editors and linters. It loads nothing but `domain`."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

DefinitionKind = Literal["agent-definition", "phase"]
ProblemCode = Literal[
    "metadata_not_mapping", "duplicate_key", "known_key_in_metadata", "non_json_value", "unknown_kind"
]

KNOWN_KEYS: dict[DefinitionKind, tuple[str, ...]] = {
    "agent-definition": ("name", "description", "prompt", "tools", "skills", "contexts", "phases", "agents", "model"),
    "phase": ("name", "description", "tools", "skills", "target", "input", "model", "isolated", "version"),
}


@dataclass(frozen=True)
class Problem:
    code: ProblemCode
    key: str
    message: str

    @property
    def fatal(self) -> bool:
        """Whether it fails the file. A value that is not JSON is only dropped."""
        return self.code != "non_json_value"


@dataclass(frozen=True)
class NormalizedMetadata:
    fields: dict[str, Any] = field(default_factory=dict)
    """The known keys, in snake_case. Their values are not checked here."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Every other key, spelled as it was written."""
    problems: list[Problem] = field(default_factory=list)


def known_key(key: object, known: Iterable[str]) -> str | None:
    """The one of `known` that `key` spells, in camelCase, kebab-case or snake_case."""
    letters = re.sub(r"[-_\s]", "", key).lower() if isinstance(key, str) else None
    return next((name for name in known if name.replace("_", "") == letters), None)


def normalize_definition_metadata(kind: DefinitionKind, frontmatter: Mapping[str, Any] | None) -> NormalizedMetadata:
    """Keep known keys as fields, and gather the rest, with an explicit `metadata:`, in one flat dict. Never raises."""
    result = NormalizedMetadata()

    def report(code: ProblemCode, key: object, message: str) -> None:
        result.problems.append(Problem(code, str(key), message))

    def entries(mapping: object, key: str) -> list[tuple[Any, Any]]:
        if isinstance(mapping, Mapping):
            return list(mapping.items())
        if mapping is not None:
            report("metadata_not_mapping", key, f"{key} must be a mapping of keys to values")
        return []

    def put(into: dict[str, Any], name: str, key: str, value: Any) -> None:
        if name in into:
            report("duplicate_key", key, f"{name} is given twice; keep one")
        else:
            into[name] = value

    def put_metadata(key: Any, value: Any) -> None:
        if _is_json({key: value}):
            put(result.metadata, key, key, value)
        else:
            report("non_json_value", key, f"{key} cannot be written as JSON, and was dropped")

    if not isinstance(kind, str) or kind not in KNOWN_KEYS:
        report("unknown_kind", "", f"kind must be one of: {', '.join(KNOWN_KEYS)}")
        return result
    known = (*KNOWN_KEYS[kind], "metadata")
    for key, value in entries(frontmatter, "frontmatter"):
        if name := known_key(key, known):
            put(result.fields, name, key, value)
        else:
            put_metadata(key, value)
    for key, value in entries(result.fields.pop("metadata", None), "metadata"):
        if known_key(key, known):
            report("known_key_in_metadata", key, f"{key} has a meaning of its own; move it out of metadata")
        else:
            put_metadata(key, value)
    return result


def _is_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except Exception:  # Cycles, depth, and whatever a foreign object's methods raise.
        return False
