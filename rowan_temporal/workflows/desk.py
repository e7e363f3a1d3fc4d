"""Waiting for people. Signals only say that something may have changed; the store says what."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from ..domain.errors import InvalidArgument
from ..domain.records import parse
from ..domain.steps import WAKE_SIGNAL, SignalledAnswer, Sync, Synced, Wait, Waiting
from ..domain.values import checked_json
from .stepping import Stepper

_ANSWER_CODE = re.compile(r"\b[0-9a-f]{32}\b")
MAX_EXPOSED_CODES = 20


class Desk:
    def __init__(self, stepper: Stepper, on_change: Callable[[], None]) -> None:
        self.parent: str | None = None
        self.active: set[str] = set()
        """The branches that have not ended."""
        self.paused: set[str] = set()
        """Those of them that stand at a safe point, for the workflow to continue as new."""
        self.questions: dict[str, str] = {}
        self.refused: list[str] = []
        self._stepper, self._on_change = stepper, on_change
        self._waits: list[tuple[str, Wait]] = []
        self._children: list[tuple[str, str]] = []
        self._answers: dict[str, Any] = {}
        self._next: Sync | None = None
        """What the store has yet to hear."""
        self._parked = False
        self._reported = -1
        """How many steps had started when the store last heard that nothing here can move."""

    @property
    def parked(self) -> bool:
        return self._parked and self._reported == self._stepper.started

    @property
    def open_ids(self) -> list[str]:
        waited = (id for _, wait in self._unanswered() for id in wait.ids)
        return list(self.questions or dict.fromkeys(waited))

    @property
    def quiet(self) -> bool:
        return self._next is None and not self._stepper.in_flight

    def wake(self) -> Sync:
        self._next = self._next or Sync()
        return self._next

    def hear(self, fields: Any) -> None:
        try:
            answer = parse(SignalledAnswer, checked_json(fields, "The signal"), "signal")
        except InvalidArgument as error:
            self.refused = [str(error)[:300]]
            self._on_change()
            if codes := _ANSWER_CODE.findall(str(fields))[:MAX_EXPOSED_CODES]:
                self.wake().exposed_codes.extend(codes)
        else:
            self.wake().signalled.extend([] if answer.recorded else [answer])

    async def wait(
        self, branch: str, waiting: Waiting, *, read: bool = False, pause: Callable[[], bool] = bool
    ) -> dict[str, Any] | None:
        """The answers by the asker's own ids, or `None` if it is time to `pause`."""
        ids = list(waiting.ids.values())

        def answered() -> bool:
            return all(id in self._answers for id in ids)

        try:
            with self._listed(self._waits, (branch, Wait(ids=ids, read=read))):
                if waiting.expires_at is not None:
                    left = max(waiting.expires_at - workflow.time(), 0.001)
                    try:
                        await workflow.wait_condition(
                            lambda: answered() or pause(), timeout=left, timeout_summary="wait for an answer"
                        )
                    except TimeoutError:
                        self.wake().expired.extend(ids)
                await workflow.wait_condition(lambda: answered() or pause())
        except BaseException:
            self.wake().abandoned.extend(ids)
            raise
        return {own: self._answers[id] for own, id in waiting.ids.items()} if answered() else None

    def with_child(self, branch: str, run_id: str) -> AbstractContextManager[None]:
        return self._listed(self._children, (branch, run_id))

    async def serve(self) -> None:
        """Runs beside the phases for the whole life of the workflow."""
        while True:
            await workflow.wait_condition(
                lambda: self._next is not None or (self._reported != self._stepper.started and self.is_idle())
            )
            was_parked, idle, started = self._parked, self.is_idle(), self._stepper.started + 1
            pending, self._next = self.wake(), None
            current = {
                "waits": [wait for _, wait in self._unanswered()],
                "children": [run_id for _, run_id in self._children],
                "idle": idle,
            }
            result = await self._stepper.take(pending.model_copy(update=current), "run", "check for answers")
            assert isinstance(result, Synced)
            self._answers |= result.answers
            self.questions = result.questions
            self.refused = result.refused or (self.refused if pending.exposed_codes else [])
            self._parked, self._reported = result.parked, started if idle and not result.answers else -1
            if result.strays and not result.answers and self._stepper.started == started and self.is_idle():
                self.wake().abandoned.extend(result.strays)
            self._on_change()
            if self.parent and (result.parked or was_parked):
                with suppress(FailureError):
                    await workflow.get_external_workflow_handle(self.parent).signal(WAKE_SIGNAL)

    @property
    def has_children(self) -> bool:
        return bool(self._children)

    def _unanswered(self) -> list[tuple[str, Wait]]:
        return [(branch, wait) for branch, wait in self._waits if not all(id in self._answers for id in wait.ids)]

    def is_idle(self) -> bool:
        waiting = {branch for branch, _ in (*self._unanswered(), *self._children)}
        return bool(waiting) and self.active <= waiting and not self._stepper.in_flight

    @contextmanager
    def _listed(self, items: list[Any], item: Any) -> Iterator[None]:
        items.append(item)
        self.wake()
        try:
            yield
        finally:
            items.remove(item)
