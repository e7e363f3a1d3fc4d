"""Calling a tool's function, and making a `ToolResult` of what it returns."""

import inspect
from collections.abc import AsyncIterable, Callable
from typing import Any

from ..domain.callables import call
from ..domain.calls import ToolResult
from ..domain.conversion import CUT, interrupted
from ..domain.messages import ImagePart
from ..domain.values import MAX_MESSAGE_BYTES, as_text, jsonable

_MAX_ASYNC_ITEMS = 100_000


async def call_for_result(function: Callable[[], Any], convert: Callable[[Any], ToolResult]) -> ToolResult:
    """A plain function's value is converted on its own thread, where a cursor belongs and an iterator may block."""

    def on_thread() -> ToolResult | list[Any]:
        value = function()
        # In a list, or `call` would await it.
        return [value] if inspect.isawaitable(value) or isinstance(value, AsyncIterable) else convert(value)

    outcome = [function()] if inspect.iscoroutinefunction(function) else await call(on_thread)
    if isinstance(outcome, ToolResult):
        return outcome
    value = await outcome[0] if inspect.isawaitable(outcome[0]) else outcome[0]
    return convert(await _drain(value) if isinstance(value, AsyncIterable) else value)


def as_result(value: Any) -> ToolResult:
    if isinstance(value, ToolResult):
        return ToolResult(ok=value.ok, content=jsonable(value.content), images=value.images)
    if isinstance(value, ImagePart):
        return ToolResult(content="", images=[value])
    if type(value) in (list, tuple) and (images := [item for item in value if isinstance(item, ImagePart)]):
        rest = [item for item in value if not isinstance(item, ImagePart)]
        return ToolResult(content=jsonable(rest[0] if len(rest) == 1 else rest or ""), images=images)
    return ToolResult(content=jsonable(value))


async def _drain(items: AsyncIterable[Any]) -> list[Any]:
    converted: list[Any] = []
    size = 0
    try:
        async for item in items:
            if size > MAX_MESSAGE_BYTES or len(converted) >= _MAX_ASYNC_ITEMS:
                return [*converted, CUT]
            converted.append(jsonable(item))
            size += len(as_text(converted[-1]))
    except Exception as error:
        converted.append(interrupted(error))
    return converted
