"""The JSON Schema keywords that are checked differently here than by `jsonschema`: exact numbers, and strings."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

from jsonschema import ValidationError, validators
from jsonschema.protocols import Validator

from .arguments import unusable_number
from .formats import has_format, is_timestamp
from .numbers import TOO_LONG, as_decimal, checked_decimal, is_huge_number, is_plain_decimal, loads_exact
from .shapes import decimal_members

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors]

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


class _Number(Decimal):
    """A decimal that messages show as a plain number."""

    def __repr__(self) -> str:
        return str(self)


class _Misreading(ValidationError):
    """pydantic would accept this string, but read it as something that it does not say."""


@functools.cache
def exact_validator(draft: type[Validator], formats: bool, for_pydantic: bool) -> type[Validator]:
    usual = draft.VALIDATORS
    keywords: dict[str, Any] = {name: functools.partial(_bound, usual[name]) for name in _BOUNDS if name in usual}
    keywords["multipleOf"] = _multiple_of
    if "anyOf" in usual:
        keywords["anyOf"] = functools.partial(_any_of, _first_of if for_pydantic else usual["anyOf"], for_pydantic)
    if formats:
        keywords["format"] = _format
    elif for_pydantic:
        keywords["format"] = _no_timestamp
    if for_pydantic:
        keywords["contentSchema"] = _content_schema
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
    if errors := list(_no_timestamp(validator, name, value, schema)):
        yield from errors
    elif isinstance(value, str) and not has_format(value, name):
        yield ValidationError(f"{value[:200]!r} is not a valid {name}")


def _no_timestamp(validator: Validator, name: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and is_timestamp(value, name):
        yield _Misreading(f"{value[:200]!r} is not a valid {name}. Write it in ISO 8601, with separators")


def _content_schema(validator: Any, content: Any, value: Any, schema: Any) -> Errors:
    """pydantic reads the string of a `Json[…]` itself, and every fraction in it as a float."""
    if not isinstance(value, str) or schema.get("contentMediaType") != "application/json":
        return
    try:
        parsed = loads_exact(value)
    except ValueError as error:
        yield ValidationError(f"it does not hold JSON ({error})")
        return
    if problem := unusable_number({}, parsed):
        yield _Misreading(f"in its JSON, {problem}")
    else:
        yield from validator.descend(parsed, content)


def _first_of(validator: Any, members: list[Any], value: Any, schema: Any) -> Errors:
    """As `anyOf`, but in order: for `datetime | str`, pydantic takes "20270201" as a date before it tries `str`."""
    failures: list[ValidationError] = []
    for index, member in enumerate(members):
        errors = list(validator.descend(value, member, schema_path=index))
        if all(isinstance(error, _Misreading) for error in errors):
            yield from errors
            return
        failures += errors
    yield ValidationError(f"{value!r} is not valid under any of the given schemas", context=failures)


def _any_of(usual: Keyword, for_pydantic: bool, validator: Any, members: list[Any], value: Any, schema: Any) -> Errors:
    """pydantic gives a `Decimal` its bounds as a number and its digits as a string. Either spelling must obey both."""
    if for_pydantic and isinstance(value, str) and is_huge_number(value) and decimal_members(members):
        yield ValidationError(TOO_LONG)
        return
    number = _spelled_number(validator, value)
    decimals = [] if number is None else decimal_members(members)
    if for_pydantic and decimals:
        for member in members:
            if isinstance(member, dict) and "format" in member:
                yield from _no_timestamp(validator, member["format"], value, member)
    if number is None or not decimals:
        yield from usual(validator, members, value, schema)
        return
    failures = [list(_decimal_errors(validator, number, bounds, digits)) for bounds, digits in decimals]
    if for_pydantic and isinstance(value, str) and not is_plain_decimal(value):
        failures = [[ValidationError(f"{value[:200]!r} is not a plain number. Use the digits 0 to 9 and a point")]]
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
