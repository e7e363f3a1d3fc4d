"""Where a workflow's code runs.

The SDK gives each activation a thread, so that code which never awaits can be interrupted. The runtime's own workflow
code is brief, and the trip to a thread costs more than it does. So only a Run that reaches a code phase gets threads.
"""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

THREADS = 8

T = TypeVar("T")


class Activations(ThreadPoolExecutor):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(THREADS, thread_name_prefix="rowan-workflow")
        self.codeless: set[str] = set()
        """Temporal's run ids, which the `RunRunner` keeps up to date."""
        self._loop = loop

    def submit(self, activate: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if not args or getattr(args[0], "run_id", None) not in self.codeless:
            return super().submit(activate, *args, **kwargs)
        future = Future[T]()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(activate(*args, **kwargs))
                except Exception as error:
                    future.set_exception(error)
                finally:
                    asyncio._set_running_loop(self._loop)  # A workflow is an event loop too, and leaves none running.

        # A workflow's tasks cannot run inside the caller's.
        self._loop.call_soon(run, context=contextvars.Context())
        return future
