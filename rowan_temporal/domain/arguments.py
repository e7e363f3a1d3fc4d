"""Reading what a model wrote by the schema that it was given: a call's arguments, or a typed answer.

A number that a float would round (see `loads_exact`) takes its stored form here:

| the schema takes                          | it is stored as                                            |
|-------------------------------------------|------------------------------------------------------------|
| a float (`"format": "double"` or "float") | the nearest float                                          |
| an integer, and it is whole               | an integer                                                 |
| a number, or a `Decimal`                  | the string of its digits, which reaches a tool as a Decimal |
| anything, or no number                    | its marker, which `misfit` refuses                         |
"""

import math
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from .numbers import TOO_LONG, as_decimal, is_huge_number, is_long_number, loads_exact, marked_digits
from .shapes import Shape, kind_of, shape_of
from .values import checked_json

_WHOLE_FLOATS_END = 2**53
"""From here on, `int(a_float)` may not be the number that the float prints as."""


def read_arguments(schema: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    """The arguments as the tool's schema reads them, where it has only one reading. It never raises.

    A string is read as JSON where no such string is allowed, and `null` is left out where a property is optional and
    takes no null. Whatever fits, or has no clear reading, stays as it is. `args` itself is never edited, and is
    returned if nothing changes. Reading the result again changes nothing.
    """
    try:
        read = _Reader().members(shape_of(schema), args)
        return args if read is args else dict(checked_json(read, "The arguments"))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return args  # The schema is malformed, or the result too deep to store. The call's check will refuse it.


def read_json(text: str, schema: dict[str, Any], *, for_pydantic: bool = False) -> Any:
    """A typed answer. It raises `ValueError` if that is not JSON; `misfit` says whether it fits.

    A `Decimal` and an integer are exact. In the schema of a pydantic type, a plain `number` means a float, and is
    rounded to one. In any other schema it may be an amount, so a number that a float would round does not fit.
    """
    value = checked_json(loads_exact(text), "The answer")
    read = _Reader(is_answer=True, numbers_are_floats=for_pydantic).value(shape_of(schema), value)
    return value if read is value else checked_json(read, "The answer")


def with_decimals(schema: dict[str, Any], value: Any) -> Any:
    """A stored value, with a `Decimal` for each string of digits that stands for a number."""
    return _with_decimals(shape_of(schema), value)


def unusable_number(schema: dict[str, Any], value: Any) -> str | None:
    """Where the value has a number that cannot be passed on as it was written, and why."""
    problem = _unusable_number(shape_of(schema), value)
    return problem and f"${problem}"


def _unusable_number(shape: Shape, value: Any) -> str | None:
    if isinstance(value, dict):
        if digits := marked_digits(value):
            return f": {digits[:100]} cannot be passed on exactly here. Use at most 15 digits, or a string if allowed"
        shape = shape.narrowed(value)
        for name, item in value.items():
            if problem := _unusable_number(shape.member(name), item):
                return f".{name[:100]}{problem}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if problem := _unusable_number(shape.item(index), item):
                return f"[{index}]{problem}"
    elif shape.is_decimal and isinstance(value, str) and is_huge_number(value):
        return f": {TOO_LONG}"
    elif shape.is_float and isinstance(value, int) and abs(value) > sys.float_info.max:
        return ": it is too large for a float"
    return None


def _with_decimals(shape: Shape, value: Any) -> Any:
    if shape.is_open:
        return value
    if isinstance(value, dict):
        return _map_members(shape.narrowed(value), value, _with_decimals)
    if isinstance(value, list):
        return _map_items(shape, value, _with_decimals)
    is_number = "number" in shape.kinds and is_long_number(value) and not shape.takes_string(value)
    return Decimal(value) if is_number else value


class _Reader:
    """Walks a value beside its shape. Each method returns the very object that it was given, unless that changes."""

    def __init__(self, *, is_answer: bool = False, numbers_are_floats: bool = False) -> None:
        self._is_answer = is_answer
        """In a typed answer a string stays a string, and no string stands for a number unless the schema takes it."""
        self._numbers_are_floats = numbers_are_floats

    def value(self, shape: Shape, value: Any) -> Any:
        if isinstance(value, str):
            return value if self._is_answer or shape.takes_string(value) else self._unquoted(shape, value)
        if isinstance(value, dict):
            digits = marked_digits(value)
            return self.members(shape, value) if digits is None else self._long_number(shape, digits, value)
        if isinstance(value, list):
            return _map_items(shape, value, self.value) if "array" in shape.kinds else value
        if isinstance(value, float) and abs(value) >= _WHOLE_FLOATS_END and _takes_only_whole_numbers(shape):
            return int(as_decimal(value))
        return value

    def members(self, shape: Shape, value: dict[str, Any]) -> dict[str, Any]:
        shape = shape.narrowed(value)
        if "object" not in shape.kinds:
            return value
        read = _map_members(shape, value, self.value)
        nulls = [name for name, item in read.items() if item is None and "null" not in shape.member(name).kinds]
        left_out = set(filter(shape.is_optional, nulls))
        return {name: item for name, item in read.items() if name not in left_out} if left_out else read

    def _unquoted(self, shape: Shape, text: str) -> Any:
        try:
            parsed = loads_exact(text.lower() if text in ("True", "False") else text)
        except ValueError:
            return text
        if isinstance(parsed, str):
            return text
        read = self.value(shape, parsed)
        if isinstance(read, str):  # The digits of a long number.
            return text if read == text else read
        return read if kind_of(read) in shape.kinds and marked_digits(read) is None else text

    def _long_number(self, shape: Shape, digits: str, marker: dict[str, Any]) -> Any:
        takes_fraction = "number" in shape.kinds and not shape.is_open
        must_stay_number = self._is_answer and not shape.takes_string(digits)
        if shape.is_float or (self._numbers_are_floats and takes_fraction and must_stay_number):
            return float(digits) if math.isfinite(float(digits)) else marker
        number = Decimal(digits)
        if "integer" in shape.kinds and number == number.to_integral_value():
            return int(number)
        return digits if takes_fraction and not must_stay_number else marker


def _takes_only_whole_numbers(shape: Shape) -> bool:
    return "integer" in shape.kinds and "number" not in shape.kinds


def _map_members(shape: Shape, value: dict[str, Any], read: Callable[[Shape, Any], Any]) -> dict[str, Any]:
    changed = {name: new for name, old in value.items() if (new := read(shape.member(name), old)) is not old}
    return value | changed if changed else value


def _map_items(shape: Shape, value: list[Any], read: Callable[[Shape, Any], Any]) -> list[Any]:
    items = [read(shape.item(index), item) for index, item in enumerate(value)]
    return value if all(new is old for new, old in zip(items, value, strict=True)) else items
