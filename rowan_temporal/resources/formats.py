"""What the frontmatter of a definition, a skill and a phase means."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ..authoring import DefinitionKind, known_key, normalize_definition_metadata
from ..domain.records import Strict, explain
from ..domain.resources import AgentDefinition, Phase, PhaseSelection, Skill
from ..domain.values import dumps
from .frontmatter import BadFile, Document

R = TypeVar("R", bound=Strict)

# A name, with Claude Code's optional rule, as in `Bash(git diff:*)`.
_TOOL = re.compile(r"[\w*][\w.*/-]*+(?::[\w.*/-]++)*+(?:\((?:[^()]|\([^()]*+\))*+\))?")


def to_skill(document: Document, name: str, path: Path) -> Skill:
    """Skills are written for many tools, so no key beside these two can fail one."""
    fields: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    for key, value in (document.frontmatter or {}).items():
        if field := known_key(key, ("name", "description")):
            fields[field] = value
        elif key == "metadata" and isinstance(value, dict | None):
            metadata |= value or {}
        else:
            metadata.setdefault(key, value)
    given = {"content": document.body, "path": path, "metadata": metadata}
    return _validated(Skill, document, {"name": name, **_read_fields(document, fields), **given})


def to_definition(document: Document, name: str) -> AgentDefinition:
    fields = _settings("agent-definition", document)
    if document.body and fields.get("prompt"):
        raise BadFile(_line(document, "prompt"), "the body is the prompt; remove the body or the prompt key")
    body = {"prompt": document.body} if document.body else {}
    return _validated(AgentDefinition, document, {"name": name, **fields, **body})


def to_phase(document: Document, name: str) -> Phase:
    return _validated(Phase, document, {"name": name, **_settings("phase", document), "content": document.body})


def _settings(kind: DefinitionKind, document: Document) -> dict[str, Any]:
    normalized = normalize_definition_metadata(kind, document.frontmatter)
    for problem in normalized.problems:
        if problem.fatal:
            line = document.lines.get(problem.key) or _line(document, "metadata")
            raise BadFile(line, f"{problem.code}: {problem.message}")
    metadata: dict[str, Any] = {}
    for key, value in normalized.metadata.items():
        if name := known_key(key, ["disallowed_tools"]):
            metadata.setdefault(name, []).extend(_read(document, name, _denied_tools, value))
        else:
            metadata[key] = value
    return {**_read_fields(document, normalized.fields), "metadata": metadata}


def _read_fields(document: Document, fields: dict[str, Any]) -> dict[str, Any]:
    """A blank value counts as left out, except for `tools`, where that would mean every tool."""
    return {
        key: _read(document, key, _READERS[key], value) if key in _READERS else value
        for key, value in fields.items()
        if value is not None or key == "tools"
    }


def _read(document: Document, key: str, reader: Callable[[Any], Any], value: Any) -> Any:
    try:
        return reader(value)
    except ValueError as error:
        raise BadFile(_line(document, key), f"{key} {error}") from None


def _validated(model: type[R], document: Document, fields: dict[str, Any]) -> R:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise BadFile(_line(document, str(error.errors()[0]["loc"][0])), explain(error)) from None


def _line(document: Document, field: str) -> int:
    return next((line for key, line in document.lines.items() if known_key(key, [field])), 1)


def _text(value: Any) -> str:
    if isinstance(value, list | dict | None):
        raise ValueError("must be text; put it in quotes")
    return value.strip() if isinstance(value, str) else dumps(value)


def _names(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict | None) for item in items):
        raise ValueError("must be a list of names")
    names = map(_text, value if isinstance(value, list) else _text(value).split(","))
    return [name for name in names if name]


def _tools(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(
        isinstance(item, str) and _TOOL.search(item) and not _TOOL.sub("", item).strip(", \t\n") for item in items
    ):
        raise ValueError("must be a list of names, such as `Read, Bash`, or [] for none")
    return [name for item in items for name in _TOOL.findall(item)]


def _allowed_tools(value: Any) -> list[str] | None:
    names = _tools(value)
    return None if names == ["*"] else names


def _denied_tools(value: Any) -> list[str]:
    """A rule on arguments cannot be enforced, so `Bash(rm:*)` denies the whole tool."""
    return [] if value in (None, "") else [name.partition("(")[0] for name in _tools(value)]


def _phase_selection(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {"phase_ids": _names(value)}
    readers = {"entry_phase_id": _text, "phase_ids": _names}
    selection = {known_key(key, PhaseSelection.model_fields) or key: item for key, item in value.items()}
    if len(selection) < len(value):
        raise ValueError("has a key twice; keep one")
    return {key: readers[key](item) if key in readers and item is not None else item for key, item in selection.items()}


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("name", "description", "prompt", "model", "target", "version"), _text),
    **dict.fromkeys(("skills", "contexts", "agents"), _names),
    "tools": _allowed_tools,
    "phases": _phase_selection,
}
