"""A worker process: configured by its environment, with a health check, metrics and a drain on SIGTERM."""

import asyncio
import contextlib
import functools
import logging
import os
import signal
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from pydantic import Field
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig
from temporalio.worker import Worker

from ..domain.config import Placement
from ..domain.errors import InvalidArgument, TemporalUnavailable
from ..domain.records import Strict, parse
from ..hosting.connection import telemetry
from .loading import Loader
from .plugin import RowanPlugin
from .runtime import AgentRuntime

log = logging.getLogger("rowan_temporal")

_ADDRESS = r"^[0-9.]+:\d{1,5}$"


class _Settings(Strict):
    """Each field is read from the variable of its name."""

    ROWAN_TASK_QUEUE: str | None = None
    ROWAN_PLACEMENT: Placement = "auto"
    ROWAN_MAX_STEPS: int = Field(default=1000, gt=0)
    ROWAN_MAX_CACHED_RUNS: int = Field(default=600, gt=1)
    ROWAN_GRACE: float = Field(default=30, ge=0, le=86_400)
    ROWAN_HEALTH_ADDRESS: str | None = Field(default=None, pattern=_ADDRESS)
    ROWAN_METRICS_ADDRESS: str | None = Field(default=None, pattern=_ADDRESS)


async def serve(
    bootstrap: Callable[[Loader], Any] | None = None,
    *,
    workflows: Sequence[type] = (),
    activities: Sequence[Callable[..., Any]] = (),
    **options: Any,
) -> None:
    """Execute Runs until SIGTERM or SIGINT. `bootstrap` loads this worker's code before it takes any work.

    The application's own Temporal `workflows`, which may call `run_agent`, and its async `activities` are served on
    the runtime's task queue with `-app` appended. `options` go to `AgentRuntime.init`, and win over the environment.
    """
    given = {name: os.environ[name] for name in _Settings.model_fields if os.environ.get(name)}
    settings = parse(_Settings, given, "setting")
    if address := settings.ROWAN_METRICS_ADDRESS:
        try:
            telemetry.set(Runtime(telemetry=TelemetryConfig(metrics=PrometheusConfig(bind_address=address))))
        except (RuntimeError, ValueError) as error:
            raise InvalidArgument(f"Cannot serve metrics at ROWAN_METRICS_ADDRESS ({address}): {error}") from None
    defaults: dict[str, Any] = {
        "task_queue": settings.ROWAN_TASK_QUEUE,
        "placement": settings.ROWAN_PLACEMENT,
        "worker": {
            "max_steps": settings.ROWAN_MAX_STEPS,
            "max_cached_runs": settings.ROWAN_MAX_CACHED_RUNS,
            "grace": settings.ROWAN_GRACE,
        },
    }
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with contextlib.AsyncExitStack() as stack:
        runtime = await stack.enter_async_context(
            await AgentRuntime.init(**{**defaults, **options}, bootstrap=bootstrap)
        )
        if address := settings.ROWAN_HEALTH_ADDRESS:
            host, _, port = address.partition(":")
            try:
                server = await asyncio.start_server(functools.partial(_report_health, runtime), host, int(port))
            except (OSError, OverflowError) as error:
                raise InvalidArgument(f"Cannot listen at ROWAN_HEALTH_ADDRESS ({address}): {error}") from None
            stack.callback(server.close)
            stack.push_async_callback(runtime.close)  # First, so that a liveness probe does not kill a drain.
        application = None
        if workflows or activities:
            worker = Worker(
                runtime.temporal,
                task_queue=f"{runtime.task_queue}-app",
                workflows=workflows,
                activities=activities,
                plugins=[RowanPlugin(runtime)],
                graceful_shutdown_timeout=timedelta(seconds=settings.ROWAN_GRACE),
            )
            application = asyncio.create_task(worker.run())
            stack.push_async_callback(_drain, runtime, worker, settings.ROWAN_GRACE)
        log.info("Serving task queue %s.%s", runtime.task_queue, f" UI: {runtime.ui_url}" if runtime.ui_url else "")
        executor = runtime._assembly.executor
        while not stop.is_set():
            if (executor and not executor.is_serving) or (application and application.done()):
                raise TemporalUnavailable("The Temporal worker stopped on a fatal error. The log above has the cause.")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1)
        log.info("Draining.")


async def _drain(runtime: AgentRuntime, worker: Worker, grace: float) -> None:
    """Both at once, and bounded: while Temporal is away a Worker cannot shut down."""
    await asyncio.gather(runtime.close(), asyncio.wait([asyncio.create_task(worker.shutdown())], timeout=grace + 3))


async def _report_health(runtime: AgentRuntime, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """`/live` is 200 while the worker runs. Any other path also needs the store and Temporal."""
    with (
        contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError),
        contextlib.closing(writer),
    ):
        request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 5)
        status, body = "200 OK", "{}"
        if not request.startswith(b"GET /live "):
            health = await runtime.health()
            status = "200 OK" if health.store and health.temporal and health.serving else "503 Service Unavailable"
            body = health.model_dump_json()
        head = f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\nConnection: close\r\n\r\n{body}".encode())
        await writer.drain()
