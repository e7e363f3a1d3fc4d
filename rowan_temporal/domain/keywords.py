"""The JSON Schema keywords that are checked differently here than by `jsonschema`: numbers exactly, and formats."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

from jsonschema import ValidationError, validators
from jsonschema.protocols import Validator

from .formats import has_format
from .numbers import as_decimal, checked_decimal
from .shapes import decimal_members

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors]

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


class _Number(Decimal):
    """A decimal that messages show as a plain number."""

    def __repr__(self) -> str:
        return str(self)


@functools.cache
def exact_validator(draft: type[Validator], formats: bool) -> type[Validator]:
    usual = draft.VALIDATORS
    keywords: dict[str, Any] = {name: functools.partial(_bound, usual[name]) for name in _BOUNDS if name in usual}
    keywords["multipleOf"] = _multiple_of
    if "anyOf" in usual:
        keywords["anyOf"] = functools.partial(_any_of, usual["anyOf"])
    if formats:
        keywords["format"] = _format
    extended: type[Validator] = validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
    return extended


def _is_finite_number(validator: Validator, value: Any) -> bool:
    return validator.is_type(value, "number") and as_decimal(value).is_finite()


def _bound(usual: Keyword, validator: Validator, limit: Any, value: Any, schema: Any) -> Errors:
    if _is_finite_number(validator, value):
        limit, value = _Number(as_decimal(limit)), _Number(as_decimal(value))
    return usual(validator, limit, value, schema)


def _multiple_of(validator: Validator, step: Any, value: Any, schema: Any) -> Errors:
    if _is_finite_number(validator, value) and Fraction(as_decimal(value)) % Fraction(as_decimal(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _format(validator: Validator, name: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and not has_format(value, name):
        yield ValidationError(f"{value[:200]!r} is not a valid {name}")


def _any_of(usual: Keyword, validator: Any, members: list[Any], value: Any, schema: Any) -> Errors:
    """pydantic gives a `Decimal` its bounds as a number and its digits as a string. Either spelling must obey both."""
    number = _spelled_number(validator, value)
    decimals = [] if number is None else decimal_members(members)
    if number is None or not decimals:
        yield from usual(validator, members, value, schema)
        return
    failures = [list(_decimal_errors(validator, number, bounds, digits)) for bounds, digits in decimals]
    others = [member for member in members if not any(member is part for pair in decimals for part in pair)]
    if all(failures) and not any(validator.evolve(schema=other).is_valid(value) for other in others):
        yield from failures[0]


def _spelled_number(validator: Validator, value: Any) -> _Number | None:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return _Number(checked_decimal(value))
    return _Number(as_decimal(value)) if _is_finite_number(validator, value) else None


def _decimal_errors(validator: Any, number: _Number, bounds: dict[str, Any], digits: dict[str, Any]) -> Errors:
    yield from validator.descend(number, bounds)
    if "pattern" in digits and not re.search(digits["pattern"], f"{number:f}"):
        yield ValidationError(f"{number} has too many digits, in all or after the point: {digits['pattern']}")
