"""From a function's signature and docstring to a JSON Schema, and from arguments back to a call."""

import functools
import inspect
import math
import sys
import typing
from collections.abc import Callable
from inspect import Parameter
from types import FrameType, SimpleNamespace, UnionType
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from ..domain.errors import InvalidArgument
from ..domain.values import checked_json
from .context import ToolContext
from .docstrings import read_docstring
from .patterns import without_foreign_patterns


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        # What a partial has bound is the host's business: the model must neither see nor override it.
        inner, bound = function, set[str]()
        while isinstance(inner, functools.partial):
            bound |= inner.keywords.keys()
            inner = inner.func
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.description, notes = read_docstring(inspect.getdoc(inner) or "")
        try:
            self._parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in bound]
            self.model = self._model(inner)
            self.schema = self.model.model_json_schema(schema_generator=_LeanSchema)
        except (PydanticUserError, NameError, TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InvalidArgument(f"Cannot make a tool of {self.name}: {reason}") from None
        self.schema = without_foreign_patterns(checked_json(self.schema, f"The schema of {self.name}"))
        del self.schema["title"]
        for name, described in self.schema["properties"].items():
            if notes.get(name):
                described.setdefault("description", notes[name])

    def without_nulls(self, args: dict[str, Any]) -> dict[str, Any]:
        """A schema may, for brevity, not mention that an optional parameter takes null."""
        required = self.schema.get("required", ())
        return {name: value for name, value in args.items() if value is not None or name in required}

    def bind(self, values: BaseModel, ctx: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        named = {name: getattr(values, key) for key, name in self._names.items()} | dict.fromkeys(self._contexts, ctx)
        positional = [named.pop(p.name) for p in self._parameters if p.kind is Parameter.POSITIONAL_ONLY]
        return positional, named

    def _model(self, inner: Any) -> type[BaseModel]:
        # Fields go by invented names, since a parameter's own may be one that pydantic reserves.
        self._names: dict[str, str] = {}
        self._contexts: list[str] = []
        fields: dict[str, Any] = {}
        for index, parameter in enumerate(self._parameters):
            if index == 0 and parameter.name == "self":
                raise TypeError("it is an unbound method. Use tool(instance.method).")
            if parameter.kind is Parameter.VAR_POSITIONAL:
                raise TypeError(f"a model passes arguments by name, so *{parameter.name} could never be filled.")
            if parameter.kind is Parameter.VAR_KEYWORD:
                continue
            annotation = ToolContext if parameter.name == "ctx" else _annotation(parameter, inner)
            if _is_context(annotation):
                self._contexts.append(parameter.name)
            else:
                self._names[f"p{index}"] = parameter.name
                fields[f"p{index}"] = (annotation, ... if parameter.default is Parameter.empty else parameter.default)
        config = ConfigDict(extra="forbid", alias_generator=self._names.__getitem__, hide_input_in_errors=True)
        return create_model("Arguments", __config__=config, **fields)


def _annotation(parameter: Parameter, function: Any) -> Any:
    """Resolved one by one, so that a return type imported only for type checkers does no harm."""
    if parameter.annotation is Parameter.empty:
        return Any
    function = inspect.unwrap(function)
    scope = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
    holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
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
    if typing.get_origin(annotation) in (typing.Union, UnionType, typing.Annotated):
        return any(map(_is_context, typing.get_args(annotation)))
    return annotation is ToolContext


class _LeanSchema(GenerateJsonSchema):
    """Leaves out what costs tokens on every request and tells the model nothing."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        generated = super().default_schema(schema)
        default = generated.get("default")
        if default is None or (isinstance(default, float) and not math.isfinite(default)):
            generated.pop("default", None)
        return generated
