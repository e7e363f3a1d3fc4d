"""Turning whatever a user's function returns into JSON that a model can read."""

import dataclasses
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from pydantic_core import to_json

CUT = "[There was more, which was left out.]"

_INTERRUPTED = "[Reading the rest raised"
_ADDRESS = re.compile(r"( object)? at 0x[0-9a-fA-F]+")
_MAX_INTEGER_BITS = 13_000
"""JSON readers refuse an integer of over 4,300 digits."""
_ITEM_SIZE = 16
"""What each value counts for, beside its text."""


class Converter:
    """Converts one value. A part that cannot be converted becomes a note, and the rest is kept."""

    def __init__(self, *, max_depth: int, max_size: int) -> None:
        self._max_depth = max_depth
        self._room = max_size
        """Once this is used up, no more is read from what may be endless: iterators, and objects' attributes."""
        self._enclosing: set[int] = set()
        self._has_cycle = False

    def convert(self, value: Any) -> Any:
        self._room -= _ITEM_SIZE
        kind = type(value)
        if kind is str:
            self._room -= len(value)
            return value
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() <= _MAX_INTEGER_BITS else str(Decimal(value))
        if kind is float:
            return value if math.isfinite(value) else None
        if id(value) in self._enclosing:
            self._has_cycle = True
            return f"<the {kind.__name__} that contains this>"
        if self._has_cycle and self._room <= 0:  # The paths through a graph may be past counting.
            return CUT
        if len(self._enclosing) >= self._max_depth:
            return f"<{kind.__name__} that is nested too deeply>"
        self._enclosing.add(id(value))
        try:
            return self._compound(value)
        except Exception:
            return f"<{kind.__name__} that cannot be written as JSON>"
        finally:
            self._enclosing.remove(id(value))

    def _compound(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.convert(str.__str__(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return self.convert(bytes(value).decode(errors="backslashreplace"))
        if (pairs := _named_values(value)) is not None:
            return self._object(pairs)
        if isinstance(value, list | tuple | set | frozenset):
            return [self.convert(item) for item in value]
        if isinstance(value, Iterator):
            return self._drain(value)
        if hasattr(type(value), "tolist"):  # The arrays and numbers of numpy and its like.
            return self.convert(value.tolist())
        return self._through_pydantic(value)

    def _through_pydantic(self, value: Any) -> Any:
        """pydantic knows its own models, and the standard library's dates, decimals, enums and paths."""

        def unknown(part: Any) -> Any:
            return self._unknown(part) if part is value else self.convert(part)

        try:
            written = to_json(value, inf_nan_mode="null", fallback=unknown)
        except ValueError:  # Bad bytes or a lone surrogate somewhere inside: convert the parts one by one.
            return self._object(_attributes(value)) or self._unknown(value)
        return self.convert(json.loads(written))

    def _unknown(self, value: Any) -> Any:
        has_own_text = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
        if isinstance(value, Iterable) and not has_own_text:
            return self._drain(value)
        text = str(value)
        if not (text.startswith("<") and _ADDRESS.search(text)):
            return text
        attributes = self._object(_attributes(value)) if self._room > 0 else None
        return attributes or _ADDRESS.sub("", text)

    def _object(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        repeats: dict[str, int] = {}
        for key, item in pairs:
            name = first = key if type(key) is str else self._name(key)
            while name in converted:  # Two columns of a join may have one name.
                repeats[first] = repeats.get(first, 1) + 1
                name = f"{first} ({repeats[first]})"
            converted[name] = self.convert(item)
        return converted

    def _name(self, key: Any) -> str:
        try:
            [name] = json.loads(to_json({key: None}, fallback=str))
        except (ValueError, TypeError):
            name = self.convert(key)
        return str(name)

    def _drain(self, items: Iterable[Any]) -> list[Any]:
        converted: list[Any] = []
        try:
            for item in items:
                if self._room <= 0:
                    return [*converted, CUT]
                converted.append(self.convert(item))
        except Exception as error:
            converted.append(interrupted(error))
        return converted


def interrupted(error: Exception) -> str:
    """What stands in a list for the items that an iterator failed to give."""
    return f"{_INTERRUPTED} {type(error).__name__}: {error}]"


def was_interrupted(converted: Any) -> bool:
    """Whether an iterator raised while this was being converted."""
    if isinstance(converted, list | dict):
        return any(map(was_interrupted, converted.values() if isinstance(converted, dict) else converted))
    return isinstance(converted, str) and converted.startswith(_INTERRUPTED)


def _named_values(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values in a mapping, a database row or a plain dataclass. Anything else gives `None`."""
    kind = type(value)
    if isinstance(value, Mapping):
        return value.items()
    if kind is list or hasattr(kind, "__pydantic_serializer__"):
        return None
    if dataclasses.is_dataclass(kind):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Sequence) and hasattr(kind, "_fields"):  # A named tuple, or SQLAlchemy's row.
        return zip(value._fields, value, strict=True)  # type: ignore[attr-defined]
    if not (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):
        return None
    if hasattr(kind, "items"):
        return list(value.items())
    names = list(value.keys())
    return zip(names, value if isinstance(value, Sequence) else [value[name] for name in names], strict=True)


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """The public data of an object."""
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    names = dict.fromkeys([*getattr(value, "__dict__", ()), *slots])
    return [(name, getattr(value, name)) for name in names if not name.startswith("_") and hasattr(value, name)]
