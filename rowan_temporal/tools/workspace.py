"""What the core tools may touch."""

import itertools
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..domain.calls import ToolError
from ..domain.resources import Skill

MAX_PATH_CHARS = 4096


def skill_location(skill: Skill) -> str:
    """The path at which `read` serves a skill's instructions."""
    return skill.path or f"skill://{skill.name}"


def _bare_environment() -> Mapping[str, str]:
    return {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}


async def _no_result(call_id: str) -> None:
    return None


@dataclass(frozen=True)
class Workspace:
    root: str | None = None
    """Without one, only skills and stored results can be read."""
    skills: Sequence[Skill] = ()
    """Their folders are read-only, unless they are inside `root`."""
    hidden: Sequence[str] = ()
    """Absolute prefixes of the paths of the store's own files."""
    environ: Callable[[], Mapping[str, str]] = _bare_environment
    """The environment of commands, without credentials."""
    stored_result: Callable[[str], Awaitable[str | None]] = _no_result
    """The full text of a tool result, by call id."""

    def resolve(self, path: str, *, writing: bool = False) -> Path:
        """Where a path leads once its links are followed. Raises `ToolError` unless that place is allowed."""
        if not path or "\0" in path or len(path) > MAX_PATH_CHARS:
            raise ToolError(f"path must have 1 to {MAX_PATH_CHARS} characters, none of them NUL.")
        if path.startswith(("result://", "skill://")):
            raise ToolError(f"{path} is read-only." if writing else f"There is no {path}. Use the location as given.")
        given = os.path.join(self.root or os.sep, path)
        real = Path(os.path.realpath(given))
        # realpath gives up at a loop, and leaves any links that follow it unresolved.
        if os.path.realpath(real) != str(real):
            raise ToolError(f"{path} leads through a loop of symbolic links.")
        if str(real).casefold().startswith(self.hidden_prefixes()):
            raise ToolError(f"{path} belongs to the runtime's store, which tools may not touch.")
        if self.root is not None and real.is_relative_to(os.path.realpath(self.root)):
            return real
        if self._in_a_skill(given, real):
            if writing:
                raise ToolError(f"{path} is in a skill's folder, which is read-only.")
            return real
        if self.root is None:
            raise ToolError(f"{path} is out of reach. Only skills, by their full location, and results can be read.")
        raise ToolError(f"{path} is outside the workspace. Use a path inside {self.root}.")

    def hidden_prefixes(self) -> tuple[str, ...]:
        """With links resolved, and case folded since some file systems ignore it."""
        return tuple(
            (os.path.realpath(prefix) + (os.sep if prefix.endswith(os.sep) else "")).casefold()
            for prefix in self.hidden
        )

    def _in_a_skill(self, given: str, real: Path) -> bool:
        folders = [os.path.dirname(skill.path) for skill in self.skills if skill.path]
        # Resolving a thousand folders is slow, so try the likely ones first.
        likely = (folder for folder in folders if given.startswith(folder))
        return any(
            os.path.isabs(folder) and real.is_relative_to(os.path.realpath(folder))
            for folder in itertools.chain(likely, folders)
        )
