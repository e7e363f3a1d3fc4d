"""`AgentRuntime`: the one object that a program holds."""

import asyncio
import os
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_args, overload

from temporalio.client import Client

from ..control.configs import ConfigProvider
from ..control.resolving import resolve_tool_call
from ..domain.boundaries import RUN_TRANSITIONS, RunState
from ..domain.callables import call
from ..domain.calls import ToolResult
from ..domain.config import AgentConfig, Placement
from ..domain.errors import InvalidArgument
from ..domain.events import Durable
from ..domain.messages import Message
from ..domain.records import parse
from ..domain.runs import AgentRecord
from ..domain.values import checked_json, checked_key, checked_metadata, now
from ..domain.views import Page, RunSnapshot
from ..resources.state import ExtensionHost
from ..store.backend import Store
from .agents import Agents
from .assembly import Assembly, assemble
from .consumer import Consumer, take_hold
from .health import Health, check_health
from .loading import Loader
from .run import Run

if TYPE_CHECKING:
    from ..hosting.worker import WorkerOptions

Config = AgentConfig | dict[str, Any]
Metadata = dict[str, Any] | None
T = TypeVar("T")


class AgentRuntime(Loader):
    """Make one with `await AgentRuntime.init()`."""

    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self._agents = Agents(assembly)
        self._consumers: list[Consumer] = []

    @classmethod
    async def init(
        cls,
        store: Store | str | os.PathLike[str] | None = None,
        temporal: Client | str | None = None,
        worker: "bool | WorkerOptions | dict[str, Any]" = True,
        task_queue: str | None = None,
        configs: ConfigProvider | None = None,
        host: ExtensionHost | None = None,
        bootstrap: Callable[[Loader], Any] | None = None,
        placement: Placement = "auto",
        *,
        adopt: bool = False,
    ) -> Self:
        """Open the store, connect to Temporal, run `bootstrap`, and then, unless `worker=False`, start executing.

        `adopt` moves a store whose Temporal cluster is gone for good to this one.
        """
        if placement not in get_args(Placement):
            raise InvalidArgument(f"placement must be one of: {', '.join(get_args(Placement))}.")
        assembly = await assemble(
            store,
            temporal,
            task_queue=None if task_queue is None else checked_key(task_queue, "task_queue"),
            provider=configs,
            host=host,
            placement=placement,
            worker_options={} if isinstance(worker, bool) else worker,
            adopt=adopt,
        )
        runtime = cls(assembly)
        try:
            executor = None if worker is False else assembly.make_executor()
            if bootstrap:
                await call(bootstrap, runtime)
            assembly.services.extensions.freeze()
            assembly.services.credentials.learn_providers(assembly.services.extensions.providers.values())
            if executor:
                await executor.start(polls=True)
        except BaseException:
            await runtime.close(grace=0)
            raise
        return runtime

    async def close(self, *, grace: float | None = None) -> None:
        """Repeatable and bounded. Running tools get `grace` seconds (default 10); unfinished Runs stay resumable."""
        self._closing = self._closing or asyncio.create_task(self._close(grace))
        await asyncio.shield(self._closing)

    async def _close(self, grace: float | None) -> None:
        await asyncio.gather(*(consumer.stop() for consumer in self._consumers))
        await self._assembly.close(grace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def temporal(self) -> Client:
        return self._assembly.connection.client

    @property
    def task_queue(self) -> str:
        return self._assembly.services.task_queue

    @property
    def ui_url(self) -> str | None:
        """The embedded server's Temporal UI."""
        server = self._assembly.connection.server
        return server.ui_url if server else None

    async def health(self) -> Health:
        """Whether the store and Temporal answer, and how many workers the store has. It never raises."""
        return await check_health(self._assembly)

    # Agents

    async def create_agent(
        self, config: Config, *, idempotency_key: str | None = None, metadata: Metadata = None
    ) -> str:
        self._open()
        return await self._agents.create(config, idempotency_key, metadata)

    async def update_agent_config(self, agent_id: str, config: Config, *, idempotency_key: str | None = None) -> None:
        """It applies to Runs that have not begun."""
        self._open()
        await self._agents.configure(_id(agent_id), config, idempotency_key)

    async def get_agent(self, agent_id: str) -> AgentRecord:
        return await self._open().services.records.agents.get(_id(agent_id))

    async def history(self, agent_id: str) -> list[Message]:
        """The main conversation, whole. The messages that the runtime wrote itself have a `kind`."""
        await self.get_agent(agent_id)
        return await self._open().services.records.messages.of(agent_id)

    async def list_agents(
        self, *, metadata: Metadata = None, after: str | None = None, limit: int = 100
    ) -> Page[AgentRecord]:
        return await self._open().services.records.agents.page(checked_metadata(metadata), after, limit)

    async def fork_agent(
        self, agent_id: str, *, at: str | None = None, idempotency_key: str | None = None, metadata: Metadata = None
    ) -> str:
        """A new Agent with this one's configuration, and its conversation through the message `at`."""
        self._open()
        return await self._agents.fork(_id(agent_id), at, idempotency_key, metadata)

    async def delete_agent(self, agent_id: str) -> None:
        """Remove it with its Runs, messages and sub-agents. Refused while a Run is unfinished."""
        self._open()
        await self._agents.delete(_id(agent_id))

    # Runs

    @overload
    async def start(
        self,
        agent_id: str,
        input: Any,
        *,
        idempotency_key: str | None = None,
        metadata: Metadata = None,
        output_type: None = None,
    ) -> Run[str]: ...
    @overload
    async def start(
        self,
        agent_id: str,
        input: Any,
        *,
        idempotency_key: str | None = None,
        metadata: Metadata = None,
        output_type: type[T],
    ) -> Run[T]: ...
    @overload
    async def start(
        self,
        agent_id: str,
        input: Any,
        *,
        idempotency_key: str | None = None,
        metadata: Metadata = None,
        output_type: Any,
    ) -> Run[Any]: ...
    async def start(
        self,
        agent_id: str,
        input: Any,
        *,
        idempotency_key: str | None = None,
        metadata: Metadata = None,
        output_type: Any = None,
    ) -> Run[Any]:
        """Queue a Run. Once this returns, the Run is in the store and will execute."""
        run_id = await self._open().services.commands.start(
            agent_id, input=input, idempotency_key=idempotency_key, metadata=metadata, output_type=output_type
        )
        return Run(run_id, self._open, output_type)

    async def compact(self, agent_id: str, *, idempotency_key: str | None = None) -> Run:
        """Queue a Run that only compacts the conversation."""
        return self.run(await self._open().services.commands.compact(agent_id, idempotency_key))

    def run(self, run_id: str) -> Run:
        return Run(run_id, self._open)

    async def list_runs(
        self,
        *,
        agent_id: str | None = None,
        states: Sequence[RunState] | None = None,
        metadata: Metadata = None,
        after: str | None = None,
        limit: int = 100,
        id_prefix: str | None = None,
        newest_first: bool = False,
        unresolved: bool | None = None,
    ) -> Page[RunSnapshot]:
        """With `unresolved=True`, only the Runs that have an indeterminate call which nobody has resolved."""
        wanted = None if states is None else [states] if isinstance(states, str) else list(states)
        if any(state not in RUN_TRANSITIONS for state in wanted or ()):
            raise InvalidArgument(f"states must be among: {', '.join(RUN_TRANSITIONS)}.")
        return await self._open().services.records.runs.page(
            agent_id=None if agent_id is None else _id(agent_id),
            states=wanted,
            unresolved=unresolved,
            prefix=None if id_prefix is None else checked_key(id_prefix, "id_prefix"),
            metadata=checked_metadata(metadata),
            after=after,
            limit=limit,
            newest_first=newest_first,
        )

    async def resolve_tool_call(self, tool_call_id: str, result: Any, *, metadata: Metadata = None) -> None:
        """Record what a person found out about an indeterminate call, and lift the hold on its tool.

        A plain value means that the call took effect, and `ToolResult(ok=False, …)` that it did not. A Run that waits
        for this goes on with that result. If the Run has ended, the model of the Agent's next Run is told.
        """
        if result is False:
            raise InvalidArgument(
                "A plain value means that the call took effect. If it did not, pass ToolResult(ok=False)."
            )
        plain = checked_json(result, "result")
        is_result = isinstance(plain, dict) and "ok" in plain and plain.keys() <= ToolResult.model_fields.keys()
        found = parse(ToolResult, plain if is_result else {"content": plain}, "result")
        services, call_id = self._open().services, checked_key(tool_call_id, "tool_call_id")
        await resolve_tool_call(services.records, services.commands, call_id, found, checked_metadata(metadata))

    async def prune(self, *, older_than: timedelta | datetime | float) -> int:
        """Remove Runs that ended that long ago, with their events, and say how many. Conversations stay.

        It spares a Run with an unresolved indeterminate call, or with events that a consumer has yet to get.
        """
        if isinstance(older_than, datetime):
            before = older_than.timestamp()
        elif isinstance(older_than, timedelta | int | float):
            before = now() - (older_than.total_seconds() if isinstance(older_than, timedelta) else older_than)
        else:
            raise InvalidArgument("older_than must be a timedelta, a datetime or a number of seconds.")
        return await self._open().services.records.retention.prune(before)

    # Consumers

    async def consume(self, *, consumer_id: str, on_event: Callable[[Durable], Any]) -> Consumer:
        records = self._open().services.records
        if not callable(on_event):
            raise InvalidArgument("on_event must be a function of one event.")
        hold = await take_hold(records, checked_key(consumer_id, "consumer_id"))
        try:
            consumer = Consumer(records, consumer_id, on_event, hold, await records.events.checkpoint(consumer_id))
        except BaseException:
            await hold.release()
            raise
        self._consumers = [*(other for other in self._consumers if not other.stopped), consumer]
        return consumer

    async def delete_consumer(self, consumer_id: str) -> None:
        """Forget its checkpoint, so that `prune` no longer keeps events for it."""
        records = self._open().services.records
        hold = await take_hold(records, checked_key(consumer_id, "consumer_id"))
        try:
            await records.events.forget(consumer_id)
        finally:
            await hold.release()


def _id(agent_id: str) -> str:
    return checked_key(agent_id, "agent_id")
