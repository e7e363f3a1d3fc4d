"""A model that follows a script, served over real HTTP so that the real adapters run."""

import asyncio
import inspect
import json
import re
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from ..domain.config import Protocol
from .loopback import Answer, LoopbackServer
from .model_calls import ModelCall
from .steps import Drop, HttpError, Item, Pause, Raw, Step, Stream
from .streams import frames

_PATHS: dict[str, Protocol] = {
    "/v1/chat/completions": "openai-completions",
    "/v1/responses": "openai-responses",
    "/v1/messages": "anthropic-messages",
}
_EVENTS = {"content-type": "text/event-stream"}


class ScriptedModel:
    """Answers each request with the next step, or with `respond(request)` when no step is left.

    Like a provider, it refuses an invalid conversation. Leaving its `with` block raises `AssertionError` if it did
    so, if a request found no step, or if a step was never used. With `strict`, it also refuses the orders of
    roles that chat templates such as Mistral's and Gemma's refuse.
    """

    def __init__(
        self,
        *steps: Step,
        respond: Callable[[ModelCall], Step] | None = None,
        context_window: int | None = None,
        record: bool = True,
        strict: bool = False,
    ) -> None:
        self.requests: list[ModelCall] = []
        self.problems: list[str] = []
        self._steps = deque(steps)
        self._respond = respond
        self._context_window = context_window
        self._record = record
        self._strict = strict
        self._lock = threading.Lock()
        self._server: LoopbackServer | None = None
        self._cause: BaseException | None = None

    def __enter__(self) -> Self:
        self._server = LoopbackServer(self._answer)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._server is not None:
            self._server.close()
        unused = [f"{len(self._steps)} unused step(s), from {self._steps[0]!r:.200}"] if self._steps else []
        if kind is None and (problems := self.problems + unused):
            raise AssertionError("The scripted model saw: " + "; ".join(problems[:10])) from self._cause

    @property
    def url(self) -> str:
        if self._server is None:
            raise RuntimeError("The scripted model has not started. Use it in a `with` block.")
        return self._server.url

    def config(self, protocol: Protocol = "openai-completions", **overrides: Any) -> dict[str, Any]:
        base_url = self.url if protocol == "anthropic-messages" else f"{self.url}/v1"
        return {"provider": "scripted", "id": "scripted", "protocol": protocol, "base_url": base_url, **overrides}

    def add(self, *steps: Step) -> None:
        self._steps.extend(steps)

    def _answer(self, path: str, headers: dict[str, str], body: bytes) -> Answer:
        protocol = _PATHS.get(path.partition("?")[0])
        if protocol is None:
            return _error(HttpError(404))
        request, tokens = ModelCall(protocol, body, headers), len(body) // 4
        try:
            step = self._next(request, tokens)
            while callable(step):
                step = step(request)
                if inspect.iscoroutine(step):
                    step = asyncio.run(step)
            if isinstance(step, HttpError):
                return _error(step)
            if isinstance(step, Raw):
                return 200, _EVENTS, [step.body]
            return 200, _EVENTS, _batched(list(frames(protocol, _items(step), tokens)))
        except BaseException as error:  # pytest's own failures are not `Exception`s.
            self._cause = self._cause or error
            return _error(self._refuse(f"a step that raised {error!r}"))

    def _next(self, request: ModelCall, tokens: int) -> Step:
        problem = request.problem(strict=self._strict)
        with self._lock:
            if self._record:  # A fresh copy, so that a long test holds bytes and not parsed conversations.
                self.requests.append(ModelCall(request.protocol, request.raw, request.headers))
            if problem:
                return self._refuse(f"an invalid conversation: {problem}")
            if self._context_window is not None and tokens > self._context_window:
                message = f"prompt is too long: {tokens} tokens > {self._context_window} maximum"
                return HttpError(400, {"error": {"code": "context_length_exceeded", "message": message}})
            if self._steps:
                return self._steps.popleft()
        return self._respond or self._refuse(f"an unexpected request, ending in {request.last[:200]!r}")

    def _refuse(self, problem: str) -> HttpError:
        self.problems.append(problem)
        message = f"The scripted model saw {problem}"
        return HttpError(400, {"error": {"type": "invalid_request_error", "message": message}})


def _items(step: Any) -> list[Item]:
    items: list[Item] = []
    for item in step.items if isinstance(step, Stream) else step if isinstance(step, list | tuple) else [step]:
        if not isinstance(item, Item):
            raise TypeError(f"{item!r} is not a step. Give text, a Call, a Thinking or a list of them.")
        if isinstance(item, str) and not isinstance(step, Stream):
            # A delta a word, but few enough for a huge text to stay quick.
            words = re.findall(r"\S+\s*|\s+", item)
            size = len(words) // 200 + 1
            items += ["".join(words[at : at + size]) for at in range(0, len(words), size)]
        else:
            items.append(item)
    return items


def _batched(parts: list[bytes | Pause | Drop]) -> list[bytes | Pause | Drop]:
    """One write between pauses: each write hands the interpreter's lock to the process under test and waits."""
    batches: list[bytes | Pause | Drop] = []
    pending: list[bytes] = []
    for part in parts:
        if isinstance(part, bytes):
            pending.append(part)
        else:
            batches += [b"".join(pending), part]
            pending = []
    return [*batches, b"".join(pending)]


def _error(step: HttpError) -> Answer:
    body = {"error": {"message": f"Scripted HTTP {step.status}"}} if step.body is None else step.body
    data = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
    return step.status, {"content-type": "application/json", **{k.lower(): v for k, v in step.headers.items()}}, [data]
