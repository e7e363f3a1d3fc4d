"""One step of a Run, on the worker that executes it."""

import asyncio
import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from ..domain.change import Change, Halt
from ..domain.runs import RunRecord
from ..domain.steps import InPhase, Result
from ..domain.values import now
from ..store.backend import Work
from ..store.live import Watch
from .workbench import Workbench

# A step hears of a cancel on the live channel. This is only the safety net.
LOOK_EVERY = 5.0


class Leaving(Exception):
    """This worker is closing, and leaves the step to another."""


class Departure(Exception):
    """The workflow was reset, and has yet to make again every call of a code phase that the store has."""


@dataclass
class Step:
    bench: Workbench
    run_id: str
    id: str
    is_local: bool
    watch: Watch
    execution: str
    """Temporal's run id of the workflow execution that asked for it."""

    @property
    def key(self) -> str:
        return f"{self.run_id}/{self.id}"

    async def load(self) -> tuple[RunRecord, Result | None]:
        """The Run, and this step's result if an earlier delivery stored one."""
        run, stored = await self.bench.runs.get_with(self.run_id, self.key)
        if stored is None and run.ending:
            raise Halt
        return run, None if stored is None else _results().validate_python(stored)

    async def commit(
        self, edit: Callable[[Change], Result], *, keys: Collection[str] = (), also: Work | None = None
    ) -> Result:
        """Apply the edit and store its result, unless another delivery of this step has."""

        def once(change: Change) -> Result:
            if stored := change.known.get(self.key):
                return _results().validate_python(stored)
            result = edit(change)
            change.log("step", self.key, **result.model_dump(exclude_defaults=True))
            return result

        return await self.bench.runs.change(self.run_id, once, step=self.key, keys=keys, also=also)

    def check_not_behind(self, run: RunRecord, request: InPhase) -> None:
        """After a reset, a phase may build other arguments, from the time say, and so ask for an effect again."""
        if run.is_ahead_of(self.execution, request.code_calls):
            raise Departure

    async def authorise(self, run: RunRecord, *, steers: bool) -> RunRecord:
        """Check the limits before money is spent, and let steering in. Mostly there is nothing to write."""
        was_blocked = run.blocked_on and run.retry_at is None  # An outage is not over until a model has answered.
        if run.state == "running" and not (
            was_blocked or (steers and run.steering) or run.exhausted(now(), spending=True)
        ):
            return run

        def edit(change: Change) -> RunRecord:
            change.proceed()
            if change.within_limits(spending=True) and steers:
                change.apply_steering()
            return change.run

        run = await self.bench.runs.change(self.run_id, edit)
        if run.ending:
            raise Halt
        return run

    async def attend(
        self, task: asyncio.Future[Any], stops: Callable[[RunRecord], Any], gives_up: Callable[[], bool]
    ) -> None:
        """Wait until the task is done, the Run `stops` it, or this worker `gives_up`. It does not cancel the task."""
        watch = self.watch
        task.add_done_callback(lambda _: watch.woken.set())
        while not task.done() and not gives_up():
            if not watch.stale:
                await watch.wait(LOOK_EVERY)
                continue
            watch.stale = False
            # While the store is down, the task must still be able to end or time out.
            look = asyncio.create_task(self.bench.runs.get(self.run_id))
            look.add_done_callback(lambda _: watch.woken.set())
            try:
                while not (look.done() or task.done() or gives_up()):
                    await watch.wait(LOOK_EVERY)
                if look.done() and (look.exception() or stops(look.result())):
                    return
            finally:
                look.cancel()


@functools.cache
def _results() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
