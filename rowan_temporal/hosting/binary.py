"""Finding the official `temporal` program, or installing it into the user's cache."""

import asyncio
from pathlib import Path

from ..domain.errors import TemporalUnavailable
from ..programs import ProgramMissing, find_program, from_conda, install_once

VERSION = "1.7.0"
HOW_TO_INSTALL = f"""Install it with one of:
  brew install temporal
  conda install -c conda-forge temporalio-cli={VERSION}
  curl -sSf https://temporal.download/cli.sh | sh
Then put it on PATH or in ROWAN_TEMPORAL_BIN. To use a server that already runs, set TEMPORAL_ADDRESS."""


async def find_temporal() -> Path:
    """Look in ROWAN_TEMPORAL_BIN, PATH and the cache; else install from conda-forge or by the SDK's download."""
    sources = {"conda-forge": _from_conda, "the SDK's download": _from_sdk}
    try:
        found = find_program("temporal", "ROWAN_TEMPORAL_BIN")
        return found or await asyncio.to_thread(install_once, "Temporal", VERSION, sources)
    except ProgramMissing as missing:
        raise TemporalUnavailable(f"{missing}\n{HOW_TO_INSTALL}") from None


def _from_conda(staging: Path) -> Path:
    # It is self-contained, so it runs outside its environment.
    return from_conda(f"temporalio-cli={VERSION}", staging) / "bin" / "temporal"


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
