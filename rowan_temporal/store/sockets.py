"""The live channel between processes that share a SQLite file: each connects to each, over Unix sockets."""

import asyncio
import contextlib
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

MAX_BACKLOG = 32 << 20


class SocketTransport:
    def __init__(
        self, folder: Path, file_id: str, receive: Callable[[dict[str, Any]], None], rejoined: Callable[[], None]
    ) -> None:
        """`file_id` tells the store's file from its copies, whose folders start with copies of its links."""
        self._folder, self._receive, self._rejoined = folder, receive, rejoined
        self._prefix = f"{file_id}-"
        self._peers: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}

    async def open(self) -> None:
        # A socket's path is limited to about 100 bytes, so the store's folder only links to it.
        self._socket = Path(tempfile.mkdtemp(prefix="rowan-live-"), "s")
        self._server = await asyncio.start_unix_server(self._meet, self._socket, limit=MAX_BACKLOG)
        self._folder.mkdir(exist_ok=True)
        self._link = self._folder / f"{self._prefix}{self._socket.parent.name}"
        self._link.symlink_to(self._socket)
        for link in set(self._folder.iterdir()) - {self._link}:
            with contextlib.suppress(OSError):
                target = link.readlink()
                if not link.name.startswith(self._prefix):
                    link.unlink()
                    continue
                try:
                    self._meet(*await asyncio.open_unix_connection(target, limit=MAX_BACKLOG))
                except (ConnectionRefusedError, FileNotFoundError):  # Left by a process that was killed.
                    link.unlink()
                    if target.is_socket():
                        target.unlink()
                        target.parent.rmdir()

    def _meet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._peers[writer] = asyncio.create_task(self._listen(reader, writer))
        self._rejoined()

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with contextlib.suppress(OSError, ValueError):
                async for line in reader:
                    self._receive(json.loads(line))
        finally:
            del self._peers[writer]
            writer.close()

    def send(self, notice: dict[str, Any]) -> None:
        if not self._peers:
            return
        line = json.dumps(notice).encode() + b"\n"
        for writer in self._peers:
            if not writer.is_closing() and writer.transport.get_write_buffer_size() + len(line) < MAX_BACKLOG:
                writer.write(line)

    async def close(self) -> None:
        with contextlib.suppress(OSError):  # The store's folder may be gone.
            self._link.unlink()
        self._server.close()
        for writer, task in self._peers.items():
            writer.close()
            task.cancel()
        await asyncio.gather(*self._peers.values(), return_exceptions=True)
        shutil.rmtree(self._socket.parent, ignore_errors=True)
