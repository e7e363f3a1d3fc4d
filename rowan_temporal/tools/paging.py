"""The one rule for how much text a model sees at once, and how it gets the rest."""

import functools
import io
import itertools
import sys
from typing import BinaryIO

from ..domain.calls import ToolError
from ..domain.values import clean, dumps

MAX_SHOWN_BYTES = 50_000
MAX_LINE_CHARS = 5_000
"""A longer line counts as several, so that an offset can reach any part of it."""
RESULT_SCHEME = "result://"


def cut(text: str, call_id: str) -> str | None:
    """What the model sees of a result that is too long, or `None` if it sees it all."""
    start = clean(text[: MAX_SHOWN_BYTES + 1]).encode()
    return None if len(start) <= MAX_SHOWN_BYTES else page(io.BytesIO(start), RESULT_SCHEME + call_id)


def page(source: BinaryIO, path: str, offset: int = 1, limit: int | None = None) -> str:
    """The lines from `offset` on that fit, then a note on how to continue if there are more. Closes `source`."""
    shown: list[str] = []
    size = 0
    with io.TextIOWrapper(source, encoding="utf-8", errors="replace", newline="\n") as text:
        lines = iter(functools.partial(text.readline, MAX_LINE_CHARS), "")
        for line in itertools.islice(lines, min(offset - 1, sys.maxsize), None):
            length = len(line.encode())
            if len(shown) == limit or size + length > MAX_SHOWN_BYTES:
                break
            shown.append(line)
            size += length
        else:
            if not shown and offset > 1:
                raise ToolError(f"{path} ends before line {offset}. Use a smaller offset.")
            return "".join(shown)
    while size + len((note := _note(path, offset + len(shown), shown[-1])).encode()) > MAX_SHOWN_BYTES:
        size -= len(shown.pop().encode())
    return "".join(shown) + note


def _note(path: str, offset: int, last: str) -> str:
    where = "here" if last.endswith("\n") else "inside a long line"
    return f"\n[Cut {where}. For the rest, call read with path={dumps(path)} and offset={offset}.]"
