"""A hash that stands for a code phase's source, so that a waiting phase never resumes on edited code."""

import dataclasses
import datetime
import decimal
import dis
import enum
import functools
import inspect
import linecache
import os
import sys
import uuid
import weakref
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from ..domain.values import digest
from .modules import SOURCE_ATTRIBUTE
from .outline import Outline, nested_code, outline

# These and the standard library are known by name only, so that upgrading them blocks no Run.
_LIBRARIES = {"pydantic", "rowan_temporal", "temporalio"}
_STDLIB = os.path.dirname(inspect.__file__)
_PLAIN = (str, bytes, int, float, complex, type(None), range, decimal.Decimal, uuid.UUID)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)

_known = weakref.WeakKeyDictionary[FunctionType, str]()


def fingerprint(fn: Callable[..., Any]) -> str:
    """Covers the function, what it uses from the top level of its module, and the values bound to it.

    It is the same in every process and folder. Comments, formatting and unrelated code do not count, nor does the
    content of imported modules.
    """
    if not isinstance(fn, FunctionType):
        return digest(_Describer().value(fn))
    if fn not in _known:  # Kept, because a captured list may grow and the file may be edited while the code stays.
        _known[fn] = digest(_Describer().value(fn))
    return _known[fn]


class _Describer:
    """Turns code and the values that it holds into JSON, with no address, path or module name in it."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._open: set[int] = set()

    def value(self, value: Any) -> Any:
        if id(value) in self._open:
            return "cycle"
        self._open.add(id(value))
        try:
            return self._describe(value)
        finally:
            self._open.remove(id(value))

    def _describe(self, value: Any) -> Any:
        match value:
            case enum.Enum():
                return [self.value(type(value)), value.name]
            case _ if isinstance(value, _PLAIN + _TIMES):
                return ascii(value)
            case list() | tuple():
                return ["sequence", *map(self.value, value)]
            case set() | frozenset():
                return ["set", *sorted(digest(_Describer().value(item)) for item in value)]
            case dict():
                return ["dict", *([self.value(key), self.value(item)] for key, item in value.items())]
            case FunctionType() | type() if id(value) in self._seen:
                return ["again", value.__qualname__]
            case FunctionType():
                return self._function(value)
            case type():
                return self._class(value)
            case CodeType():
                return self._bytecode(value)
            case MethodType():
                return ["method", self.value(value.__func__), self._instance(value.__self__)]
            case functools.partial():
                return ["partial", self.value([value.func, value.args, dict(sorted(value.keywords.items()))])]
            case _ if callable(value) and _is_library(type(value).__module__):
                return [getattr(value, "__qualname__", ""), self.value(getattr(value, "__wrapped__", None))]
            case _ if callable(value) or dataclasses.is_dataclass(value):
                return self._instance(value)
            case BaseModel() | SimpleNamespace():
                return self._instance(value)
        return type(value).__qualname__  # A client, a lock, a module: its state is not code.

    def _function(self, fn: FunctionType) -> Any:
        self._seen.add(id(fn))
        code = fn.__code__
        if _is_library(fn.__globals__.get("__name__")):
            body: Any = code.co_qualname
        else:
            source = _outline(fn.__globals__, code.co_filename)
            body = (source and source.of_function(code)) or [self._bytecode(code), self._globals(fn)]
        # A captured list is mostly something that the function appends to, and so differs from load to load.
        captured = [value for value in map(_contents, fn.__closure__ or ()) if not isinstance(value, list)]
        return [body, self.value([captured, fn.__defaults__, fn.__kwdefaults__, vars(fn).get("__wrapped__")])]

    def _class(self, cls: type) -> Any:
        self._seen.add(id(cls))
        if _is_library(cls.__module__):
            return cls.__qualname__
        module = sys.modules.get(cls.__module__)
        source = module and _outline(vars(module), getattr(module, "__file__", None) or "")
        text = source and source.of_class(cls.__name__)
        members = {name: getattr(member, "__func__", member) for name, member in vars(cls).items()}
        # Methods are described for what they capture. Generated ones differ between versions of Python.
        kept = {
            name: member
            for name, member in members.items()
            if _is_written_in(cls, member) or not ((text and text[0]) or name.startswith("__"))
        }
        return [text, self.value([kept, cls.__bases__])]

    def _instance(self, instance: Any) -> Any:
        if isinstance(instance, type):
            return self.value(instance)
        slots = [name for cls in type(instance).__mro__ for name, slot in vars(cls).items() if _is_slot(name, slot)]
        state = {name: getattr(instance, name, None) for name in slots} | getattr(instance, "__dict__", {})
        return self.value([type(instance), {name: state[name] for name in sorted(state) if not name.startswith("__")}])

    def _bytecode(self, code: CodeType) -> Any:
        names = [code.co_names, code.co_varnames, code.co_freevars]
        return [code.co_code.hex(), code.co_exceptiontable.hex(), self.value([code.co_consts, names])]

    def _globals(self, fn: FunctionType) -> Any:
        """Without source, the values that the function reads stand for the statements that made them."""
        steps = (step for code in nested_code(fn.__code__) for step in dis.get_instructions(code))
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} - {"__name__"}
        found = {name: fn.__globals__[name] for name in sorted(names) if name in fn.__globals__}
        return self.value({name: v.__name__ if isinstance(v, ModuleType) else v for name, v in found.items()})


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names:  # Unless it is a user's own `trace.py` or `profile.py`.
        return (getattr(sys.modules.get(package), "__file__", None) or _STDLIB).startswith(_STDLIB)
    return package in _LIBRARIES


def _is_slot(name: str, member: object) -> bool:
    return inspect.ismemberdescriptor(member) and not name.startswith("__")


def _is_written_in(cls: type, member: Any) -> bool:
    inner = inspect.unwrap(member) if isinstance(member, FunctionType) else None
    return isinstance(inner, FunctionType) and inner.__code__.co_qualname == f"{cls.__qualname__}.{inner.__name__}"


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has not been assigned yet.
        return None


def _outline(namespace: Mapping[str, Any], filename: str) -> Outline | None:
    if SOURCE_ATTRIBUTE in namespace:
        return outline(namespace[SOURCE_ATTRIBUTE])
    linecache.checkcache(filename)
    return outline("".join(linecache.getlines(filename, dict(namespace))))
