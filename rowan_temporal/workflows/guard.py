"""Refusing I/O in a code phase. Temporal's sandbox does not see a function that was imported outside it."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

_EVENTS = {
    *("open", "subprocess.Popen", "sqlite3.connect", "urllib.Request", "http.client.connect", "http.client.send"),
    *(f"socket.{name}" for name in ("connect", "bind", "sendto", "sendmsg", "getaddrinfo", "gethostbyname")),
    *(f"os.{name}" for name in ("system", "exec", "fork", "forkpty", "spawn", "posix_spawn", "kill", "killpg")),
    *(f"os.{name}" for name in ("listdir", "scandir", "mkdir", "rmdir", "remove", "rename", "link", "symlink")),
    *(f"os.{name}" for name in ("chmod", "chown", "chdir", "truncate", "utime")),
    *("_thread.start_new_thread", "_thread.start_joinable_thread"),
}
# Reading code, tracebacks and time zones, and writing logs, is the same on every replay.
_TRUSTED = ("importlib", "_frozen_importlib", "linecache", "logging", "zoneinfo")
_SDK = "temporalio"

_violations: ContextVar[list[str] | None] = ContextVar("violations", default=None)


class DirectIO(Exception):
    pass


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


def _audit(event: str, _: tuple[Any, ...]) -> None:
    if event in _EVENTS and (violations := _violations.get()) is not None:
        frame: FrameType | None = sys._getframe(1)
        while frame and not (module := frame.f_globals.get("__name__", "")).startswith(_SDK):
            if module.startswith(_TRUSTED):
                return
            frame = frame.f_back
        violations.append(
            f"A code phase may not use files, sockets, threads or subprocesses directly ({event}), since replay would "
            "repeat that. Put the work in a tool, and use ctx.call_tool()."
        )
        raise DirectIO(violations[-1])
