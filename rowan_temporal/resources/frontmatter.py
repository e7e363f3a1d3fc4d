"""Splitting a Markdown file into YAML frontmatter and a body.

Values are built from the YAML parser's events, not by its loader, so that the limits hold before any memory is spent
and a scalar such as `1.10`, `NO` or `2026-01-02` stays as it was written.
"""

import itertools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from ..authoring import KNOWN_KEYS, known_key

MAX_FRONTMATTER_CHARS = 64 << 10
MAX_EXPANDED_CHARS = 256 << 10
MAX_NESTING = 32
MAX_REPAIRS = 16

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_OPENING = re.compile(r"\s*---+[ \t]*(\n|\Z)")
_CLOSING = re.compile(r"^(---+|\.\.\.)[^\S\n]*$", re.MULTILINE)
_KEY = re.compile(r"^[ \t]*([\w-]+)[ \t]*:", re.MULTILINE)
_FENCED_KEY = re.compile(r"^---+[ \t]*\n([\w-]+):", re.MULTILINE)
_INLINE_ENTRY = re.compile(r"( *[\w-]+ *:)[ \t]+([^\s|>&#].*)")
_CLOSERS = {"[": "]", "{": "}", '"': '"', "'": "'"}
_BLANKS = {"\t": "tabs", "\xa0": "no-break spaces"}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_SETTINGS = {"disallowed_tools", *KNOWN_KEYS["agent-definition"], *KNOWN_KEYS["phase"]}


class BadFile(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")
        self.line = line
        self.reason = reason


class _BadYaml(BadFile):
    """Bad syntax, which may be only text that lacks its quotes."""


@dataclass(frozen=True)
class Document:
    frontmatter: dict[str, Any] | None
    body: str
    lines: dict[str, int]
    """The line of each top-level key."""


def parse_document(text: str) -> Document:
    """`text` has LF line ends. Raises `BadFile`."""
    opening = _OPENING.match(text)
    if opening is None:
        _refuse_misplaced(text)
        return Document(None, text.strip(), {})
    first_line = text.count("\n", 0, opening.end()) + 1
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise BadFile(max(first_line - 1, 1), "the frontmatter has no closing --- line")
    if closing.start() - opening.end() > MAX_FRONTMATTER_CHARS:
        raise BadFile(first_line, f"the frontmatter is over the limit of {MAX_FRONTMATTER_CHARS:,} characters")
    values, lines = _parse(text[opening.end() : closing.start()].split("\n"), first_line)
    return Document(values, text[closing.end() :].strip(), lines)


def _refuse_misplaced(text: str) -> None:
    """Taken for the body, settings that miss their fence would be lost, and a `tools` list with them."""
    for match in (_KEY.match(text.lstrip()), *_FENCED_KEY.finditer(text)):
        if match and match[1].islower() and known_key(match[1], _SETTINGS):
            raise BadFile(1, "the frontmatter must come first in the file, between two --- lines")


def _parse(lines: list[str], first_line: int) -> tuple[dict[str, Any], dict[str, int]]:
    repaired: set[int] = set()
    while True:
        try:
            return _Builder("\n".join(lines), first_line).document()
        except _BadYaml as error:
            at = max(0, min(error.line - first_line, len(lines) - 2))
            if len(repaired) == MAX_REPAIRS or not _quote_entry(lines, at, repaired):
                near = "".join(lines[max(at - 1, 0) : at + 1])
                hints = [f"; use plain spaces in place of {name}" for char, name in _BLANKS.items() if char in near]
                raise BadFile(first_line + at, f"invalid YAML: {error.reason}{''.join(hints)}") from None


def _quote_entry(lines: list[str], at: int, repaired: set[int]) -> bool:
    """Read the entry around line `at` as text, as other agent tools read `description: Use when: deploying`."""
    start = next((n for n in range(at, -1, -1) if lines[n][:1].strip()), at)
    end = next((n for n in range(at + 1, len(lines)) if lines[n][:1].strip()), len(lines))
    if not _INLINE_ENTRY.match(lines[start]):
        start, end = at, at + 1
    entry = _INLINE_ENTRY.match(lines[start])
    if entry is None or start in repaired:
        return False
    head, value = entry.groups()
    more = lines[start + 1 : end]
    unclosed = _CLOSERS.get(value[0], "") not in value[1:]
    swallows_setting = any(known_key(key, _SETTINGS) for key in _KEY.findall("\n".join(more)))
    if unclosed or swallows_setting:
        return False
    text = " ".join(filter(None, map(str.strip, [value, *more])))
    lines[start:end] = [f"{head} {json.dumps(text, ensure_ascii=False)}", *[""] * len(more)]
    repaired.add(start)
    return True


class _Node(NamedTuple):
    value: Any
    size: int
    """In characters, with aliases written out."""
    height: int


class _Builder:
    def __init__(self, text: str, first_line: int) -> None:
        self._text = text
        self._first_line = first_line
        # YAML counts more characters as line ends than an editor does.
        ends = re.findall("[\n\r\x85\u2028\u2029]", text + "\n")
        self._file_lines = list(itertools.accumulate((end == "\n" for end in ends), initial=first_line))
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, _Node] = {}
        self._lines: dict[str, int] = {}

    def document(self) -> tuple[dict[str, Any], dict[str, int]]:
        try:
            next(self._events)
            if isinstance(next(self._events), yaml.StreamEndEvent):
                return {}, {}
            root = self._node(next(self._events), 0, numeric=False).value
            next(self._events)
            if not isinstance(root, dict) or not isinstance(next(self._events), yaml.StreamEndEvent):
                raise BadFile(self._first_line, "the frontmatter must be `key: value` lines")
            return root, self._lines
        except yaml.MarkedYAMLError as error:
            # The context of a block is where the whole block began; any other is where the trouble began.
            mark = error.context_mark if error.context and "block" not in error.context else error.problem_mark
            reason = " ".join(filter(None, [error.problem, error.context]))
            raise _BadYaml(self._file_lines[mark.line if mark else 0], reason) from None
        except (yaml.YAMLError, UnicodeError):
            bad = yaml.reader.Reader.NON_PRINTABLE.search(self._text)
            line = self._first_line + self._text.count("\n", 0, bad.start() if bad else 0)
            raise BadFile(line, "the frontmatter holds a control character; remove it") from None

    def _node(self, event: Any, depth: int, numeric: bool) -> _Node:
        line = self._line(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _BadYaml(line, f"the alias *{event.anchor} is not defined before this line")
            node = self._anchors[event.anchor]
        elif event.tag is not None and event.tag not in _STANDARD_TAGS:
            raise _BadYaml(line, f"the tag {event.tag} is not supported")
        elif isinstance(event, yaml.ScalarEvent):
            is_text = event.style or (event.tag or "").endswith(":str")
            node = _Node(event.value if is_text else _scalar(event.value, numeric), len(event.value) + 1, 0)
        else:
            _check_limits(line, 0, depth + 1)
            node = self._collection(event, depth, numeric)
        _check_limits(line, node.size, depth + node.height)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, start: Any, depth: int, numeric: bool) -> _Node:
        is_list = isinstance(start, yaml.SequenceStartEvent)
        items: list[Any] = []
        entries: dict[str, Any] = {}
        size = height = 1
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            line = self._line(event)
            if is_list:
                child = self._node(event, depth + 1, numeric)
                items.append(child.value)
            elif not isinstance(event, yaml.ScalarEvent):
                raise _BadYaml(line, "a key must be text")
            elif event.value in entries:
                raise BadFile(line, f"{event.value} is given twice; keep one")
            else:
                if depth == 0:
                    self._lines[event.value] = line
                    numeric = event.value.lower() == "input"  # A payload's 5.50 is a sum, not a version.
                child = self._node(next(self._events), depth + 1, numeric)
                entries[event.value] = child.value
                size += len(event.value)
            size, height = size + child.size, max(height, child.height + 1)
            _check_limits(line, size, height)
        return _Node(items if is_list else _merged(entries), size, height)

    def _line(self, event: Any) -> int:
        return self._file_lines[int(event.start_mark.line)]


def _check_limits(line: int, size: int, nesting: int) -> None:
    if nesting > MAX_NESTING:
        raise BadFile(line, f"the frontmatter is nested more than {MAX_NESTING} levels deep")
    if size > MAX_EXPANDED_CHARS:
        raise BadFile(line, f"aliases expand the frontmatter past the limit of {MAX_EXPANDED_CHARS:,} characters")


def _merged(entries: dict[str, Any]) -> dict[str, Any]:
    """Apply YAML's merge key: own entries win, then earlier bases."""
    bases = entries.get("<<")
    bases = bases if isinstance(bases, list) else [bases]
    if not all(isinstance(base, dict) for base in bases):
        return entries
    del entries["<<"]
    return {key: value for base in [*reversed(bases), entries] for key, value in base.items()}


def _scalar(text: str, numeric: bool) -> Any:
    """A number only if it would be written the same way again, unless numbers are expected."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text):
        number = json.loads(text)
        if math.isfinite(number) and (numeric or str(number) == text):
            return number
    return text
