"""A Temporal server for tests to share, kill and restart."""

import asyncio
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from ..domain.errors import TemporalUnavailable
from ..hosting.binary import find_temporal
from ..hosting.embedded import HOST, SERVER_ENV, START_SECONDS, answers, free_port, server_command


class TemporalServer:
    """The real dev server, tuned as the embedded one is. Its database outlives `kill()`."""

    def __init__(self, database: Path | None = None, *, ui: bool = False) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="rowan-temporal-")
        self._database = database or Path(self._folder.name, "temporal.db")
        self._port, self._ui_port = free_port(), free_port() if ui else None
        self.address = f"{HOST}:{self._port}"
        self.ui_url = f"http://{HOST}:{self._ui_port}" if ui else None
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
            thread.submit(lambda: asyncio.run(self._start())).result()

    async def _start(self) -> None:
        command = server_command(await find_temporal(), port=self._port, db=self._database, ui_port=self._ui_port)
        log = Path(self._folder.name, "server.log")
        deadline = time.monotonic() + START_SECONDS
        for _ in range(2):  # Servers that start together may pick the same port for one of their inner services.
            with log.open("wb") as output:
                self.process = subprocess.Popen(command, stdout=output, stderr=output, env={**os.environ, **SERVER_ENV})
            while self.process.poll() is None and time.monotonic() < deadline:
                if await answers(self._port):
                    return
                await asyncio.sleep(0.02)
            self.kill()
        raise TemporalUnavailable(f"The test server did not start: {log.read_text(errors='replace')[-1000:]}")

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()
