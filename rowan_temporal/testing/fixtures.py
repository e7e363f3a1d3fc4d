"""Fixtures for pytest-asyncio. Put `pytest_plugins = ["rowan_temporal.testing.fixtures"]` in conftest.py."""

from collections.abc import AsyncIterator, Iterator

import pytest
import pytest_asyncio

from ..client.runtime import AgentRuntime
from ..store.backend import Store
from ..store.sqlite import InMemoryStore
from .scripted import ScriptedModel
from .server import TemporalServer


@pytest.fixture(scope="session")
def temporal_server() -> Iterator[TemporalServer]:
    with TemporalServer() as server:
        yield server


@pytest.fixture
def store() -> Store:
    """Override it to test on another store."""
    return InMemoryStore()


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    """It fails the test on a call that was not scripted, a step that was not used or an invalid conversation."""
    with ScriptedModel() as scripted:
        yield scripted


@pytest_asyncio.fixture
async def runtime(temporal_server: TemporalServer, store: Store) -> AsyncIterator[AgentRuntime]:
    """An Agent gets the core tools only if it has a `cwd`."""
    async with await AgentRuntime.init(store=store, temporal=temporal_server.address, worker={"grace": 1}) as opened:
        yield opened
