"""The tools that every Agent with a workspace is offered."""

from collections.abc import Mapping
from types import MappingProxyType

from .explicit import Tool
from .reading import read
from .shell import bash
from .writing import edit, write

CORE_TOOLS: Mapping[str, Tool] = MappingProxyType({"read": read, "write": write, "edit": edit, "bash": bash})
