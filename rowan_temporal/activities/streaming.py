"""One step's attempts at a model: their deltas, what they cost, and stopping them."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Literal, TypeVar

from ..control import tracing
from ..domain.change import Change, Halt
from ..domain.events import MessageDelta, ModelRetry, ThinkingDelta
from ..domain.messages import TextPart, Usage, new_reply_id
from ..domain.runs import RunRecord
from ..domain.steps import Result, Unavailable
from ..domain.values import now
from ..providers import Endpoint, ModelError, ModelRequest, Reply
from ..store.live import Live
from .step import Leaving, Step

_DELTAS = {"text": MessageDelta, "thinking": ThinkingDelta}

T = TypeVar("T")


class Deltas:
    """The text of one message. Chunks that arrive together go out as one delta, and only if someone is observing."""

    def __init__(self, live: Live, run: RunRecord, message_id: str) -> None:
        self.message_id = message_id
        self._live, self._run = live, run
        self._chunks: dict[str, list[str]] = {"thinking": [], "text": []}
        self._sent = dict.fromkeys(self._chunks, (0, 0))
        """By kind: how many chunks, and how many code points."""
        self._flush: asyncio.Handle | None = None

    @property
    def text(self) -> str:
        return "".join(self._chunks["text"])

    def add(self, kind: Literal["text", "thinking"], text: str) -> None:
        self._chunks[kind].append(text)
        if self._flush is None and self._live.observed(self._run.id):
            self._flush = asyncio.get_running_loop().call_soon(self.flush)

    def recap(self) -> None:
        self._sent = dict.fromkeys(self._chunks, (0, 0))
        self.flush()

    def flush(self) -> None:
        self._flush = None
        for kind, chunks in self._chunks.items():
            count, offset = self._sent[kind]
            if text := "".join(chunks[count:]):
                self._sent[kind] = len(chunks), offset + len(text)
                delta = _DELTAS[kind](run_id=self._run.id, message_id=self.message_id, offset=offset, text=text)
                self._live.emit(delta, self._run.version)


class Exchange:
    """The attempts that one step makes. They stream into one message, until that is abandoned for another."""

    def __init__(self, step: Step, run: RunRecord, *, silent: bool = False) -> None:
        self.step, self.run = step, run
        self.spent: list[Usage] = []
        """Of every reply, also those that were not used."""
        self._silent, self._live = silent, step.bench.records.live
        self._deltas = Deltas(self._live, run, new_reply_id(step.key))
        self._abandoned = 0
        self._unfinished: dict[str, Reply] = {}
        """By origin, a cut reply whose rest an outage has held up. It is paid for, so it is not asked for again."""

    @property
    def message_id(self) -> str:
        return self._deltas.message_id

    async def attend(self, work: Coroutine[Any, Any, T], branch: str) -> T:
        """Do work that makes attempts. If the Run ends meanwhile, keep the text so far, and raise `Halt`."""
        step = self.step
        task = asyncio.create_task(work)
        try:
            await step.attend(task, lambda run: run.ending, lambda: step.bench.shutdown.begun)
            if task.done():
                return task.result()
        finally:
            task.cancel()
        if step.bench.shutdown.begun:
            raise Leaving
        text, message_id = self._deltas.text, self.message_id

        def keep(change: Change) -> None:
            if not change.run.finished and message_id not in change.known:
                self._charge(change)
                if text:
                    change.say("assistant", [TextPart(text=text)], id=message_id, branch=branch, interrupted=True)
                change.log("step", message_id, kept=True)

        if text or self.spent:
            await step.bench.runs.change(step.run_id, keep, step=message_id)
        raise Halt

    def abandon(self, why: str, delay: float = 0) -> None:
        """Tell observers to drop what has streamed. The next attempt begins another message."""
        self._abandoned += 1
        retry = ModelRetry(
            run_id=self.run.id, message_id=self.message_id, attempt=self._abandoned, delay=delay, error=why
        )
        self._live.emit(retry, self.run.version)
        self._deltas = Deltas(self._live, self.run, new_reply_id(self.step.key))

    def keep_unfinished(self, origin: str, reply: Reply) -> None:
        self._unfinished = {origin: reply}

    def resume_unfinished(self, origin: str) -> list[Reply]:
        reply = self._unfinished.pop(origin, None)
        for part in reply.content if reply and not self._silent else ():
            if isinstance(part, TextPart):
                self._deltas.add("text", part.text)
        return [reply] if reply else []

    def store_unfinished(self, change: Change) -> str | None:
        """Keep it through a wait, in a branch that no model reads. It returns the message's id."""
        for origin, reply in self._unfinished.items():
            fields: dict[str, Any] = {"id": self.message_id, "branch": self.message_id, "usage": reply.usage}
            return change.say("assistant", reply.content, quiet=True, origin=origin, **fields).id
        return None

    async def load_unfinished(self, message_id: str) -> None:
        message = await self.step.bench.records.messages.get(message_id)
        if message.seq == self.run.seq:  # Else the conversation has moved on, as by steering.
            self.keep_unfinished(message.origin or "", Reply(message.content, message.usage or Usage(), "length"))

    async def commit(self, edit: Callable[[Change], Result]) -> Result:
        """Store the step's result, along with what it spent."""

        def with_spending(change: Change) -> Result:
            if change.run.finished:
                raise Halt
            self._charge(change)
            result = edit(change)
            if change.run.retry_at is not None and not isinstance(result, Unavailable):
                change.block(None)
            return result

        return await self.step.commit(with_spending)

    def _charge(self, change: Change) -> None:
        for usage in self.spent:
            change.spend(usage)

    def exhausted(self) -> str | None:
        """The limit that forbids another attempt, given what this step has spent."""
        used = {"usage": sum(self.spent, self.run.usage), "step_count": self.run.step_count + len(self.spent)}
        return self.run.model_copy(update=used).exhausted(now(), spending=True)

    async def attempt(self, endpoint: Endpoint, request: ModelRequest) -> Reply:
        known_urls = self.step.bench.known_urls
        try:
            reply = await self._stream(endpoint, request)
        except ModelError as error:
            if error.responded:
                await known_urls.add(endpoint.address)
            raise
        self.spent.append(reply.usage)
        await known_urls.add(endpoint.address)
        return reply

    async def _stream(self, endpoint: Endpoint, request: ModelRequest) -> Reply:
        deltas, config = self._deltas, endpoint.config
        with tracing.step_span(self.run, "chat", config.id) as span, self._live.streaming(self.run.id, deltas.recap):
            span.set({"gen_ai.provider.name": config.provider, "gen_ai.request.model": config.id})
            span.content(
                "gen_ai.input.messages",
                lambda: [tracing.shown(t.message.role, t.message.content) for t in request.turns],
            )
            reply = await self.step.bench.models.stream(endpoint, request, _ignore if self._silent else deltas.add)
            span.set(
                {
                    "gen_ai.usage.input_tokens": reply.usage.input_tokens,
                    "gen_ai.usage.output_tokens": reply.usage.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": reply.usage.cache_read_tokens,
                    "gen_ai.response.finish_reasons": [reply.stop],
                }
            )
            span.content("gen_ai.output.messages", lambda: [tracing.shown("assistant", reply.content)])
            return reply


def _ignore(kind: str, text: str) -> None:
    """A summary is not streamed."""
