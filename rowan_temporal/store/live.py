"""The live channel: wake-ups and transient events, within this process and to the others on the store.

Anything sent here may be lost. Readers also look at the store every `SAFETY_POLL` seconds.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import TypeAdapter

from ..domain.events import Transient
from .backend import Transport

SAFETY_POLL = 2.0
FOLLOW_FOR = 30.0
EVERY_RUN = "*"
OUTBOX = "outbox"


class Watch:
    """One reader's interest in a Run. Unless it follows `closely`, only urgent changes wake it."""

    def __init__(self, closely: bool, on_event: Callable[[Transient, int], None] | None) -> None:
        self.closely, self.on_event = closely, on_event
        self.stale = False
        self.woken = asyncio.Event()

    def wake(self) -> None:
        self.stale = True
        self.woken.set()

    async def wait(self, timeout: float = SAFETY_POLL) -> None:
        timer = asyncio.get_running_loop().call_later(timeout, self.wake)
        try:
            await self.woken.wait()
        finally:
            timer.cancel()
        self.woken.clear()


class Live:
    def __init__(self) -> None:
        self.transport: Transport | None = None
        self.on_remote_change: Callable[[str, int], None] = lambda run_id, version: None
        self._watches: dict[str, set[Watch]] = {}
        self._recaps: dict[str, set[Callable[[], None]]] = {}
        self._followed: dict[str, float] = {}
        """Until when other processes want every change of a Run."""
        self._renewal: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def watch(
        self, run_id: str, *, closely: bool = False, on_event: Callable[[Transient, int], None] | None = None
    ) -> Iterator[Watch]:
        watch = Watch(closely, on_event)
        with _member(self._watches, run_id, watch):
            if closely:
                self.ask_recap(run_id)
                if self._renewal is None:
                    self._renew_later()
            yield watch

    def streaming(self, run_id: str, recap: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
        """`recap` sends the text so far again, for an observer that came late or missed some."""
        return _member(self._recaps, run_id, recap)

    def ask_recap(self, run_id: str) -> None:
        self._send(type="follow", runs=[run_id], recap=True)
        self._recap(run_id)

    def observed(self, run_id: str) -> bool:
        return self._is_followed(run_id) or any(watch.on_event for watch in self._watches.get(run_id, ()))

    def changed(self, run_id: str, version: int, *, urgent: bool) -> None:
        self._wake(run_id, urgent)
        if urgent or self._is_followed(run_id) or self._is_followed(EVERY_RUN):
            self._send(type="changed", run=run_id, version=version, urgent=urgent)

    def emit(self, event: Transient, after: int) -> None:
        """`after` is the version of the Run that the event follows."""
        self._hand_over(event, after)
        if self._is_followed(event.run_id):
            self._send(type="event", event=event.model_dump(mode="json"), after=after)

    def receive(self, notice: dict[str, Any]) -> None:
        match notice:
            case {"type": "changed", "run": run_id, "version": version, "urgent": urgent}:
                self.on_remote_change(run_id, version)
                self._wake(run_id, urgent)
            case {"type": "event", "event": event, "after": after} if event["run_id"] in self._watches:
                self._hand_over(_transient().validate_python(event), after)
            case {"type": "follow", "runs": run_ids, "recap": recap}:
                for run_id in run_ids:
                    self._follow(run_id, recap)
            case {"type": "hello"}:
                self._announce(recap=True)

    def rejoined(self) -> None:
        self._announce(recap=True)
        self.wake_all()

    def wake_all(self) -> None:
        for watches in self._watches.values():
            for watch in watches:
                watch.wake()

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
        transport, self.transport = self.transport, None
        self.wake_all()
        if transport:
            await transport.close()

    def _follow(self, run_id: str, recap: bool) -> None:
        followed, now = self._followed, time.monotonic()
        followed.pop(run_id, None)
        followed[run_id] = now + FOLLOW_FOR
        while followed[oldest := next(iter(followed))] < now:
            del followed[oldest]
        if recap:
            # Whatever committed while the request was on its way was not announced.
            self._send(type="changed", run=run_id, version=0, urgent=False)
            self._recap(run_id)

    def _is_followed(self, run_id: str) -> bool:
        return run_id in self._followed and self._followed[run_id] > time.monotonic()

    def _announce(self, *, recap: bool) -> None:
        if run_ids := [run_id for run_id, watches in self._watches.items() if any(w.closely for w in watches)]:
            self._send(type="follow", runs=run_ids, recap=recap)

    def _renew_later(self) -> None:
        self._announce(recap=False)
        self._renewal = asyncio.get_running_loop().call_later(FOLLOW_FOR / 3, self._renew_later)

    def _recap(self, run_id: str) -> None:
        for recap in self._recaps.get(run_id, ()):
            recap()

    def _wake(self, run_id: str, urgent: bool) -> None:
        for key in (run_id, EVERY_RUN):
            for watch in self._watches.get(key, ()):
                if urgent or watch.closely:
                    watch.wake()

    def _hand_over(self, event: Transient, after: int) -> None:
        for watch in self._watches.get(event.run_id, ()):
            if watch.on_event:
                watch.on_event(event, after)
                watch.woken.set()

    def _send(self, **notice: Any) -> None:
        if self.transport:
            self.transport.send(notice)


@contextlib.contextmanager
def _member(groups: dict[str, set[Any]], key: str, item: Any) -> Iterator[None]:
    groups.setdefault(key, set()).add(item)
    try:
        yield
    finally:
        groups[key].discard(item)
        if not groups[key]:
            del groups[key]


@functools.cache
def _transient() -> TypeAdapter[Transient]:
    return TypeAdapter(Transient)
