"""Finding the `.env` files, repositories and the like in a project, quickly enough to do it for every command."""

import functools
import os
import re
import time
from dataclasses import dataclass, field
from typing import NamedTuple

DEPTH = 2
"""How many levels below a project's folder are searched."""

_ENV_FILE = re.compile(r"\.env(\..+)?", re.IGNORECASE | re.DOTALL)
_ENV_TEMPLATE = re.compile(r".*\.(example|sample|template|tmpl|tpl|dist|defaults?|schema)(\..*)?", re.IGNORECASE)
_KERNEL_FOLDERS = {"/proc", "/sys", "/dev"}


def is_env_file(name: str) -> bool:
    return bool(_ENV_FILE.fullmatch(name)) and not _ENV_TEMPLATE.fullmatch(name)


@dataclass
class Survey:
    """The paths of what was found."""

    env_files: list[str] = field(default_factory=list)
    repositories: list[str] = field(default_factory=list)
    """Each `.git`, and each folder that git would take for a bare repository."""
    rowan_folders: list[str] = field(default_factory=list)
    virtual_environments: list[str] = field(default_factory=list)
    special_files: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Folders that could hold any of these, unseen."""

    def add(self, other: "Survey") -> None:
        for name, paths in vars(other).items():
            getattr(self, name).extend(paths)


class _Listing(NamedTuple):
    """What one folder held when it had last changed at `changed_at`."""

    changed_at: int | None
    folders: list[str]
    found: Survey | None


@functools.lru_cache(maxsize=32)
def _listings(root: str) -> dict[str, _Listing]:
    return {}


def survey(root: str) -> Survey:
    """A folder is listed again only if it has changed, so the cost follows the number of folders, not of files."""
    known, result, level = _listings(root), Survey(), [root]
    for _ in range(DEPTH + 1):
        below = []
        for folder in level:
            try:
                changed_at = os.lstat(folder).st_ctime_ns
            except OSError:
                known.pop(folder, None)
                continue
            listing = known.get(folder)
            if listing is None or listing.changed_at != changed_at:
                listing = known[folder] = _list(folder, changed_at)
            below += listing.folders
            if listing.found:
                result.add(listing.found)
        level = below
    return result


def _list(folder: str, changed_at: int) -> _Listing:
    # A second change in the same tick of the file system's clock would leave the time as it is.
    tick = 2_000_000_000 if changed_at % 1_000_000_000 == 0 else 50_000_000
    is_settled = time.time_ns() - changed_at > tick
    found, folders = Survey(), []
    try:
        # Going by "." needs the permission to enter the folder, as well as to list it.
        with os.scandir(os.path.join(folder, ".")) as entries:
            for entry in entries:
                if entry.name[0] == "." or entry.name in ("HEAD", "pyvenv.cfg"):
                    _classify(folder, entry.name, found)
                if entry.is_file(follow_symlinks=False) or entry.is_symlink():
                    continue
                path = os.path.join(folder, entry.name)
                if not entry.is_dir(follow_symlinks=False):
                    found.special_files.append(path)
                elif entry.name != ".git" and path not in _KERNEL_FOLDERS:
                    folders.append(path)
    except (FileNotFoundError, NotADirectoryError):
        return _Listing(None, [], None)
    except OSError:
        return _Listing(None, [], Survey(unreadable=[folder]))
    return _Listing(changed_at if is_settled else None, folders, found if any(vars(found).values()) else None)


def _classify(folder: str, name: str, found: Survey) -> None:
    path = os.path.join(folder, name)
    if name.lower() == ".git":
        found.repositories.append(path)
    elif name.lower() == ".rowan":
        found.rowan_folders.append(path)
    elif name == "pyvenv.cfg":
        found.virtual_environments.append(folder)
    elif name == "HEAD":
        if any(os.path.lexists(os.path.join(folder, sibling)) for sibling in ("objects", "commondir")):
            found.repositories.append(folder)
    elif is_env_file(name) and not os.path.isdir(path):
        found.env_files.append(path)
