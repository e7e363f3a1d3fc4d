"""Importing a user's Python file, and remembering the source that was run."""

import importlib.util
import itertools
import sys
import traceback
from pathlib import Path
from types import ModuleType

SOURCE_ATTRIBUTE = "__rowan_source__"

_serial = itertools.count(1)
# When two models share a name, pydantic puts their modules' names in the schema, with `_` for each character that
# is not ASCII. A serial in subscript digits therefore leaves the same schema on every import.
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def import_file(path: Path) -> ModuleType:
    """Run a file as a new module, from its text and never from a `.pyc`. Whatever the file raises passes through."""
    path = path.absolute()
    source = importlib.util.decode_source(path.read_bytes())
    module = ModuleType("rowan_file_" + f"{next(_serial):08}".translate(_SUBSCRIPTS))
    vars(module).update({"__file__": str(path), SOURCE_ATTRIBUTE: source})
    sys.modules[module.__name__] = module  # Dataclasses and pydantic look up annotations there, also later.
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        sys.modules.pop(module.__name__, None)
        raise
    return module


def failing_line(error: BaseException, path: Path) -> int:
    """The line of this file at which its import failed."""
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return error.lineno or 1
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return (lines and lines[-1]) or 1
