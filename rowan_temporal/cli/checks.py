"""One line of `doctor`'s report."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    """What was checked, and how it went. A `note` is worth knowing, but Runs work in spite of it."""

    check: str
    status: Literal["ok", "note", "fail"]
    detail: str
