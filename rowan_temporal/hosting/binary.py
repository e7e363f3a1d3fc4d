"""Finding the official `temporal` program, or installing it into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from ..domain.errors import TemporalUnavailable

VERSION = "1.7.0"
CONDA_CLIENTS = ("micromamba", "mamba", "conda")
CONDA_SECONDS = 900
HOW_TO_INSTALL = f"""Install it with one of:
  brew install temporal
  conda install -c conda-forge temporalio-cli={VERSION}
  curl -sSf https://temporal.download/cli.sh | sh
Then put it on PATH or in ROWAN_TEMPORAL_BIN. To use a server that already runs, set TEMPORAL_ADDRESS."""


async def find_temporal() -> Path:
    """Look in ROWAN_TEMPORAL_BIN, PATH and the cache; else install from conda-forge or by the SDK's download."""
    if chosen := os.environ.get("ROWAN_TEMPORAL_BIN"):
        found = shutil.which(os.path.expanduser(chosen))
        if found is None:
            raise TemporalUnavailable(
                f"ROWAN_TEMPORAL_BIN is {chosen!r}, which is not an executable file. Correct it or unset it."
            )
    else:
        found = shutil.which("temporal")
    if found:
        return Path(found).absolute()
    cached = platformdirs.user_cache_path("rowan-temporal").absolute() / f"temporal-{VERSION}"
    if not cached.exists():
        try:
            await asyncio.to_thread(_install, cached)
        except OSError as error:
            raise TemporalUnavailable(f"Cannot install the `temporal` program: {error}\n{HOW_TO_INSTALL}") from None
    return cached


def _install(target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(target.parent / "install.lock", "w") as lock:
        print(f"Installing Temporal {VERSION} into {target.parent} (once; it can take a minute)...", file=sys.stderr)
        fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():
            return
        staging = target.parent / "staging"
        failures = []
        for source, fetch in (("conda-forge", _from_conda), ("the SDK's download", _from_sdk)):
            shutil.rmtree(staging, ignore_errors=True)  # Left by an install that was killed.
            try:
                fetch(staging).replace(target)
                return
            except (OSError, RuntimeError, subprocess.TimeoutExpired) as error:
                failures.append(f"  {source}: {str(error).strip()[-500:]}\n")
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    raise TemporalUnavailable(
        f"The `temporal` program was not found and could not be installed.\n{''.join(failures)}{HOW_TO_INSTALL}"
    )


def _from_conda(staging: Path) -> Path:
    client = next(filter(None, map(shutil.which, CONDA_CLIENTS)), None)
    if client is None:
        raise RuntimeError(f"none of {', '.join(CONDA_CLIENTS)} is on PATH")
    package = ["--override-channels", "--channel", "conda-forge", f"temporalio-cli={VERSION}"]
    done = subprocess.run(
        [client, "create", "--yes", "--quiet", "--prefix", str(staging), *package],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=CONDA_SECONDS,
    )
    if done.returncode:
        raise RuntimeError(done.stderr or done.stdout)
    return staging / "bin" / "temporal"  # It is self-contained, so it runs outside its environment.


def _from_sdk(staging: Path) -> Path:
    from temporalio.testing import WorkflowEnvironment

    async def download() -> None:
        # The SDK downloads only as part of starting a server.
        server = await WorkflowEnvironment.start_local(
            download_dest_dir=str(staging), dev_server_download_version=f"v{VERSION}"
        )
        await server.shutdown()

    staging.mkdir()
    asyncio.run(download())
    return max(staging.iterdir(), key=lambda file: file.stat().st_size)
