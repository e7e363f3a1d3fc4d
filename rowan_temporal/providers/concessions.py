"""Optional fields that a server turns out to refuse, and that its later requests do without.

No table can know whether an account may ask for reasoning summaries, or what a gateway lets through. A call works
without these fields, so a refusal of one must not fail it.
"""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..domain.lru import Lru
from .endpoints import Endpoint
from .errors import ModelError
from .requests import ModelRequest, encode

REMEMBERED_SECONDS = 3600
SUSPECTED_SECONDS = 120
_MAX_REMEMBERED = 4096


@dataclass(frozen=True, eq=False)
class Concession:
    """A change to a provider's row, and the words of an error that calls for it."""

    words: str
    fields: Mapping[str, Any]

    def applied_to(self, endpoint: Endpoint) -> Endpoint:
        return replace(endpoint, row=endpoint.row.model_copy(update=self.fields))


NO_NATIVE_OUTPUT = Concession(
    r"response.?format|text\.format|output_(config|format)|json.?(schema|object|mode|validate)|structured.output"
    r"|grammar|guided|schema_enforcement",
    {"output_format": "none"},
)
_THINKING = (
    r"thinking\.type|reasoning.?effort|(thinking|reasoning)\b.{0,60}(disable|mandatory|support)|budget 0"
    r"|'none' is not supported|support (thinking|reasoning)"
)

# They are tried, and applied, in this order.
_CONCESSIONS = (
    Concession(r"reasoning.summar", {"thinking_summary": False}),
    Concession(r"prompt_cache_key", {"cache_key": False}),
    Concession(r"stream_options", {"stream_usage": False}),
    Concession(r"encrypted.content is not supported", {"reasons": False}),
    Concession(_THINKING, {"thinking_off": "lowest"}),
    Concession(_THINKING, {"thinking_off": "unsaid"}),
    NO_NATIVE_OUTPUT,
)


def candidates(failure: ModelError, *, began: bool) -> Iterator[Concession]:
    """The concessions that may cure a failure. `began` says whether any of the reply had come."""
    if failure.kind in ("rejected", "config", "malformed"):
        yield from (each for each in _CONCESSIONS if re.search(each.words, failure.said, re.IGNORECASE))
    if failure.kind == "rejected" and not began:  # Servers that lack structured output do not all say so.
        yield NO_NATIVE_OUTPUT


class Concessions:
    """What a worker has learnt of its servers. It forgets in time, since accounts get verified and servers upgraded."""

    def __init__(self) -> None:
        self._until: Lru[tuple[Any, ...], dict[Concession, float]] = Lru(_MAX_REMEMBERED)

    def apply(self, endpoint: Endpoint, request: ModelRequest) -> Endpoint:
        learnt = self._until.get(_subject(endpoint, request))
        if learnt:
            for concession in _CONCESSIONS:
                if learnt.get(concession, 0) > time.monotonic():
                    endpoint = concession.applied_to(endpoint)
        return endpoint

    def remember(self, concession: Concession, endpoint: Endpoint, request: ModelRequest, seconds: float) -> None:
        subject = _subject(endpoint, request)
        self._until.put(subject, {**(self._until.get(subject) or {}), concession: time.monotonic() + seconds})


def _subject(endpoint: Endpoint, request: ModelRequest) -> tuple[Any, ...]:
    """A refusal may be about one account, or one schema, so it says nothing of others."""
    return endpoint.origin, hash(endpoint.key), hash(encode(request.output_schema))
