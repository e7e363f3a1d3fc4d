"""Finding a Run's `output_type` on a worker, so that its validators can run there. Nothing is ever imported for it."""

import sys
import threading
import types
import typing
from typing import Any

from pydantic import TypeAdapter

from .lru import Lru
from .records import Record
from .schemas import checked_output_type, checked_schema
from .values import new_id

_PROCESS = new_id("process")
_UNION = "union"
_given: Lru[str, Any] = Lru(1024)
"""The types that this process was given. Some have no name to be found by, such as a class made in a function."""
_lock = threading.Lock()


class TypeRef(Record):
    """How to find a type again."""

    name: Any = None
    """`module:qualified.name`, or for a generic such as `list[Invoice]` a list of its origin's and its arguments'."""
    key: str | None = None
    """Finds it in the process that was given it."""


def refer_to(output_type: Any) -> TypeRef | None:
    """`None` for a JSON Schema, which has no validators."""
    if output_type is None or isinstance(output_type, dict):
        return None
    key = f"{_PROCESS}/{id(output_type)}"
    with _lock:
        _given.put(key, output_type)
    return TypeRef(name=_name_of(output_type), key=key)


def find_type(ref: TypeRef, schema: dict[str, Any]) -> TypeAdapter[Any] | None:
    """The type, if this process has it. One of the same name with another schema is not it."""
    with _lock:
        given = _given.get(ref.key or "")
    try:
        found = _look_up(ref.name) if given is None else given
        is_same = schema == checked_output_type(found) or schema == checked_schema(found, "output_type")
        return TypeAdapter(found) if is_same else None
    except (LookupError, TypeError, ValueError):
        return None


def _name_of(output_type: Any) -> Any:
    origin, arguments = typing.get_origin(output_type), typing.get_args(output_type)
    if output_type is types.NoneType:
        return "types:NoneType"
    if origin is None:
        name = getattr(output_type, "__qualname__", None) or getattr(output_type, "__name__", None)
        return name and f"{output_type.__module__}:{name}"
    return [_UNION if origin in (typing.Union, types.UnionType) else _name_of(origin), *map(_name_of, arguments)]


def _look_up(name: Any) -> Any:
    """Raises `LookupError` or `TypeError` if there is no such type here."""
    if isinstance(name, list):
        origin: Any = typing.Union if name[0] == _UNION else _look_up(name[0])
        return origin[tuple(map(_look_up, name[1:]))]
    module, _, path = str(name).partition(":")
    found: Any = sys.modules[module]
    for part in path.split("."):
        found = vars(found)[part]  # Not getattr, with which a module may import on demand.
    return found
