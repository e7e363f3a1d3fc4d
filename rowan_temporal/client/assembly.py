"""Putting a runtime's parts together, and taking them apart again."""

import asyncio
import contextlib
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from temporalio.client import Client

from ..activities.workbench import Services
from ..control.commands import Commands
from ..control.configs import ConfigProvider, Configs
from ..control.credentials import Credentials
from ..control.dispatcher import Dispatcher
from ..control.engine import Engine
from ..domain.config import Placement
from ..hosting.connection import Connection, connect
from ..resources.extensions import Extensions
from ..resources.registry import Registry
from ..resources.state import ExtensionHost
from ..store.backend import Store
from ..store.location import settle_in
from ..store.records import Records, locate
from ..store.state import StoredState

if TYPE_CHECKING:
    from ..hosting.worker import Executor


@dataclass
class Assembly:
    services: Services
    connection: Connection
    engine: Engine
    worker_options: Any
    executor: "Executor | None" = None

    def make_executor(self) -> "Executor":
        from ..domain.records import parse
        from ..hosting.worker import Executor, WorkerOptions

        options = parse(WorkerOptions, self.worker_options, "worker")
        self.executor = Executor(self.services, self.connection.client, options)
        self.engine.eager = True
        return self.executor

    async def close(self, grace: float | None) -> None:
        services = self.services
        async with contextlib.AsyncExitStack() as stack:  # Each part closes even if an earlier one fails to.
            if self.connection.server:
                stack.push_async_callback(self.connection.server.leave)
            stack.push_async_callback(services.records.db.close)
            stack.push_async_callback(services.dispatcher.close)
            stack.push_async_callback(services.registry.close)
            stack.push_async_callback(_bounded, services.extensions.close)
            self.engine.eager = False
            if self.executor:
                await self.executor.stop(grace)


async def _bounded(close: Any) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(close(), 5)


async def assemble(
    store: Store | str | os.PathLike[str] | None,
    temporal: Client | str | None,
    *,
    task_queue: str | None,
    provider: ConfigProvider | None,
    host: ExtensionHost | None,
    placement: Placement,
    worker_options: Any,
    adopt: bool,
) -> Assembly:
    records = await Records.open(locate(store))
    async with contextlib.AsyncExitStack() as undo:
        undo.push_async_callback(records.db.close)
        connection = await connect(temporal, records)
        if connection.server:
            undo.push_async_callback(connection.server.leave)
        location = await settle_in(records, own_server=connection.server is not None, adopt=adopt)
        await records.outbox.bind(connection.cluster, adopt=adopt)
        undo.pop_all()

    task_queue = task_queue or f"rowan-{location.queue_id or records.db.id}"
    engine, registry, credentials = (
        Engine(connection.client, indexed=connection.indexed),
        Registry(records),
        Credentials(),
    )
    credentials.add(*records.db.store.secrets, connection.client.api_key)
    credentials.more = registry.secrets
    dispatcher = Dispatcher(records, engine)
    services = Services(
        records=records,
        registry=registry,
        extensions=Extensions(registry, StoredState(records.db) if host is None else host),
        configs=Configs(records.blobs, provider, credentials),
        credentials=credentials,
        commands=Commands(records, engine, dispatcher, connection.cluster, task_queue, placement),
        dispatcher=dispatcher,
        task_queue=task_queue,
        placement=placement,
        location=location,
        signer=connection.signer,
    )
    return Assembly(services, connection, engine, worker_options)
