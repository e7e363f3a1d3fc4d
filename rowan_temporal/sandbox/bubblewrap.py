"""Finding bubblewrap, and learning whether it can start a sandbox on this machine."""

import asyncio
import functools
import os
import subprocess
import sys
import threading
from typing import NamedTuple

from ..domain.errors import InvalidArgument
from ..programs import ProgramMissing, find_program, from_conda, install_once

VERSION = "0.11.1"
PROBE_SECONDS = 30
HOW_TO_DO_WITHOUT = (
    'If the worker is confined in another way, choose no sandbox: "sandbox": "none" in the configuration, '
    "ROWAN_SANDBOX=none on the worker, or --no-sandbox for the `rowan` command."
)
ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session", "--die-with-parent"),
    # In a namespace of its own making, a command could get out from under the mounts that pin folders.
    "--disable-userns",
    # The shell is then the first process, and bubblewrap ends only once every other one has.
    "--as-pid-1",
)

_probing = threading.Lock()


class Bubblewrap(NamedTuple):
    """The program, if it can start a sandbox here. Otherwise, why none can start."""

    program: str | None = None
    problem: str | None = None


def is_turned_off() -> bool:
    """Whether this worker says that it is confined already."""
    value = os.environ.get("ROWAN_SANDBOX", "")
    if value not in ("", "none"):
        raise InvalidArgument(f'ROWAN_SANDBOX is {value!r}. Unset it to use the sandbox, or set it to "none".')
    return value == "none"


async def sandbox_problem() -> str | None:
    """Why no sandbox can start on this machine and how to do without one, or `None` if one can."""
    problem = (await asyncio.to_thread(find_bubblewrap)).problem
    return problem and f"No sandbox can start here: {problem}\n{HOW_TO_DO_WITHOUT}"


def find_bubblewrap() -> Bubblewrap:
    """Look in ROWAN_BWRAP_BIN, PATH and the cache; else install from conda-forge. The answer is remembered."""
    with _probing:
        return _find(os.environ.get("ROWAN_BWRAP_BIN"), os.environ.get("PATH"))


@functools.cache
def _find(*settings: str | None) -> Bubblewrap:
    if sys.platform != "linux":
        return Bubblewrap(problem="it needs Linux.")
    # The whole environment is kept, as the program needs its libraries.
    sources = {"conda-forge": functools.partial(from_conda, f"bubblewrap={VERSION}")}
    try:
        program = find_program("bwrap", "ROWAN_BWRAP_BIN") or install_once("bubblewrap", VERSION, sources) / "bin/bwrap"
    except ProgramMissing as missing:
        return Bubblewrap(problem=f"{missing}\nInstall your system's package `bubblewrap`, or set ROWAN_BWRAP_BIN.")
    problem = _probe(str(program))
    return Bubblewrap(problem=problem) if problem else Bubblewrap(str(program))


def _probe(program: str) -> str | None:
    usr = os.open("/usr", os.O_PATH)
    mounts = ["--ro-bind", "/", "/", "--ro-bind-fd", str(usr), "/usr", "--proc", "/proc", "--dev", "/dev"]
    try:
        done = subprocess.run(
            [program, *ISOLATION, *mounts, "/bin/sh", "-c", "echo started"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env={},
            pass_fds=[usr],
            timeout=PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} did not run ({error})."
    finally:
        os.close(usr)
    if done.returncode == 0 and done.stdout == "started\n":
        return None
    said = done.stderr.strip()[-500:] or f"exit code {done.returncode}"
    if "Unknown option" in said:
        return f"{program} is too old ({said}). Install bubblewrap 0.10 or newer, or name one in ROWAN_BWRAP_BIN."
    return f"{program} failed ({said}). It needs user namespaces, which most containers and some systems forbid."
