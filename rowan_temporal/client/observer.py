"""Following one Run: its durable events from the store, with transient ones put in their place between them."""

from collections.abc import AsyncIterator

from ..domain.boundaries import RUN_TRANSITIONS
from ..domain.errors import InvalidCursor, RunNotFound
from ..domain.events import (
    Delta,
    DurableEvent,
    Event,
    MessageCommitted,
    MessageDelta,
    ModelRetry,
    RunStateChanged,
    ThinkingDelta,
    ToolProgress,
    ToolStateChanged,
    Transient,
    ordinal_of,
)
from ..domain.lru import Lru
from ..domain.messages import Message, ThinkingPart, step_of_reply
from ..domain.runs import RunRecord
from ..store.database import patiently
from ..store.events import PAGE
from ..store.live import Live
from ..store.records import Records

MAX_WAITING = 256


class Backlog:
    """The transient events that an observer has yet to take. It stays small however slow the observer is."""

    def __init__(self, live: Live, run_id: str) -> None:
        self._live, self._run_id = live, run_id
        self._waiting: dict[tuple[str, str], tuple[Transient, int, list[str]]] = {}
        self._heard: dict[tuple[str, str], int] = {}
        """By kind and message, how much text has come without a hole."""
        self._over: Lru[str, bool] = Lru(1024)
        """The messages and calls that have their last word."""
        self._asked: tuple[str, str] | None = None
        self._streams: dict[str, str] = {}
        """By step, the id of the message that it is streaming."""

    def add(self, event: Transient, after: int) -> None:
        subject = event.tool_call.id if isinstance(event, ToolProgress) else event.message_id
        key: tuple[str, str] = (event.kind, subject)
        pieces = []
        if self._over.get(subject):
            return
        if not isinstance(event, ToolProgress):
            if orphaned := self._supersede(event.message_id):
                self._waiting[orphaned.kind, orphaned.message_id] = orphaned, after, []
            if isinstance(event, Delta):
                self._streams[step_of_reply(event.message_id)] = event.message_id
        if isinstance(event, Delta):
            heard = self._heard.get(key, 0)
            if event.offset > heard and self._asked != key:
                self._asked = key
                self._live.ask_recap(self._run_id)
            if not event.offset <= heard < event.offset + len(event.text):
                return
            self._heard[key], self._asked = event.offset + len(event.text), None
            pieces = [event.text[heard - event.offset :]]
            if key in self._waiting:
                self._waiting[key][2].extend(pieces)
                return
            event = event.model_copy(update={"offset": heard})
        self._waiting[key] = event, after, pieces
        if len(self._waiting) > MAX_WAITING:
            dropped = self._waiting.pop(key := next(iter(self._waiting)))[0]
            if isinstance(dropped, Delta):
                self._heard[key] = dropped.offset

    def _supersede(self, message_id: str) -> ModelRetry | None:
        """If this message's step had been streaming another, that one's worker was lost, and could not say so."""
        earlier = self._streams.pop(step_of_reply(message_id), message_id)
        if earlier == message_id:
            return None
        return ModelRetry(run_id=self._run_id, message_id=earlier, attempt=1, delay=0, error="Its worker was lost.")

    def is_ahead_of(self, ordinal: int) -> bool:
        return any(after > ordinal for _, after, _ in self._waiting.values())

    def take(self, upto: int) -> list[Transient]:
        """Those that follow the entries up to this ordinal."""
        due = [self._waiting.pop(key) for key, (_, after, _) in list(self._waiting.items()) if after <= upto]
        for event, _, _ in due:
            if isinstance(event, ModelRetry):
                self.close(event.message_id)
        return [event.model_copy(update={"text": "".join(pieces)}) if pieces else event for event, _, pieces in due]

    def close(self, subject: str) -> None:
        self._over.put(subject, True)
        for kind in ("message_delta", "thinking_delta", "tool_state_changed"):
            self._heard.pop((kind, subject), None)
            self._waiting.pop((kind, subject), None)

    def complete(self, message: Message, *, live: bool) -> list[Transient]:
        """The deltas that make a committed message whole, whatever the live channel lost."""
        thinking = "".join(part.text for part in message.content if isinstance(part, ThinkingPart))
        deltas: list[Transient] = []
        if orphaned := self._supersede(message.id):
            self.close(orphaned.message_id)
            deltas.append(orphaned)
        for kind, text in ((ThinkingDelta, thinking), (MessageDelta, message.text)):
            key = (kind.model_fields["kind"].default, message.id)
            waiting = self._waiting.get(key)
            sent = waiting[0].offset if waiting and isinstance(waiting[0], Delta) else self._heard.get(key, 0)
            if (live or key in self._heard) and text[sent:]:
                deltas.append(kind(run_id=self._run_id, message_id=message.id, offset=sent, text=text[sent:]))
        self.close(message.id)
        return deltas


async def observe(records: Records, run_id: str, after: str | None) -> AsyncIterator[Event]:
    position = 0 if after is None else ordinal_of(after, run_id)
    backlog = Backlog(records.live, run_id)
    with records.live.watch(run_id, closely=True, on_event=backlog.add) as watch:
        try:
            run = await records.runs.get(run_id)
        except RunNotFound:
            if after is None:
                raise
            raise InvalidCursor(f"The events of Run {run_id} are gone: it was pruned or deleted.") from None
        if position > run.version:
            raise InvalidCursor(f"That cursor is past the last event of Run {run_id}.")
        attached, watch.stale = run.version, True
        while True:
            while watch.stale or backlog.is_ahead_of(position):
                watch.stale = False
                entries = await patiently(records.events.of_run(run_id, position))
                watch.stale |= len(entries) == PAGE
                for position, event in entries:
                    if event is None or (event.kind == "tool_call_resolved" and _is_after_end(event, run)):
                        continue
                    for transient in _before(event, backlog, position, live=position > attached):
                        yield transient
                    yield event
                    if isinstance(event, RunStateChanged) and not RUN_TRANSITIONS[event.to_state]:
                        return
                if not entries:
                    run = await patiently(records.runs.get(run_id))
                    if run.finished and run.version <= position:
                        return
            for transient in backlog.take(position):
                yield transient
            await watch.wait()


def _is_after_end(event: DurableEvent, run: RunRecord) -> bool:
    return run.finished_at is not None and event.at.timestamp() > run.finished_at


def _before(event: Event, backlog: Backlog, ordinal: int, *, live: bool) -> list[Transient]:
    due = backlog.take(ordinal - 1)
    if isinstance(event, MessageCommitted) and event.message.role == "assistant":
        due += backlog.complete(event.message, live=live)
    elif isinstance(event, ToolStateChanged) and event.tool_call.result:
        backlog.close(event.tool_call.id)
    return due
