"""What the core tools may touch."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..domain.calls import ToolError
from ..domain.config import Sandbox
from ..domain.resources import Skill
from ..sandbox import Environment, Grant, Scratch


def skill_location(skill: Skill) -> str:
    """The path at which `read` serves a skill's instructions."""
    return skill.path or f"skill://{skill.name}"


async def _no_result(call_id: str) -> None:
    return None


@dataclass(frozen=True)
class Workspace:
    """What one tool call was given. Making one does no work, since most calls are not of core tools."""

    root: str | None = None
    """Without one, only skills and stored results can be read."""
    skills: Sequence[Skill] = ()
    """Their folders are read-only, unless they are inside `root`."""
    hidden: Sequence[str] = ()
    """Absolute prefixes of the paths of the store's own files."""
    stored_result: Callable[[str], Awaitable[str | None]] = _no_result
    """The full text of a tool result, by call id."""
    sandbox: Sandbox | Literal["none"] = field(default_factory=Sandbox)
    may_leave_sandbox: bool = False
    scratch: Scratch | None = None
    run_id: str = ""

    @property
    def environment(self) -> Environment:
        settings = Sandbox() if self.sandbox == "none" else self.sandbox
        root = None if self.root is None else os.path.abspath(self.root)
        grant = Grant(root, settings, [skill.path for skill in self.skills if skill.path], list(self.hidden))
        return Environment(grant, self.sandbox != "none", self.may_leave_sandbox, self.scratch, self.run_id)


@contextlib.contextmanager
def on_file(verb: str, path: str) -> Iterator[None]:
    """For work on a file whose failure leaves it as it was, and so is an ordinary one."""
    if path.startswith(("result://", "skill://")):
        raise ToolError(
            f"There is no {path}. Use the location as given." if verb == "read" else f"{path} is read-only."
        )
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path}: {error.strerror}.") from None
