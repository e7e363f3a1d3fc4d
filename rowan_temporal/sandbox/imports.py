"""The files of a project that the worker would import in place of a library.

A program that is started from its project has that folder first on `sys.path`, and many libraries are imported on
first use. A new `openai.py` there would run inside the worker.
"""

import os
from importlib.machinery import PathFinder, all_suffixes

from .paths import names_in
from .rules import Access, Rules

_NEVER_IMPORTED = {"test", "tests"}
"""Libraries ship packages of these names, which no program imports, and every project has its own."""


def shadowing_modules(rules: Rules, folders: list[str]) -> set[str]:
    """`folders` is the worker's `sys.path`, with links resolved."""
    found = set()
    for position, folder in enumerate(folders):
        if rules.host_access(folder) is Access.WRITE:
            libraries = [later for later in folders[position:] if rules.host_access(later) is not Access.WRITE]
            taken = {name.partition(".")[0] for library in libraries for name in names_in(library)} - _NEVER_IMPORTED
            for name in names_in(folder):
                module, path = name.partition(".")[0], os.path.join(folder, name)
                if module in taken and _is_module(path, module) and PathFinder.find_spec(module, libraries):
                    found.add(path)
    return found


def _is_module(path: str, module: str) -> bool:
    if os.path.basename(path) == module:
        return any(os.path.exists(f"{path}/__init__{suffix}") for suffix in all_suffixes())
    return os.path.basename(path).removeprefix(module) in all_suffixes()
