"""What a JSON Schema allows at each place in a value, seen through `$ref`, `allOf`, `anyOf` and `oneOf`.

A shape errs on the side of allowing: what it cannot follow, such as `not` or a remote `$ref`, allows everything. So
whatever a shape rules out is certain not to fit.
"""

import functools
import itertools
import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

Option = tuple[dict[str, Any], ...]
"""One way to fit: the schemas that then all apply. With none, anything fits."""

HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
"""Keywords that hold a schema under each of their keys."""

_KINDS: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_ALL_KINDS = frozenset(_KINDS.values())
_DECIMAL_PATTERNS = ("^[+-]?", "^(?!^[-+.]*$)[+-]?")
"""How pydantic's patterns for a `Decimal` begin. They hold its `max_digits` and `decimal_places`."""
_MAX_OPTIONS = 256
_ANYTHING: list[Option] = [()]


def kind_of(value: Any) -> str | None:
    """The JSON Schema type of a value."""
    return "integer" if isinstance(value, float) and value.is_integer() else _KINDS.get(type(value))


def resolve(root: dict[str, Any], reference: Any) -> Any:
    """What a `$ref` points to within its own document, or `None`."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        target = target.get(name) if isinstance(target, dict) else None
    return target


def decimal_members(union: list[Any]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """The pairs in an `anyOf` that pydantic writes for a `Decimal`: a number, and then a string."""
    pairs = itertools.pairwise(member if isinstance(member, dict) else {} for member in union)
    return [
        (number, text)
        for number, text in pairs
        if (number.get("type"), text.get("type")) == ("number", "string")
        and "format" not in number
        and text.keys() <= {"type", "pattern"}
        and ("pattern" not in text or text["pattern"].startswith(_DECIMAL_PATTERNS))
    ]


def shape_of(schema: dict[str, Any]) -> "Shape":
    return _shape_of(json.dumps(schema))


@functools.lru_cache(1024)
def _shape_of(text: str) -> "Shape":
    schema = json.loads(text)
    return _Document(schema).shape([[schema]])


class Shape:
    """The values that a schema allows at one place. The shapes inside it are worked out when first needed."""

    def __init__(self, document: "_Document", options: list[Option]) -> None:
        self._document, self._options = document, options
        self._kinds = [_kinds(option) for option in options]
        self.kinds: frozenset[str] = frozenset().union(*self._kinds)
        """The JSON Schema types that may fit. With `number` comes `integer`."""
        self.is_open = _ALL_KINDS in self._kinds
        """Whether the schema leaves the type unsaid."""
        numbers = self._of_kind("number")
        self.is_float = bool(numbers) and all(_has_format(option, "double", "float") for option in numbers)
        """Whether a number here is declared to be a binary float."""
        self.is_decimal = any(decimal_members(part.get("anyOf", [])) for option in numbers for part in option)
        """Whether a string here may be read as a `Decimal`."""

        self._strings, self._objects, self._arrays = map(self._of_kind, ("string", "object", "array"))
        self._names = {name for option in self._objects for part in option for name in part.get("properties", ())}
        self._prefix = max((len(_leading(part)) for option in self._arrays for part in option), default=0)
        self._members: dict[str | None, Shape] = {}
        self._items: dict[int, Shape] = {}

    def takes_string(self, text: str) -> bool:
        return any(_may_equal(option, text) for option in self._strings)

    def is_optional(self, name: str) -> bool:
        """Whether an object here has such a property, and may always leave it out."""
        return name in self._names and not any(name in _required(option) for option in self._objects)

    def narrowed(self, value: dict[str, Any]) -> "Shape":
        """Of a union of objects, the members that this one may be, going by its keys and tags."""
        if len(self._objects) < 2:
            return self
        return self._document.shared([option for option in self._objects if self._may_be(option, value)])

    def member(self, name: str) -> "Shape":
        key = name if name in self._names else None
        if key not in self._members:
            self._members[key] = self._document.shape([_member(part, key) for part in o] for o in self._objects)
        return self._members[key]

    def item(self, index: int) -> "Shape":
        key = min(index, self._prefix)
        if key not in self._items:
            self._items[key] = self._document.shape([_item(part, key) for part in option] for option in self._arrays)
        return self._items[key]

    def _of_kind(self, kind: str) -> list[Option]:
        return [option for option, kinds in zip(self._options, self._kinds, strict=True) if kind in kinds]

    def _may_be(self, option: Option, value: dict[str, Any]) -> bool:
        if not _required(option) <= value.keys():
            return False
        alone = self._document.shared([option])
        texts = ((alone.member(name), item) for name, item in value.items() if isinstance(item, str))
        return not any(shape.kinds <= {"string"} and not shape.takes_string(text) for shape, text in texts)


class _Document:
    """A whole schema, in which references are looked up. It has one shape for each set of options."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._shapes: dict[tuple[tuple[int, ...], ...], Shape] = {}
        self._expanded: dict[int, list[Option]] = {}

    def shape(self, alternatives: Iterable[list[Any]]) -> Shape:
        """The shape of a value that fits every schema of any one alternative."""
        return self.shared([option for schemas in alternatives for option in _all_of(map(self._expand, schemas))])

    def shared(self, options: list[Option]) -> Shape:
        distinct = {tuple(map(id, option)): option for option in options}
        key = tuple(distinct)
        if key not in self._shapes:
            self._shapes[key] = Shape(self, list(distinct.values()))
        return self._shapes[key]

    def _expand(self, schema: Any) -> list[Option]:
        if not isinstance(schema, dict):
            return [] if schema is False else _ANYTHING
        if id(schema) not in self._expanded:
            self._expanded[id(schema)] = _ANYTHING  # What a reference back to this schema finds.
            parts: list[list[Option]] = [[(schema,)], *map(self._expand, schema.get("allOf", ()))]
            if "$ref" in schema:
                parts.append(self._expand(resolve(self._root, schema["$ref"])))
            for union in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
                parts.append([option for member in union for option in self._expand(member)])
            self._expanded[id(schema)] = _all_of(parts)
        return self._expanded[id(schema)]


def _all_of(parts: Iterable[list[Option]]) -> list[Option]:
    options = _ANYTHING
    for part in parts:
        if len(options) * len(part) <= _MAX_OPTIONS:
            options = [first + second for first in options for second in part]
    return options


def _kinds(option: Option) -> frozenset[str]:
    kinds = _ALL_KINDS
    for part in option:
        if declared := part.get("type"):
            names = {declared} if isinstance(declared, str) else set(declared)
            kinds &= names | ({"integer"} if "number" in names else set())
        if (choices := _choices(part)) is not None:
            kinds &= set(map(kind_of, choices))
    return kinds


def _choices(schema: dict[str, Any]) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _may_equal(option: Option, text: str) -> bool:
    return all(choices is None or text in choices for choices in map(_choices, option))


def _has_format(option: Option, *formats: str) -> bool:
    return any(part.get("format") in formats for part in option)


def _required(option: Option) -> set[str]:
    return {name for part in option for name in part.get("required", ())}


def _member(schema: dict[str, Any], name: str | None) -> Any:
    if name in schema.get("properties", ()):
        return schema["properties"][name]
    return True if "patternProperties" in schema else schema.get("additionalProperties")


def _leading(schema: dict[str, Any]) -> list[Any]:
    """The schemas of a tuple's positions, which older drafts keep in `items`."""
    items = schema.get("items")
    return items if isinstance(items, list) else list(schema.get("prefixItems", ()))


def _item(schema: dict[str, Any], index: int) -> Any:
    if index < len(leading := _leading(schema)):
        return leading[index]
    return schema.get("additionalItems" if isinstance(schema.get("items"), list) else "items")
