"""The model server that every system uses."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rowan_temporal.hosting.embedded import HOST, free_port


@contextmanager
def model_server(folder: Path) -> Iterator[str]:
    """Yields its base URL."""
    port = free_port()
    with _listening([sys.executable, str(Path(__file__).with_name("model_server.py")), str(port)], port, folder):
        yield f"http://{HOST}:{port}/v1"


@contextmanager
def _listening(command: list[str], port: int, folder: Path) -> Iterator[None]:
    path = folder / f"{port}.log"
    with path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as child:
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
