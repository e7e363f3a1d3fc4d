"""Loading a folder of Python files that declare tools."""

from pathlib import Path

from ..domain.resources import Skipped
from ..domain.values import clean
from ..tools import McpServer, Tool
from .files import Directory
from .modules import failing_line, import_file


def read_tools(directory: Directory) -> tuple[list[Tool | McpServer], list[Skipped]]:
    """Every `Tool` and `McpServer` at the top level of each `*.py`."""
    found: dict[int, Tool | McpServer] = {}
    skipped: list[Skipped] = []
    for path in sorted(Path(directory).expanduser().absolute().glob("[!_.]*.py")):
        try:
            values = vars(import_file(path)).values()
        except (Exception, SystemExit) as error:
            reason = clean(f"{type(error).__name__}: {error}")
            skipped.append(Skipped(path=clean(str(path)), line=failing_line(error, path), reason=reason))
        else:
            found |= {id(value): value for value in values if isinstance(value, Tool | McpServer)}
    return list(found.values()), skipped
