"""All that a worker's steps work with."""

import asyncio
import contextvars
from dataclasses import dataclass, field
from typing import Any

from ..control.commands import Commands
from ..control.configs import ConfigMissing, Configs
from ..control.credentials import Credentials
from ..control.dispatcher import Dispatcher
from ..control.signing import Signer
from ..domain.callables import call
from ..domain.config import AgentConfig, Placement
from ..domain.hooks import RunEndEvent
from ..domain.lru import Lru
from ..domain.runs import Pins, RunRecord
from ..providers import Endpoint, MissingCredential, Models, resolve_endpoint
from ..resources.contents import Contents
from ..resources.extensions import Extensions
from ..resources.registry import Registry
from ..resources.snapshot import Snapshot, Unresolvable
from ..store.known_urls import KnownUrls
from ..store.leases import Lease
from ..store.location import Location, OutsideTheCopy
from ..store.records import Records
from .conversation import Conversations
from .workspaces import Workspaces


class Lacking(Exception):
    """This worker cannot do the step, though another may, or this one later. The message becomes `blocked_on`."""


@dataclass
class Services:
    """What a runtime has, with or without a worker."""

    records: Records
    registry: Registry
    extensions: Extensions
    configs: Configs
    credentials: Credentials
    commands: Commands
    dispatcher: Dispatcher
    task_queue: str
    placement: Placement
    location: Location
    signer: Signer | None
    """Only on the embedded server."""


@dataclass
class Shutdown:
    begun: bool = False
    """No new step starts, and model calls are left to another worker."""
    overdue: bool = False
    """Tools have had their grace period."""
    steps: dict[str, asyncio.Task[Any]] = field(default_factory=dict)


class Workbench:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.task_queue = services.task_queue
        self.records, self.runs = services.records, services.records.runs
        self.registry, self.extensions, self.credentials = services.registry, services.extensions, services.credentials
        self.conversations = Conversations(self.records)
        self.workspaces = Workspaces(self.records)
        self.models = Models()
        self.known_urls = KnownUrls(self.records.settings)
        self.demoted_until: Lru[tuple[str, str | None], float] = Lru(1024)
        """By a model's origin and key, the monotonic time until which its fallbacks are asked before it."""
        self.shutdown = Shutdown()
        self.tokens: set[str] = set()
        """Of the tool calls that are executing here."""
        self.slowest: dict[str, float] = {}
        """By tool, a decaying maximum of the seconds that it has taken here."""
        self.inherited = contextvars.Context()
        """The context that a Worker of the host's was started in, which steps must not see."""
        self.lease = Lease(self.records.db, lambda: bool(self.tokens))
        self._contents: Lru[str, Contents] = Lru(128 << 20)
        self._snapshots: Lru[str, Snapshot] = Lru(1000)

    async def config(self, owner: str, token: str) -> AgentConfig:
        try:
            return await self.services.configs.resolve(owner, token)
        except ConfigMissing as missing:
            raise Lacking(str(missing)) from None

    async def snapshot(self, pins: Pins | None) -> Snapshot:
        assert pins, "the Run has not begun"
        key = pins.model_dump_json(exclude={"owner"})
        snapshot = self._snapshots.get(key) or self._snapshots.put(key, await self._resolve(pins))
        for source_id, names in snapshot.extensions.items():
            if missing := [name for name in names if name not in self.extensions.loaded.get(source_id, ())]:
                raise Lacking(
                    f"This worker has not loaded the extension {missing[0]!r}. Load source {source_id!r} in "
                    f'`bootstrap`. To retire it, call unload(kind="extensions", source_id={source_id!r}).'
                )
        return snapshot

    async def _resolve(self, pins: Pins) -> Snapshot:
        sources = []
        for pin in pins.sources:
            contents = self._contents.get(pin.digest)
            if contents is None:
                text = await self.records.sources.contents(pin)
                contents = self._contents.put(pin.digest, Contents.model_validate_json(text), 3 * len(text))
            sources.append((pin, contents))
        config = await self.config(pins.owner, pins.config_token)
        try:
            return Snapshot(self.services.location.relocated(config, pins.store_path), pins, sources)
        except OutsideTheCopy as error:
            raise Unresolvable(str(error)) from None

    async def endpoints(self, pins: Pins | None, snapshot: Snapshot, phase: str) -> list[Endpoint]:
        """The model to call, and those to fall back on. A phase's own model takes the place of the first."""
        assert pins
        try:
            models = [
                await self.services.configs.with_secrets(pins.owner, pins.config_token, model, index)
                for index, model in enumerate(snapshot.models)
            ]
            models[0] = snapshot.model_for(phase, models[0])
            return [resolve_endpoint(model, self.extensions.providers) for model in models]
        except (ConfigMissing, MissingCredential) as missing:
            raise Lacking(str(missing)) from None

    def lacks(self, run: RunRecord) -> str | None:
        return next(filter(None, map(self.registry.lacks, run.code.values())), None)

    async def wrap_up(self, run: RunRecord) -> None:
        """Tell extensions that the Run has ended, and drop their state for it."""
        if self.extensions.loaded and run.began_at is not None and run.ending:
            await self.extensions.tell("run_end", RunEndEvent(**identity(run), boundary=run.ending))
            await call(self.extensions.host.drop, run.id)


def identity(run: RunRecord) -> dict[str, Any]:
    """How a tool, a phase or a hook learns whom it works for."""
    return {
        "agent_id": run.agent_id,
        "run_id": run.id,
        "agent_metadata": run.agent_metadata,
        "run_metadata": run.metadata,
    }
