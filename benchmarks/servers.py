"""The model server and the Temporal server that every system uses."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rowan_temporal.hosting.binary import find_temporal
from rowan_temporal.hosting.embedded import HOST, SERVER_ENV, free_port, server_command


@contextmanager
def model_server(folder: Path) -> Iterator[str]:
    """Yields its base URL."""
    port = free_port()
    with _listening([sys.executable, str(Path(__file__).with_name("model_server.py")), str(port)], port, folder):
        yield f"http://{HOST}:{port}/v1"


@contextmanager
def temporal_server(folder: Path) -> Iterator[str]:
    """Yields its address."""
    port = free_port()
    with _listening(server_command(asyncio.run(find_temporal()), port=port, db=folder / "temporal.db"), port, folder):
        yield f"{HOST}:{port}"


@contextmanager
def _listening(command: list[str], port: int, folder: Path) -> Iterator[None]:
    path = folder / f"{port}.log"
    with path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | SERVER_ENV) as child:
        try:
            deadline = time.monotonic() + 30
            while not _accepts(port):
                if child.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start: {path.read_text()}")
                time.sleep(0.02)
            yield
        finally:
            child.kill()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
