"""The live channel on PostgreSQL: batches of notices over LISTEN/NOTIFY, on a connection of their own."""

import asyncio
import contextlib
import json
import logging
import secrets
from collections import deque
from collections.abc import Callable
from typing import Any

log = logging.getLogger("rowan_temporal")

PIECE = 7900  # A payload must stay under 8,000 bytes.
MAX_BACKLOG = 10_000


class NotifyTransport:
    def __init__(
        self,
        connect: Callable[[], Any],
        channel: str,
        receive: Callable[[dict[str, Any]], None],
        rejoined: Callable[[], None],
    ) -> None:
        self._connect, self._channel, self._receive, self._rejoined = connect, channel, receive, rejoined
        self._sender = secrets.token_hex(6)
        self._backlog: deque[dict[str, Any]] = deque(maxlen=MAX_BACKLOG)
        self._wanted = asyncio.Event()
        self._pieces: list[str] = []
        self._closing = False

    async def open(self) -> None:
        await self._listen()
        self._task = asyncio.create_task(self._serve())

    async def _listen(self) -> None:
        self._connection = await self._connect()
        await self._connection.add_listener(self._channel, self._heard)
        self._connection.add_termination_listener(lambda _: self._wanted.set())
        self.send({"type": "hello"})

    def _heard(self, _connection: Any, _pid: int, _channel: str, payload: str) -> None:
        # The pieces of a batch commit together, so they arrive together and in order.
        sender, remaining, piece = payload.split(" ", 2)
        if sender != self._sender:
            self._pieces.append(piece)
            if remaining == "0":
                text, self._pieces = "".join(self._pieces), []
                for notice in json.loads(text):
                    self._receive(notice)

    def send(self, notice: dict[str, Any]) -> None:
        self._backlog.append(notice)
        self._wanted.set()

    async def _serve(self) -> None:
        while not (self._closing and not self._backlog):
            try:
                if self._connection.is_closed():
                    self._pieces = []
                    await self._listen()
                    self._rejoined()
                with contextlib.suppress(TimeoutError):  # An empty batch then checks the connection.
                    async with asyncio.timeout(10):
                        await self._wanted.wait()
                await self._flush()
            except Exception as error:
                log.debug("The live channel is down: %r", error)
                self._connection.terminate()
                await asyncio.sleep(0.5)

    async def _flush(self) -> None:
        self._wanted.clear()
        text = json.dumps(list(self._backlog)) if self._backlog else ""
        self._backlog.clear()
        pieces = [text[start : start + PIECE] for start in range(0, len(text), PIECE)]
        payloads = [f"{self._sender} {len(pieces) - n} {piece}" for n, piece in enumerate(pieces, 1)]
        # A transaction that only notifies writes no data, so its commit does not wait for the disk.
        await self._connection.execute("SELECT pg_notify($1, p) FROM unnest($2::text[]) p", self._channel, payloads)

    async def close(self) -> None:
        self._closing = True
        self._wanted.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._task, 0.5)
        self._connection.terminate()
