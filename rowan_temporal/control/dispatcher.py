"""Delivering to Temporal what the store admitted, and mending what a dead process or an operator left.

Delivery is level-triggered: `attend` compares a Run's record with its workflow, and is safe to repeat.
"""

import asyncio
import contextlib
import contextvars
import logging
import random
from collections.abc import Coroutine, Sequence
from typing import Any, Protocol

from ..domain.boundaries import Ending, failed
from ..domain.change import Change
from ..domain.errors import RowanError, RunNotFound
from ..domain.runs import RECHECK_AFTER, REDELIVER_AFTER, RunRecord
from ..domain.steps import ANSWER_SIGNAL, WAKE_SIGNAL, SignalledAnswer
from ..domain.values import now
from ..store.live import OUTBOX
from ..store.outbox import BATCH
from ..store.records import Records
from ..workflows import payloads
from .engine import Engine

log = logging.getLogger("rowan_temporal")

CANCEL_GRACE = 4.0
"""How long a live worker has to stop its step and finalise a cancelled Run."""
CLOSE_GRACE = 10.0
"""How long a workflow has to close once its Run's ending is decided."""
SWEEP_EVERY = 1.0
SCAN_EVERY = 3.0
VISIBILITY_LAG = 30.0


class Executor(Protocol):
    """What the dispatcher needs of this process's worker."""

    task_queue: str

    def lacks(self, run: RunRecord) -> str | None: ...

    async def wrap_up(self, run: RunRecord) -> None: ...

    async def confirm_running(self, run: RunRecord) -> None: ...


class Dispatcher:
    def __init__(self, records: Records, engine: Engine) -> None:
        self.executor: Executor | None = None
        self._records, self._runs, self._engine = records, records.runs, engine
        self._tasks: set[asyncio.Task[None]] = set()
        self._held: set[str] = set()
        self._scanned = now() - RECHECK_AFTER  # Any Run that was terminated before then is due anyway.
        self._runs.on_promoted = self._attend_soon
        self._runs.on_commit.append(self._committed)

    def _attend_soon(self, run_id: str) -> None:
        self.soon(self.attend(run_id))

    def _committed(self, change: Change) -> None:
        if change.finishes and (change.run.notify or change.run.children):
            self._attend_soon(change.run.id)

    def soon(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[None]:
        """Deliver in the background. If that fails, the outbox has it."""

        async def guarded() -> None:
            try:
                await work
            except RowanError as error:
                log.debug("Delivery is left to the outbox: %s", error)
            except Exception:
                log.exception("Delivery failed, and is left to the outbox.")

        task = asyncio.create_task(guarded(), context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())
        return task

    async def promptly(self, work: Coroutine[Any, Any, Any]) -> None:
        """Wait for a delivery, but not for a Temporal that is down: the command is accepted either way."""
        await asyncio.wait([self.soon(work)], timeout=REDELIVER_AFTER)

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def serve(self) -> None:
        """A worker's loop."""
        tried = 0.0
        with self._records.live.watch(OUTBOX) as watch:
            while True:
                if now() - tried > SCAN_EVERY:
                    await self.soon(self._scan())
                    tried = now()
                await self.soon(self._sweep())
                await watch.wait(SWEEP_EVERY * random.uniform(0.8, 1.2))

    async def _scan(self) -> None:
        began = now()
        if terminated := await self._engine.ended_from_outside(self._scanned - VISIBILITY_LAG):
            await self._records.outbox.hasten(terminated)
        self._scanned = began

    async def _sweep(self) -> None:
        while due := await self._records.outbox.claim():
            await asyncio.gather(*(self.soon(self._attend_due(run_id)) for run_id in due))
            if len(due) < BATCH:
                return

    def retry_held(self) -> None:
        """New code has been loaded."""
        while self._held:
            self._attend_soon(self._held.pop())

    async def _attend_due(self, run_id: str) -> None:
        with contextlib.suppress(RunNotFound):
            run = await self.attend(run_id)
            due = run.due(now())
            if due is not None and run.began_at is None and not run.ending:  # It may be long before a worker comes.
                due += min(now() - run.created_at, 60)
            await self._records.outbox.postpone(run_id, run.version, due)

    async def attend(self, run_id: str) -> RunRecord:
        """Only for a Run that is, or was, the head of its queue."""
        run = await self._runs.get(run_id)
        if run.finished:
            await self._after_end(run)
        elif run.ending:
            busy = any(call.state == "running" for call in run.calls.values())
            overdue = now() - run.ending_at > (CANCEL_GRACE if run.cancelled else CLOSE_GRACE)
            if overdue and (run.cancelled or not busy or await self._engine.fate(run_id) != "open"):
                await self._finish(run)
            await self.announce_end(run)
        elif run.exhausted(now(), spending=False):
            await self._runs.change(run_id, lambda change: change.within_limits(spending=False))
            await self.announce_end(run)
        elif run.began_at is not None or not await self._start(run):
            await self._reconcile(run)
        return run

    async def _start(self, run: RunRecord) -> bool:
        if run.parent is None:
            return await self._engine.start(run, await self._records.agents.get(run.agent_id))
        if (await self._runs.get(run.parent)).ending:  # Its parent's workflow will not start it now.
            await self._runs.change(run.id, lambda change: change.cancel("its parent ended"))
        return await self._engine.fate(run.id) == "missing"

    async def _reconcile(self, run: RunRecord) -> None:
        fate = await self._engine.fate(run.id)
        if fate != "open":
            ending = failed("runtime_interrupted", f"The Run's workflow is {fate} in Temporal. Start another Run.")
            await self._finish(run, ending)
        elif run.unconfirmed and self._may_wake(run) and not await self._hold(run):
            await self._signal(run.id, [SignalledAnswer(interaction_id=id) for id in run.unconfirmed])

    async def _finish(self, run: RunRecord, ending: Ending | None = None) -> None:
        """End a Run from outside its workflow. A call that is still running becomes indeterminate."""
        if self.executor:
            await self.executor.confirm_running(run)
        await self._runs.change(run.id, lambda change: change.finish(ending))

    async def announce_answer(self, run: RunRecord, answer: SignalledAnswer) -> None:
        if not self._may_wake(run):
            await self._records.outbox.hasten([run.id])
        elif not await self._hold(run):
            await self._signal(run.id, [answer])

    async def announce_end(self, run: RunRecord) -> None:
        for child in run.children:
            with contextlib.suppress(RunNotFound):
                await self._runs.change(child, lambda change: change.cancel("its parent ended"))
                await self.announce_end(await self._runs.get(child))
        await self._engine.signal(run.id, WAKE_SIGNAL)

    async def terminate(self, run_id: str) -> None:
        await self._engine.terminate(run_id, "The Run has ended in the store, and its workflow cannot close.")

    def _may_wake(self, run: RunRecord) -> bool:
        """A workflow that is woken without its phase's code can only fail its task, and Temporal then backs off for
        minutes. So inside a code phase, only a worker that has the code delivers."""
        return not run.code or (self.executor is not None and self.executor.task_queue == run.task_queue)

    async def _hold(self, run: RunRecord) -> bool:
        reason = self.executor.lacks(run) if self.executor and run.code else None
        if reason:
            self._held.add(run.id)
            await self._runs.change(run.id, lambda change: change.block(reason) if change.run.unconfirmed else None)
        return bool(reason)

    async def _signal(self, run_id: str, answers: Sequence[SignalledAnswer]) -> None:
        for answer in answers:
            recorded = answer.model_copy(update={"recorded": True})
            if len(recorded.model_dump_json()) > payloads.INLINE_BYTES:  # The workflow reads it from the store anyway.
                recorded = SignalledAnswer(interaction_id=answer.interaction_id, recorded=True)
            await self._engine.signal(run_id, ANSWER_SIGNAL, recorded.model_dump(exclude_defaults=True))

    async def _after_end(self, run: RunRecord) -> None:
        for workflow_id in run.notify:
            await self._engine.signal(workflow_id, payloads.ended_signal(run.id))
        if run.children or not run.closed:
            await self.announce_end(run)
        closed = run.closed
        if not closed and self.executor:
            closed = await self._engine.fate(run.id) != "open"
            if not closed and now() - (run.finished_at or 0) > CLOSE_GRACE:
                await self.terminate(run.id)
                closed = True
            if closed:
                await self.executor.wrap_up(run)

        children: dict[str, RunRecord] = {}
        for child_id in run.children:
            with contextlib.suppress(RunNotFound):
                children[child_id] = await self._runs.get(child_id)

        def tidy(change: Change) -> None:
            """A child that is still stopping, or has yet to count its own children, keeps this Run in the outbox."""
            change.run.notify = []
            for never_admitted in [id for id in change.run.children if id not in children]:
                change.drop_child(never_admitted)
            for child in children.values():
                if child.finished and not child.children:
                    change.collect(child)
            change.run.closed |= closed
            change.touch()

        if run.notify or run.children or closed != run.closed:
            await self._runs.change(run.id, tidy)
