"""From a function's signature and docstring to a JSON Schema, and from arguments back to a call."""

import copy
import functools
import inspect
import typing
from collections.abc import Callable, Hashable
from inspect import Parameter
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo

from ..domain.errors import InvalidArgument
from ..domain.values import checked_json, dumps
from .annotations import for_pydantic, keys_of, resolve
from .context import ToolContext
from .docstrings import read_docstring
from .lean_schema import LeanSchema, describe
from .patterns import without_foreign_patterns

_REST = "**"
"""The name under which pydantic is given the arguments that go to `**kwargs`."""
_ABSENT = object()
"""The default of a key that is not required, in `**kwargs: Unpack[…]`."""


class Signature:
    """A function's parameters as a pydantic model, with the schema that a model is shown."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # What a partial has bound is the host's business: the model must neither see nor override it.
        inner, bound = function, set[str]()
        while isinstance(inner, functools.partial):
            bound |= inner.keywords.keys()
            inner = inner.func
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.description, notes = read_docstring(inspect.getdoc(inner) or "")
        self._names: dict[str, str] = {}
        """By field, its parameter. Fields go by invented names, since pydantic reserves some real ones."""
        self._fields: dict[str, Any] = {}
        self._contexts: list[str] = []
        try:
            self._parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in bound]
            for parameter in self._parameters:
                self._add(parameter, inner, bound)
            self._reserved = bound | _parameter_names(inner) | set(self._names.values())
            config = ConfigDict(extra="forbid", alias_generator=self._alias, hide_input_in_errors=True)
            self._model: type[BaseModel] = create_model("Arguments", __config__=config, **self._fields)
            schema = self._schema(notes)
        except (PydanticUserError, NameError, TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InvalidArgument(f"Cannot make a tool of {self.name}: {reason}") from None
        self.schema: dict[str, Any] = without_foreign_patterns(checked_json(schema, f"The schema of {self.name}"))

    def without_nulls(self, args: dict[str, Any]) -> dict[str, Any]:
        """A schema may, for brevity, not mention that an optional parameter takes null."""
        required = self.schema.get("required", ())
        return {name: value for name, value in args.items() if value is not None or name in required}

    def validate(self, args: dict[str, Any]) -> BaseModel:
        """The arguments as their annotated types. It raises `ValueError`, or whatever a user's validator does."""
        if _REST in self._names.values():
            rest = {name: value for name, value in args.items() if name not in self.schema["properties"]}
            if taken := sorted(rest.keys() & self._reserved):
                raise ValueError(f"{', '.join(taken)} cannot be given")
            args = {name: value for name, value in args.items() if name not in rest} | {_REST: rest}
        return self._model.model_validate_json(dumps(args))

    def bind(self, values: BaseModel, ctx: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        named = {name: value for key, name in self._names.items() if (value := getattr(values, key)) is not _ABSENT}
        named |= dict.fromkeys(self._contexts, ctx)
        positional = [named.pop(p.name) for p in self._parameters if p.kind is Parameter.POSITIONAL_ONLY]
        rest = named.pop(_REST, {})
        return positional, rest | named

    def _add(self, parameter: Parameter, function: Any, bound: set[str]) -> None:
        if parameter is self._parameters[0] and parameter.name == "self":
            raise TypeError("it is an unbound method. Use tool(instance.method).")
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise TypeError(f"a model passes arguments by name, so *{parameter.name} could never be filled.")
        annotation = resolve(parameter, function)
        if parameter.kind is Parameter.VAR_KEYWORD:
            self._add_keywords(annotation, bound)
        elif annotation is ToolContext:
            self._contexts.append(parameter.name)
        else:
            self._add_field(parameter.name, annotation, _default(parameter))

    def _add_keywords(self, annotation: Any, bound: set[str]) -> None:
        # typing_extensions has an Unpack of its own.
        if str(typing.get_origin(annotation)).endswith(".Unpack"):
            for name, (hint, is_required) in keys_of(typing.get_args(annotation)[0]).items():
                if name not in bound:
                    self._add_field(name, hint, ... if is_required else Field(default_factory=lambda: _ABSENT))
        else:
            self._add_field(_REST, dict[str, annotation], Field(default_factory=dict))

    def _add_field(self, name: str, annotation: Any, default: Any) -> None:
        key = f"rowan_parameter_{len(self._names)}"
        self._names[key] = name
        self._fields[key] = (for_pydantic(annotation), default)

    def _alias(self, key: str) -> str:
        """pydantic also asks about the fields of a parameter's dataclass or TypedDict, which keep their names."""
        return self._names.get(key, key)

    def _schema(self, notes: dict[str, str]) -> dict[str, Any]:
        schema = self._model.model_json_schema(schema_generator=LeanSchema)
        del schema["title"]
        shown: set[str] = set()
        for key, field in self._model.model_fields.items():
            name, alias = self._names[key], _shown_name(self._names[key], field)
            if alias in shown:
                raise TypeError(f"two parameters go by the name {alias}.")
            if field.is_required() and alias not in schema["properties"]:
                raise TypeError(f"{name} is hidden from the model, and has no default.")
            shown.add(alias)
            describe(schema, alias, notes.get(name))
        if rest := schema["properties"].pop(_REST, None):
            name = self._parameters[-1].name
            each = rest["additionalProperties"]
            if note := notes.get(f"**{name}") or notes.get(name):
                each = {"description": note, **({} if each is True else each)}
            schema["additionalProperties"] = each
        return schema


def _default(parameter: Parameter) -> Any:
    default = parameter.default
    if default is Parameter.empty:
        return ...
    if not isinstance(default, Hashable):
        try:
            copy.deepcopy(default)  # As pydantic does for each call, so that calls share no list.
        except Exception:
            raise TypeError(f"the default of {parameter.name} cannot be copied. Bind it with a partial.") from None
    return default


def _shown_name(name: str, field: FieldInfo) -> str:
    """What the model calls a parameter, which is its alias if it has one."""
    alias = field.validation_alias
    choices = [choice for choice in getattr(alias, "choices", [alias]) if isinstance(choice, str)]
    if not choices:
        raise TypeError(f"the alias of {name} must be a name, and not a path.")
    return choices[0]


def _parameter_names(function: Any) -> set[str]:
    """Those that are already bound too, such as `self`. Python refuses to take any of them into `**kwargs`."""
    unbound = getattr(function, "__func__", function) if inspect.isroutine(function) else type(function).__call__
    return {p.name for p in inspect.signature(unbound).parameters.values() if p.kind is not Parameter.VAR_KEYWORD}
