"""Numbers that keep their value, although JSON is read into binary floats.

A float stands for the decimal that it prints as, so 19.99 is 19.99. That covers every number of up to 15 digits.
"""

import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

MAX_DIGITS = 4000
"""For a number written out in full. Python and pydantic read no integer of over 4,300 digits."""
TOO_LONG = f"a number may have at most {MAX_DIGITS:,} digits, when written out in full"

_MARK = "$number"
_LITERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_PLAIN_DECIMAL = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


class HugeNumber(ValueError):
    """A number such as 1e999999999, with which one calculation could take minutes and gigabytes."""

    def __str__(self) -> str:
        return TOO_LONG


def loads_exact(text: str) -> Any:
    """Read a model's JSON without rounding. It raises `ValueError` for bad JSON, NaN, infinity or a huge number.

    Integers, and numbers that a float holds, come out as from `json.loads`. Any other number becomes the marker
    `{"$number": "1.000000000000000001"}`. That is plain JSON, so it survives being checked, hashed and stored.

    `read_arguments` then replaces the marker, most often by the string `"1.000000000000000001"`. A marker that it has
    to leave is refused before the call runs. Either is written back to a provider as the JSON that it is.

    Raw control characters in strings are accepted, since models write them.
    """
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def marked_digits(value: Any) -> str | None:
    """The number in a marker from `loads_exact`, or `None` for any other value."""
    if isinstance(value, dict) and len(value) == 1 and is_long_number(digits := value.get(_MARK)):
        return str(digits)
    return None


def is_long_number(value: Any) -> bool:
    """Whether this is the text of a JSON number that a float would round."""
    if not isinstance(value, str) or not _LITERAL.fullmatch(value):
        return False
    try:
        return checked_decimal(value) != as_decimal(float(value))
    except ValueError:
        return False


def is_huge_number(text: str) -> bool:
    """Whether `Decimal` would read this as a number that is too long to calculate with."""
    try:
        checked_decimal(text)
    except ValueError as error:
        return isinstance(error, HugeNumber)
    return False


def is_plain_decimal(text: str) -> bool:
    """`Decimal` reads more than this: underscores, spaces around the number, and the digits of any script."""
    return bool(_PLAIN_DECIMAL.fullmatch(text))


def as_decimal(number: int | float | Decimal) -> Decimal:
    return Decimal(repr(number)) if isinstance(number, float) else Decimal(number)


def checked_decimal(text: str) -> Decimal:
    """A finite number that is small enough to calculate with. Anything else raises `ValueError`."""
    try:
        number = Decimal(text)
    except InvalidOperation:  # JSON allows a larger exponent than Decimal does.
        raise (HugeNumber() if _LITERAL.fullmatch(text) else ValueError("it is not a number")) from None
    if not number.is_finite():
        raise ValueError("it is not a finite number")
    if len(text) > MAX_DIGITS or abs(number.adjusted()) >= MAX_DIGITS:
        raise HugeNumber
    return number


def _read_fraction(text: str) -> float | dict[str, str]:
    number = float(text)
    is_short = len(text) <= 15 and "e" not in text and "E" not in text
    return number if is_short or checked_decimal(text) == as_decimal(number) else {_MARK: text}


def _read_integer(text: str) -> int:
    if len(text) > MAX_DIGITS:
        raise HugeNumber
    return int(text)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(
    parse_float=_read_fraction, parse_int=_read_integer, parse_constant=_refuse_constant, strict=False
)
