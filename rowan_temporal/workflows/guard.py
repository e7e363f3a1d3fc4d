"""Refusing I/O in a code phase. Temporal's sandbox does not see a function that was imported outside it.

Python audits the opening of a file or a socket, but not the use of one that is already open. So this catches the usual
mistakes, and is no sandbox.
"""

import contextlib
import functools
import os
import site
import sys
import sysconfig
import zoneinfo
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

_READS = {"os.listdir", "os.scandir", "os.getxattr", "os.listxattr"}
_EVENTS = {
    *_READS,
    *("open", "builtins.input", "sqlite3.connect", "fcntl.flock", "fcntl.lockf", "os.lockf"),
    *(f"os.{name}" for name in ("mkdir", "rmdir", "remove", "rename", "link", "symlink", "chdir", "truncate")),
    *(f"os.{name}" for name in ("chmod", "chown", "chflags", "utime", "setxattr", "removexattr")),
    *(f"socket.{name}" for name in ("connect", "bind", "sendto", "sendmsg", "sethostname")),
    *(f"socket.{name}" for name in ("getaddrinfo", "getnameinfo", "gethostbyname", "gethostbyaddr")),
    # These clients report each command, also on a connection that is already open.
    *("urllib.Request", "http.client.connect", "http.client.send", "smtplib.send", "ftplib.sendcmd", "imaplib.send"),
    *("poplib.putline", "nntplib.putline", "telnetlib.Telnet.write"),
    *(f"os.{name}" for name in ("system", "exec", "fork", "forkpty", "spawn", "posix_spawn", "kill", "killpg")),
    *("subprocess.Popen", "pty.spawn", "webbrowser.open", "signal.pthread_kill"),
    *("_thread.start_new_thread", "_thread.start_joinable_thread"),
}
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# Loading code, reading tracebacks and time zones, and writing logs do no harm on replay.
_TRUSTED = {
    *("importlib", "_frozen_importlib", "_frozen_importlib_external", "importlib_metadata", "importlib_resources"),
    *("linecache", "logging", "zoneinfo"),
}
_TO_TEXT = {"__str__", "__repr__", "__format__"}
_SDK = "temporalio"
_LIBRARY_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)

_violations: ContextVar[list[str] | None] = ContextVar("violations", default=None)


class DirectIO(Exception):
    """A code phase did I/O of its own."""


@contextlib.contextmanager
def no_io() -> Iterator[None]:
    """It holds for the tasks that the phase starts too, and fails a phase that swallowed the error."""
    _install()
    violations: list[str] = []
    token = _violations.set(violations)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # The garbage collector ends a coroutine in another context.
            _violations.reset(token)
        if violations:
            raise DirectIO(violations[0])


@functools.cache
def _install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS and (violations := _violations.get()) is not None:
        only_reads = event in _READS or (event == "open" and not args[2] & _WRITE_FLAGS)
        if event == "open" and only_reads and isinstance(args[0], str) and args[0].startswith(zoneinfo.TZPATH):
            return  # `ZoneInfo` is written in C, so it has no frame to know it by.
        if not _is_trusted(sys._getframe(1), only_reads=only_reads):
            violations.append(
                f"A code phase may not use files, sockets, threads or subprocesses directly ({event}), since replay "
                "would repeat that. Put the work in a tool, and use ctx.call_tool()."
            )
            raise DirectIO(violations[-1])


def _is_trusted(frame: FrameType | None, *, only_reads: bool) -> bool:
    """Whether trusted machinery wants this I/O for itself, and not for the user's code that it has called."""
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _TRUSTED:
            return True
        if package == _SDK:
            return False
        if frame.f_code.co_name in _TO_TEXT:  # Logging turns the phase's own objects into text.
            return False
        is_library = frame.f_code.co_filename.startswith((*_LIBRARY_FOLDERS, "<"))
        if frame.f_code.co_name == "<module>" and not is_library and not only_reads:
            return False  # The user's module may read its settings when it is imported, but each worker imports it.
        frame = frame.f_back
    return False
