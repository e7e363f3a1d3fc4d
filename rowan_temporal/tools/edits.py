"""Applying text replacements to a file's bytes, leaving every other byte as it is."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..domain.calls import ToolError


class _Match(NamedTuple):
    start: int
    end: int
    number: int
    new: bytes


def apply_edits(data: bytes, edits: Sequence[tuple[str, str]]) -> bytes:
    """Each old text must occur once in `data` as given, and apart from the others. LF and CRLF match each other."""
    plain = _with_lf(data)
    matches = sorted(_match(plain, number, old, new) for number, (old, new) in enumerate(edits, 1))
    for first, second in itertools.pairwise(matches):
        if second.start < first.end:
            raise ToolError(f"Edits {first.number} and {second.number} overlap. Merge them. Nothing was changed.")
    view = memoryview(data)
    parts: list[bytes | memoryview] = []
    done = done_plain = 0
    for match in matches:
        match = _narrowed(match, plain)
        start = _advance(data, done, match.start - done_plain)
        parts += [view[done:start], match.new.replace(b"\n", _line_ending(data, start))]
        done, done_plain = _advance(data, start, match.end - match.start), match.end
    return b"".join([*parts, view[done:]])


def _with_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n")


def _match(plain: bytes, number: int, old_text: str, new_text: str) -> _Match:
    old = _with_lf(old_text.encode())
    start = plain.find(old)
    if not old:
        problem = "is empty. Quote the text to replace, or use write"
    elif start < 0:
        problem = "is not in the file. Read the file and copy the text exactly, with its whitespace"
    elif (again := plain.find(old, start + 1)) >= 0:
        first, second = (plain.count(b"\n", 0, position) + 1 for position in (start, again))
        problem = f"occurs more than once (lines {first} and {second}). Include more of the text around it"
    else:
        return _Match(start, start + len(old), number, _with_lf(new_text.encode()))
    raise ToolError(f"old_text of edit {number} {problem}. Nothing was changed.")


def _narrowed(match: _Match, plain: bytes) -> _Match:
    """Without the context that old and new share, so that its lines keep their endings in a file that mixes them."""
    old = plain[match.start : match.end]
    before = _shared(old, match.new)
    after = _shared(old[before:][::-1], match.new[before:][::-1])
    return _Match(match.start + before, match.end - after, match.number, match.new[before : len(match.new) - after])


def _shared(a: bytes, b: bytes) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _advance(data: bytes, position: int, count: int) -> int:
    """Move on by `count` bytes, where a CRLF counts as one."""
    while count:
        position, count = position + count, data.count(b"\r\n", position, position + count + 1)
    return position


def _line_ending(data: bytes, position: int) -> bytes:
    """That of the line at `position`, or of the one before if it has none."""
    end = data.find(b"\n", position)
    if end < 0:
        end = data.rfind(b"\n")
    return b"\r\n" if data.endswith(b"\r\n", 0, end + 1) else b"\n"
