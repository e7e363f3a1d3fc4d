"""Following paths through folders that a command may be changing at the same moment."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

MAX_LINKS = 40
# O_PATH needs no permission to read the folder, but only Linux has it.
_STEP = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class Route(NamedTuple):
    """Where a path leads, and the target of each symbolic link on the way."""

    real: str
    links: dict[str, str]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def lineage(path: str) -> Iterator[str]:
    """The absolute path itself, then each folder above it."""
    while path != "/":
        yield path
        path = path.rpartition("/")[0] or "/"
    yield "/"


def link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def follow(path: str, read_link: Callable[[str], str | None] = link_target) -> Route:
    """Like `os.path.realpath`, but it reports the links, and raises `OSError` at a loop."""
    real, links, followed = "", {}, 0
    pending = path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{real}/{name}"
            target = read_link(step)
            if target is None:
                real = step
                continue
            followed += 1
            if followed > MAX_LINKS:
                raise OSError(errno.ELOOP, "it leads through a loop of symbolic links", path)
            links[step] = target
            pending += target.split("/")[::-1]
            if target.startswith("/"):
                real = ""
    return Route(real or "/", links)


@contextlib.contextmanager
def opened_folder(real: str, *, create: bool = False) -> Iterator[int]:
    """A descriptor of a folder. It follows no link, so one swapped in since the path was judged is an error."""
    folder = os.open("/", _STEP)
    try:
        for name in filter(None, real.split("/")):
            try:
                inner = os.open(name, _STEP, dir_fd=folder)
            except FileNotFoundError:
                if not create:
                    raise
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                inner = os.open(name, _STEP, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def open_exactly(real: str, flags: int) -> int:
    """Open a path without following any link, and without waiting on a FIFO."""
    parent, name = os.path.split(real)
    with opened_folder(parent) as folder:
        return os.open(name or ".", flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def small_text(path: str) -> str:
    """The start of a regular file, or nothing."""
    try:
        if not os.path.isfile(path):
            return ""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.read(1 << 20)).replace("\0", "")
    except OSError:
        return ""


def stamp(path: str) -> tuple[int, int, int] | None:
    """It changes whenever the file does. Unlike the time of modification, no command can set it back."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
