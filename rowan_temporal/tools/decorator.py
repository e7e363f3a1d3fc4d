"""`@tool`: a `Tool` from an ordinary function."""

import functools
import inspect
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Generic, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel, ValidationError

from ..domain.arguments import unusable_number
from ..domain.callables import call
from ..domain.errors import InvalidArgument
from ..domain.records import explain
from .context import ToolContext
from .explicit import Tool, check_function
from .signatures import Signature

P = ParamSpec("P")
R = TypeVar("R")


class Options(TypedDict, total=False):
    name: str
    description: str
    read_only: bool
    idempotent: bool
    quick: bool | None
    timeout: float | timedelta
    task_queue: str | None
    present: Callable[..., Any] | None
    confirm: Callable[[dict[str, Any], ToolContext], Any] | None


class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function that it was made from."""

    _checks_formats = False
    _for_pydantic = True

    def __init__(self, function: Callable[P, R], **options: Unpack[Options]) -> None:
        check_function(function, "A tool")
        _check_keys(options, Options.__annotations__)
        self._function = function
        self._signature = signature = Signature(function)
        declared: dict[str, Any] = {"name": signature.name, "description": signature.description}
        declared |= {key: value for key, value in options.items() if value is not None}
        super().__init__(execute=self._execute, **declared)
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def prepare(self, args: dict[str, Any]) -> BaseModel:
        if problem := unusable_number(self.spec.parameters, args):  # Before a validator calculates with it.
            raise self._refusal(problem)
        try:
            values = self._signature.validate(args)
        except ValidationError as error:
            raise self._refusal(explain(error)) from None
        except Exception as error:  # pydantic passes on whatever else a user's validator raises.
            raise self._refusal(f"{type(error).__name__}: {error}") from None
        # pydantic would take true for 1. Its strict mode breaks users' own validators, so the schema decides.
        self._check(self._signature.without_nulls(args))
        return values

    async def _execute(self, values: BaseModel, ctx: ToolContext) -> Any:
        return await call(self._bind(values, ctx))

    def _bind(self, prepared: BaseModel, ctx: ToolContext) -> Callable[[], Any]:
        args, kwargs = self._signature.bind(prepared, ctx)
        return functools.partial(self._function, *args, **kwargs)

    def _schema(self, parameters: dict[str, Any] | None) -> dict[str, Any]:
        return self._signature.schema


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> _Decorator: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool of a plain or async function. Its schema comes from the signature and the docstring."""
    return functools.partial(FunctionTool, **options) if function is None else FunctionTool(function, **options)


def as_tool(value: Any) -> Tool:
    """Accept a `Tool`, a dict of its keywords, or a bare function."""
    if isinstance(value, Tool):
        return value
    if isinstance(value, Mapping):
        _check_keys(value, inspect.signature(Tool).parameters)
        if missing := [key for key in ("name", "execute") if key not in value]:
            raise InvalidArgument(f"Invalid tool: it needs {' and '.join(missing)}.")
        return Tool(**value)
    return FunctionTool(value)


def _check_keys(given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if unknown := [str(key) for key in given if key not in known]:
        raise InvalidArgument(f"Invalid tool: unknown key {', '.join(unknown)}. The keys are {', '.join(known)}.")
