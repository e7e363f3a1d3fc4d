"""Running one command: its event loop, its signals, its logs, and errors as exit codes."""

import os
import signal
import sys
from collections.abc import Coroutine
from typing import Any, NoReturn

from ..domain.errors import RowanError, StoreUnavailable, TemporalUnavailable
from .exits import Exit, Refusal


def execute(command: Coroutine[Any, Any, Exit], *, service: bool = False) -> NoReturn:
    """Each Ctrl-C reaches the command as a cancellation of its task."""
    import asyncio

    from . import logs
    from .terminal import say

    async def interruptible() -> Exit:
        task = asyncio.create_task(command)
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, task.cancel)
        return await task

    logs.configure(service=service)
    try:
        code = asyncio.run(interruptible())
    except (asyncio.CancelledError, KeyboardInterrupt):
        code = Exit.INTERRUPTED
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # Or Python complains as it flushes them on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        code = Exit.PIPE_CLOSED
    except (Refusal, RowanError, OSError) as error:
        say(f"Error: {error}", "red")
        code = Exit.UNAVAILABLE if isinstance(error, StoreUnavailable | TemporalUnavailable) else Exit.REFUSED
    sys.exit(code)
