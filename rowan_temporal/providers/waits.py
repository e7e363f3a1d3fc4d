"""How long a server asks to be left alone."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_NUMBER = r"\d{1,12}(?:\.\d{1,12})?"
_UNIT = r"(?:ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)(?![a-z])"
_AMOUNT = re.compile(rf"({_NUMBER}) ?({_UNIT})", re.IGNORECASE)
_DURATION = rf"(?:{_NUMBER} ?{_UNIT}(?:,? and |,? )?){{1,3}}"
# A router quotes its upstream's JSON inside a string, so a field's quotes may be escaped.
_FIELD = re.compile(rf'retry_?(?:delay|after)(?:_?(ms|seconds))?[\\"]*: ?[\\"]*({_DURATION}|{_NUMBER})', re.IGNORECASE)
_SENTENCE = re.compile(
    rf"(?:(?:again|retry|retrying|resets?|available) (?:in|after)|wait(?: for)?) (?:about |~)?({_DURATION})",
    re.IGNORECASE,
)


def requested_wait(headers: Mapping[str, str], body: str) -> float | None:
    """Seconds, from a header, else from a field of the body, else from a sentence in it."""
    from_headers = _from_headers(headers)
    if from_headers is not None:
        return from_headers
    if field := _FIELD.search(body):
        unit, value = field.groups()
        return _seconds(value if _AMOUNT.match(value) else value + (unit or "s"))
    sentence = _SENTENCE.search(body)
    return _seconds(sentence[1]) if sentence else None


def _from_headers(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) / scale):
                return max(seconds, 0)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    return None


def _seconds(duration: str) -> float:
    """Reads "13s", "250ms", "1m23.5s" and "2 minutes"."""
    total = 0.0
    for number, unit in _AMOUNT.findall(duration.lower()):
        scale = 0.001 if unit.startswith(("ms", "milli")) else {"s": 1, "m": 60, "h": 3600}[unit[0]]
        total += float(number) * scale
    return total
