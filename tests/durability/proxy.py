"""A TCP proxy on loopback whose connections can be cut."""

import asyncio
import contextlib
import random

HOST = "127.0.0.1"


class Proxy:
    def __init__(self, port, *, listen_on=0):
        self.port = listen_on
        self.commits_to_hide = 0
        """So many of PostgreSQL's commits, about every other one, have their connection cut in place of the reply."""
        self.flowing = asyncio.Event()
        """Clear it, and the network is silent: connections stay open and nothing arrives."""
        self.flowing.set()
        self._coin = random.Random(0)
        self._target, self._writers, self._refusing = port, set(), False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, HOST, self.port)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.flowing.set()
        await self.cut()

    def reroute(self, address):
        return address.replace(f"{HOST}:{self._target}", f"{HOST}:{self.port}")

    async def cut(self, seconds=0):
        """Drop every connection, and for that long every new one."""
        self._refusing = True
        for writer in list(self._writers):
            writer.transport.abort()
        await asyncio.sleep(seconds)
        self._refusing = False

    async def _connect(self, reader, writer):
        # Python 3.11 logs a traceback for a handler that is cancelled as its loop ends.
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            if not self._refusing:
                far_reader, far_writer = await asyncio.open_connection(HOST, self._target)
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        self._writers.add(writer)
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                if self.commits_to_hide and data.startswith(b"C\0\0\0\x0bCOMMIT\0") and self._coin.random() < 0.5:
                    self.commits_to_hide -= 1
                    break
                await self.flowing.wait()
                writer.write(data)
                await writer.drain()
        self._writers.discard(writer)
