"""`Tool`: a declaration, the check of its arguments, and the call itself."""

import copy
import functools
import inspect
import math
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from ..domain.arguments import with_decimals
from ..domain.calls import Presentation, Progress, ToolError, ToolResult
from ..domain.conversion import was_interrupted
from ..domain.errors import InvalidArgument
from ..domain.records import parse
from ..domain.resources import ToolSpec
from ..domain.schemas import checked_schema, misfit
from ..domain.values import jsonable
from .context import ToolContext
from .returned import as_result, call_for_result

MAX_NAME_CHARS = 64
DEFAULT_TIMEOUT = 3600

Present = Callable[[dict[str, Any], Progress | None, ToolResult | None], Presentation | dict[str, Any] | None]


class Tool:
    """A function `execute(args, ctx)`, plain or async, whose arguments a JSON Schema describes."""

    cancellable = False
    """Whether it answers its task's cancellation by cleaning up and returning a failed result."""
    _checks_formats = True
    """Off where something else has the last word on a string's format: pydantic, or an MCP server."""
    _for_pydantic = False
    """Whether pydantic turns the arguments into Python types."""

    def __init__(
        self,
        *,
        name: str,
        description: str = "",
        parameters: dict[str, Any] | None = None,
        execute: Callable[[Any, ToolContext], Any],
        read_only: bool = False,
        idempotent: bool = False,
        quick: bool | None = None,
        timeout: float | timedelta = DEFAULT_TIMEOUT,
        task_queue: str | None = None,
        present: Callable[..., Any] | None = None,
        confirm: Callable[[dict[str, Any], ToolContext], Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{MAX_NAME_CHARS}}}", name):
            raise InvalidArgument(
                f"A tool's name must be 1 to {MAX_NAME_CHARS} ASCII letters, digits, _ or -, not {name!r}. Pass name=."
            )
        self.name = name
        if task_queue == "":
            raise InvalidArgument(f"task_queue of tool {name} must not be empty.")
        declaration = {
            "name": name,
            "description": jsonable(description),
            "parameters": self._schema(parameters),
            "read_only": read_only,
            "idempotent": idempotent,
            "confirms": confirm is not None,
            "quick": quick,
            "timeout": checked_seconds(timeout, f"timeout of tool {name}"),
            "task_queue": task_queue,
        }
        self.spec = parse(ToolSpec, declaration, f"tool {name}")
        check_function(execute, f"execute of tool {name}")
        if _arity(execute, 2) != 2:
            raise InvalidArgument(f"execute of tool {name} must take (args, ctx). For named arguments, use @tool.")
        self.execute = execute
        self.present = None if present is None else _presenter(present, f"present of tool {name}")
        if confirm is not None:
            check_function(confirm, f"confirm of tool {name}")
            if _arity(confirm, 2) != 2:
                raise InvalidArgument(f"confirm of tool {name} must take (args, ctx).")
        self.confirm = confirm

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def prepare(self, args: dict[str, Any]) -> Any:
        """The model's arguments as `invoke` takes them. It has no effects, and its `ToolError` says what to fix."""
        self._check(args)
        return self._own_copy(args)

    async def invoke(self, prepared: Any, ctx: ToolContext) -> ToolResult:
        """Run the tool. Any exception but `ToolError` propagates, since its effect is then unknown."""
        try:
            return await call_for_result(self._bind(prepared, ctx), as_result)
        except ToolError as error:
            return as_result(ToolResult(ok=False, content=str(error) or f"{self.name} failed."))

    async def confirmed(self, args: dict[str, Any], ctx: ToolContext) -> ToolResult | None:
        """The call's result, if `confirm` finds its effect. Finding nothing proves nothing, so that is `None`."""
        if self.confirm is None:
            return None
        result = await call_for_result(functools.partial(self.confirm, self._own_copy(args), ctx), _as_finding)
        return result if result.ok else None

    def _bind(self, prepared: Any, ctx: ToolContext) -> Callable[[], Any]:
        return functools.partial(self.execute, prepared, ctx)

    def _own_copy(self, args: dict[str, Any]) -> Any:
        """The call's record must not change if the tool edits its arguments."""
        return copy.deepcopy(with_decimals(self.spec.parameters, args))

    def _schema(self, parameters: dict[str, Any] | None) -> dict[str, Any]:
        what = f"parameters of tool {self.name}"
        schema = {} if parameters is None else checked_schema(parameters, what)
        if schema.get("type", "object") != "object":
            raise InvalidArgument(f'{what} must be a schema of "type": "object".')
        return {"type": "object", "properties": {}, **schema}  # Providers insist on both keys.

    def _check(self, args: dict[str, Any]) -> None:
        schema = self.spec.parameters
        exact = with_decimals(schema, args)
        if problem := misfit(schema, exact, formats=self._checks_formats, for_pydantic=self._for_pydantic):
            raise self._refusal(problem)

    def _refusal(self, problem: str) -> ToolError:
        return ToolError(f"Invalid arguments for {self.name}: {problem}. It did not run; fix them and call it again.")


def _as_finding(found: Any) -> ToolResult:
    """What `confirm` returned, as a result that is `ok` only if it found something."""
    if not found:
        return ToolResult(ok=False)
    result = as_result(found)
    is_empty = not (isinstance(found, ToolResult) or result.content or result.images)  # An iterator, say.
    return ToolResult(ok=False) if is_empty or was_interrupted(result.content) else result


def checked_seconds(value: float | timedelta, what: str) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise InvalidArgument(f"{what} must be a positive, finite number of seconds, or a timedelta.")
    return seconds


def check_function(function: Any, what: str) -> None:
    if not callable(function):
        raise InvalidArgument(f"{what} must be a function, not {type(function).__name__}.")
    for body in (function, type(function).__call__):
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise InvalidArgument(f"{what} must return its result, not yield it. To stream, use ctx.report_progress.")


def _arity(function: Callable[..., Any], most: int) -> int | None:
    """The largest number of positional arguments, up to `most`, with which it can be called."""
    for count in range(most, -1, -1):
        try:
            inspect.signature(function).bind(*[None] * count)
        except (TypeError, ValueError):
            continue
        return count
    return None


def _presenter(function: Callable[..., Any], what: str) -> Present:
    check_function(function, what)
    count = _arity(function, 3)
    if count is None:
        raise InvalidArgument(f"{what} must take (args, progress, result), or the first of those.")
    return function if count == 3 else functools.partial(_with_first, function, count)


def _with_first(function: Callable[..., Any], count: int, *args: Any) -> Any:
    return function(*args[:count])
