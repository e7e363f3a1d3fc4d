"""Reading a parameter's annotation, so that all of it reaches pydantic or the model."""

import collections.abc
import inspect
import sys
import typing
from inspect import Parameter
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any

import annotated_types
from pydantic import Field
from pydantic.fields import FieldInfo

from .context import ToolContext

_UNIONS = (typing.Union, UnionType)
_PYDANTIC_HOOKS = ("__get_pydantic_core_schema__", "__get_pydantic_json_schema__")
_UNDERSTOOD_PACKAGES = ("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "warnings")


def resolve(parameter: Parameter, function: Any) -> Any:
    """The parameter's type, which is `ToolContext` if it takes the context.

    Each is resolved by itself, so that a return type imported only for type checkers does no harm.
    """
    try:
        annotation = Any if parameter.annotation is Parameter.empty else _evaluate(parameter.annotation, function)
    except NameError:
        if parameter.name == "ctx" and "Context" in str(parameter.annotation):
            return ToolContext
        raise
    is_untyped_context = parameter.name == "ctx" and annotation in (Any, object)
    return ToolContext if is_untyped_context or _is_context(annotation) else annotation


def for_pydantic(annotation: Any) -> Any:
    """The same type, with its notes as descriptions. It raises `TypeError` for metadata that would be ignored."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        inner, *metadata = arguments
        for item in metadata:
            if _note(item) is None and not _is_understood(item):
                raise TypeError(f"{item!r} in Annotated would be ignored. Use a string, a Field or a validator.")
        notes = notes_in(metadata)
        descriptions = [item.description for item in metadata if isinstance(item, FieldInfo) and item.description]
        described = [Field(description=joined(*descriptions[-1:], notes))] if notes else []
        return Annotated[for_pydantic(inner), *metadata, *described]
    if origin is None or origin is typing.Literal:
        return annotation
    rewritten = tuple(map(for_pydantic, arguments))
    if origin is collections.abc.Iterable and arguments:  # pydantic would check the items only once the tool runs.
        origin = list
    elif all(new is old for new, old in zip(rewritten, arguments, strict=True)):
        return annotation
    return (typing.Union if origin in _UNIONS else origin)[rewritten]


def notes_in(metadata: collections.abc.Iterable[Any]) -> str:
    return joined(*map(_note, metadata))


def joined(*notes: str | None) -> str:
    return "\n".join(dict.fromkeys(filter(None, notes)))


def keys_of(typed_dict: Any) -> dict[str, tuple[Any, bool]]:
    """Each key's type, and whether it is required."""
    keys = {}
    for name, hint in typing.get_type_hints(typed_dict, include_extras=True).items():
        origin = typing.get_origin(hint)
        if origin in (typing.Required, typing.NotRequired):  # __required_keys__ misses these when they are postponed.
            keys[name] = (typing.get_args(hint)[0], origin is typing.Required)
        else:
            keys[name] = (hint, name in typed_dict.__required_keys__)
    return keys


def _note(item: Any) -> str | None:
    if isinstance(item, annotated_types.Unit):
        return f"In {item.unit}."
    text = item if isinstance(item, str) else getattr(item, "documentation", None)  # Several packages have a Doc.
    return inspect.cleandoc(text) if isinstance(text, str) else None


def _is_understood(item: Any) -> bool:
    return (
        type(item).__module__.partition(".")[0] in _UNDERSTOOD_PACKAGES
        or isinstance(item, annotated_types.GroupedMetadata | FieldInfo)
        or any(hasattr(item, hook) for hook in _PYDANTIC_HOOKS)
    )


def _evaluate(annotation: Any, function: Any) -> Any:
    function = inspect.unwrap(function)
    scope = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
    holder = SimpleNamespace(__annotations__={"value": annotation})
    names = {"ToolContext": ToolContext, **scope, **_enclosing_names(function)}
    return typing.get_type_hints(holder, scope, names, include_extras=True)["value"]


def _enclosing_names(function: Any) -> dict[str, Any]:
    """Postponed annotations may name types that are local to the function that is defining this one."""
    code = getattr(function, "__code__", function)
    frame: FrameType | None = inspect.currentframe()
    while frame is not None and not any(constant is code for constant in frame.f_code.co_consts):
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)


def _is_context(annotation: Any) -> bool:
    origin = typing.get_origin(annotation)
    if origin in (*_UNIONS, Annotated):
        return any(map(_is_context, typing.get_args(annotation)))
    return (origin or annotation) is ToolContext
