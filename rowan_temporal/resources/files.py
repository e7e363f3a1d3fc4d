"""Loading folders of definitions, skills and phases. A bad file is skipped and reported, and the rest load."""

import asyncio
import inspect
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..domain.errors import InvalidArgument, ResourceCollision
from ..domain.resources import AgentDefinition, Phase, Skill, Skipped
from ..domain.values import clean
from .formats import to_definition, to_phase, to_skill
from .frontmatter import BadFile, Document, parse_document
from .modules import failing_line, import_file

__all__ = [
    "Loaded",
    "LoadedPhases",
    "import_file",
    "load_agents",
    "load_phases",
    "load_skills",
    "read_agents",
    "read_phases",
    "read_skills",
]

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 1 << 20

Directory = str | os.PathLike[str]
R = TypeVar("R", bound=AgentDefinition | Skill | Phase)


class Loaded(list[R]):
    """The resources of a folder, with the files that were left out."""

    def __init__(self, resources: Iterable[R] = (), skipped: Iterable[Skipped] = ()) -> None:
        super().__init__(resources)
        self.skipped = list(skipped)


@dataclass(frozen=True)
class LoadedPhases:
    phases: dict[str, Phase]
    skipped: list[Skipped]


async def load_agents(directory: Directory) -> Loaded[AgentDefinition]:
    """Read each `<name>/AGENT.md` and `<name>.md`."""
    return await _load(read_agents, directory)


async def load_skills(directory: Directory) -> Loaded[Skill]:
    """Read each `<name>/SKILL.md`."""
    return await _load(read_skills, directory)


async def load_phases(directory: Directory) -> LoadedPhases:
    """Read each `<name>/PHASE.md`, and import the `phase.py` beside it, if there is one."""
    loaded = await _load(read_phases, directory)
    return LoadedPhases({phase.name: phase for phase in loaded}, loaded.skipped)


def read_agents(directory: Directory) -> tuple[list[AgentDefinition], list[Skipped]]:
    return _read_folder(directory, "AGENT.md", lambda document, name, _: to_definition(document, name), loose=True)


def read_skills(directory: Directory) -> tuple[list[Skill], list[Skipped]]:
    return _read_folder(directory, "SKILL.md", to_skill)


def read_phases(directory: Directory) -> tuple[list[Phase], list[Skipped]]:
    return _read_folder(directory, "PHASE.md", lambda document, name, path: _with_code(to_phase(document, name), path))


async def _load(read: Callable[[Directory], tuple[list[R], list[Skipped]]], directory: Directory) -> Loaded[R]:
    resources, skipped = await asyncio.to_thread(read, directory)
    for file in skipped:
        logger.warning("Skipped %s:%d: %s", file.path, file.line, file.reason)
    if repeated := [name for name, count in Counter(resource.name for resource in resources).items() if count > 1]:
        raise ResourceCollision(
            f"More than one file in {directory} has the name {', '.join(repeated)}. Rename one.", names=repeated
        )
    return Loaded(resources, skipped)


class _BadCode(BadFile):
    """The fault is in `phase.py`, not in the Markdown beside it."""


def _read_folder(
    directory: Directory, filename: str, build: Callable[[Document, str, Path], R], *, loose: bool = False
) -> tuple[list[R], list[Skipped]]:
    resources: list[R] = []
    skipped: list[Skipped] = []
    for entry in _entries(directory):
        path = entry
        try:
            if entry.is_dir():
                path = _find(entry, filename)
                resources.append(build(_read_document(path), entry.name, path))
            elif entry.suffix.lower() == ".md" and entry.stem.lower() != "readme":
                if not loose:
                    raise BadFile(1, f"it needs a folder of its own: move it to <name>/{filename}")
                document = _read_document(path)
                if document.frontmatter is None:  # Notes often lie beside definitions.
                    raise BadFile(1, "it has no frontmatter; begin it with two --- lines and the settings between them")
                resources.append(build(document, entry.stem, path))
            elif not entry.exists():
                raise BadFile(1, "it is a link to something that does not exist")
        except BadFile as error:
            skipped.append(_skipped(path.with_name("phase.py") if isinstance(error, _BadCode) else path, error))
        except OSError as error:
            skipped.append(_skipped(path, BadFile(1, f"it cannot be read: {error.strerror}")))
    return sorted(resources, key=lambda resource: resource.name), skipped


def _skipped(path: Path, error: BadFile) -> Skipped:
    return Skipped(path=clean(str(path)), line=error.line, reason=clean(error.reason[:1000]))


def _entries(directory: Directory) -> list[Path]:
    try:
        folder = Path(os.path.abspath(os.path.expanduser(directory)))
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith((".", "__"))]
    except FileNotFoundError:
        return []
    except (OSError, TypeError, ValueError) as error:
        raise InvalidArgument(f"directory must be a folder that can be read: {error}") from None


def _find(folder: Path, filename: str) -> Path:
    """In any case, so that a folder that loads on macOS also loads on Linux."""
    names = sorted(name for name in os.listdir(folder) if name.lower() == filename.lower())
    if not names:
        raise BadFile(1, f"the folder has no {filename}")
    return folder / names[0]


def _check_file(path: Path, error: type[BadFile]) -> None:
    if not path.is_file():  # Opening a FIFO would hang.
        raise error(1, "it is not a regular file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise error(1, f"it is over the limit of {MAX_FILE_BYTES:,} bytes")


def _read_document(path: Path) -> Document:
    _check_file(path, BadFile)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadFile(error.object.count(b"\n", 0, error.start) + 1, "it is not UTF-8; save it as UTF-8") from None
    return parse_document(text)


def _with_code(phase: Phase, markdown: Path) -> Phase:
    path = markdown.with_name("phase.py")
    if not os.path.lexists(path):
        return phase
    _check_file(path, _BadCode)
    try:
        run = getattr(import_file(path), "run", None)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise _BadCode(failing_line(error, path), f"{type(error).__name__}: {error}") from None
    if not _takes_context(run):
        line = run.__code__.co_firstlineno if inspect.isfunction(run) else 1
        raise _BadCode(line, "it must define `async def run(ctx)`")
    return phase.model_copy(update={"run": run})


def _takes_context(run: object) -> bool:
    if not callable(run) or not any(map(inspect.iscoroutinefunction, (run, inspect.unwrap(run), type(run).__call__))):
        return False
    try:
        inspect.signature(run, follow_wrapped=False).bind("ctx")
    except (TypeError, ValueError):
        return False
    return True
