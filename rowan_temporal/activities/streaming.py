"""Getting one reply from a model: its attempts, its deltas, and stopping it."""

import asyncio
import random
from dataclasses import dataclass
from typing import Literal

from ..control import tracing
from ..domain.boundaries import Failure
from ..domain.change import Change, Halt
from ..domain.events import MessageDelta, ModelRetry, ThinkingDelta
from ..domain.messages import TextPart
from ..domain.runs import RunRecord
from ..domain.values import new_id
from ..providers import Endpoint, ModelError, ModelRequest, Reply
from ..store.live import Live
from .step import Leaving, Step

MAX_DELAY = 30.0
MAX_RETRY_AFTER = 600.0
UNREACHABLE_RETRIES = 2
"""Before the Run's first reply, a server that cannot be reached is most likely a wrong setting."""

_DELTAS = {"text": MessageDelta, "thinking": ThinkingDelta}


@dataclass(frozen=True)
class Heard:
    message_id: str
    reply: Reply


class Deltas:
    """The text of one attempt. Chunks that arrive together go out as one delta, and only if someone is observing."""

    def __init__(self, live: Live, run: RunRecord) -> None:
        self.message_id = new_id("msg")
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
    def __init__(self, step: Step, run: RunRecord, endpoint: Endpoint, *, silent: bool = False) -> None:
        self._step, self._run, self._endpoint, self._silent = step, run, endpoint, silent
        self._live = step.bench.records.live
        self._deltas = Deltas(self._live, run)

    async def hear(self, request: ModelRequest, branch: str) -> Heard:
        """Raises `ModelError` when the attempts are spent, and `Halt` when the Run ends, keeping the text so far."""
        step = self._step
        task = asyncio.create_task(self._attempts(request))
        try:
            await step.attend(task, lambda run: run.ending, lambda: step.bench.shutdown.begun)
            if task.done():
                return task.result()
        finally:
            task.cancel()
        if step.bench.shutdown.begun:
            raise Leaving
        text, message_id = self._deltas.text, self._deltas.message_id

        def keep(change: Change) -> None:
            if not change.run.finished and message_id not in change.known:
                change.say("assistant", [TextPart(text=text)], id=message_id, branch=branch, interrupted=True)
                change.log("step", message_id, kept=True)

        if text:
            await step.bench.runs.change(step.run_id, keep, step=message_id)
        raise Halt

    async def _attempts(self, request: ModelRequest) -> Heard:
        attempt = 0
        while True:
            attempt += 1
            try:
                return Heard(self._deltas.message_id, await self._attempt(request))
            except ModelError as error:
                delay = self._delay(error, attempt)
                if delay is None:
                    raise
                retry = ModelRetry(
                    run_id=self._run.id,
                    message_id=self._deltas.message_id,
                    attempt=attempt,
                    delay=delay,
                    error=str(error),
                )
                self._live.emit(retry, self._run.version)
                self._deltas = Deltas(self._live, self._run)
                await asyncio.sleep(delay)

    async def _attempt(self, request: ModelRequest) -> Reply:
        deltas, config = self._deltas, self._endpoint.config
        with tracing.step_span(self._run, "chat", config.id) as span, self._live.streaming(self._run.id, deltas.recap):
            span.set({"gen_ai.provider.name": config.provider, "gen_ai.request.model": config.id})
            span.content(
                "gen_ai.input.messages",
                lambda: [tracing.shown(t.message.role, t.message.content) for t in request.turns],
            )
            reply = await self._step.bench.models.stream(
                self._endpoint, request, _ignore if self._silent else deltas.add
            )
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

    def _delay(self, error: ModelError, attempt: int) -> float | None:
        retries = self._endpoint.config.max_retries
        if error.kind == "unreachable" and not self._run.step_count:
            retries = min(retries, UNREACHABLE_RETRIES)
        if error.kind not in ("transient", "unreachable") or attempt > retries:
            return None
        if error.retry_after is not None:
            return min(error.retry_after, MAX_RETRY_AFTER)
        return float(min(0.5 * 2 ** min(attempt - 1, 10), MAX_DELAY) * random.uniform(0.75, 1))


def _ignore(kind: str, text: str) -> None:
    """A summary is not streamed."""


def failure_of(error: ModelError) -> Failure:
    match error.kind:
        case "config":
            return Failure(code="configuration_unavailable", message=str(error))
        case "overflow":
            return Failure(code="limit_exceeded", message=f"Compaction could not make room. {error}")
    return Failure(code="execution_failed", message=str(error))
