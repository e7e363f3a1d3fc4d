"""Finding a program that the runtime needs, or installing it into the user's cache."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import platformdirs

CONDA_CLIENTS = ("micromamba", "mamba", "conda")
CONDA_SECONDS = 900

Fetch = Callable[[Path], Path]
"""It installs into the folder that it is given, and returns the file or folder to keep."""


class ProgramMissing(Exception):
    """A program was neither found nor installed. The message says what was tried."""


def cache_folder() -> Path:
    return platformdirs.user_cache_path("rowan-temporal").absolute()


def find_program(name: str, variable: str) -> Path | None:
    """The program that the variable names, else the one on PATH."""
    if chosen := os.environ.get(variable):
        found = shutil.which(os.path.expanduser(chosen))
        if found is None:
            raise ProgramMissing(f"{variable} is {chosen!r}, which is not an executable file. Correct it or unset it.")
    else:
        found = shutil.which(name)
    return Path(found).absolute() if found else None


def install_once(title: str, version: str, sources: Mapping[str, Fetch]) -> Path:
    """What the cache holds for this version, after the first source that works has put it there."""
    target = cache_folder() / f"{title.lower()}-{version}"
    if target.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(target.parent / "install.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                notice = f"Installing {title} {version} into {target.parent} (once; it can take a minute)..."
                print(notice, file=sys.stderr)
                _install(title, target, sources)
    except OSError as error:
        raise ProgramMissing(f"Cannot install {title}: {error}") from None
    return target


def _install(title: str, target: Path, sources: Mapping[str, Fetch]) -> None:
    staging = target.parent / "staging"
    failures = []
    for source, fetch in sources.items():
        shutil.rmtree(staging, ignore_errors=True)  # Left by an install that was killed.
        try:
            fetch(staging).replace(target)
            return
        except (OSError, RuntimeError, subprocess.TimeoutExpired) as error:
            failures.append(f"\n  {source}: {str(error).strip()[-500:]}")
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    raise ProgramMissing(f"{title} was not found and could not be installed.{''.join(failures)}")


def from_conda(package: str, staging: Path) -> Path:
    """Make `staging` an environment that has this package of conda-forge."""
    client = next(filter(None, map(shutil.which, CONDA_CLIENTS)), None)
    if client is None:
        raise RuntimeError(f"none of {', '.join(CONDA_CLIENTS)} is on PATH")
    channel = ["--override-channels", "--channel", "conda-forge"]
    done = subprocess.run(
        [client, "create", "--yes", "--quiet", "--prefix", str(staging), *channel, package],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=CONDA_SECONDS,
    )
    if done.returncode:
        raise RuntimeError(done.stderr or done.stdout)
    return staging
