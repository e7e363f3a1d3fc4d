import contextlib
import os

import pytest

from rowan_temporal import AgentRuntime, InMemoryStore, PostgresStore
from tests.postgres import PostgresServer, find_postgres

pytest_plugins = ["rowan_temporal.testing.fixtures"]

NO_POSTGRES = "PostgreSQL is not installed, so its tests were LEFT OUT. Install it, or set ROWAN_TEST_POSTGRES_BIN."

SLOW = ("tests/cli/", "tests/deployment/", "tests/durability/", "tests/test_benchmarks.py")
"""These start, freeze and kill whole processes."""


def pytest_configure():
    if os.environ.get("CI") and not find_postgres():
        raise pytest.UsageError("CI must run the PostgreSQL tests, and initdb was not found.")
    for name in [name for name in os.environ if name.startswith("TEMPORAL_") or name in ("ROWAN_STORE", "ROWAN_MODEL")]:
        del os.environ[name]


def pytest_collection_modifyitems(items):
    for item in items:
        repeats_on_postgres = hasattr(item, "callspec") and item.callspec.params.get("store") == "postgres"
        if item.nodeid.startswith(SLOW) or repeats_on_postgres:
            item.add_marker("slow")


def pytest_terminal_summary(terminalreporter):
    if not find_postgres():
        terminalreporter.write_line(NO_POSTGRES, yellow=True)


@pytest.fixture(scope="session")
def postgres():
    if not find_postgres():
        pytest.skip(NO_POSTGRES)
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    if request.param == "sqlite":
        return InMemoryStore()
    return PostgresStore(request.getfixturevalue("postgres").new_database())


@pytest.fixture
async def open_runtime(temporal_server, store):
    """Opens further runtimes on the test's store: thin clients, second workers, replacements."""
    async with contextlib.AsyncExitStack() as stack:

        async def opened(**options):
            options = {"store": store, "temporal": temporal_server.address, "worker": {"grace": 1}, **options}
            return await stack.enter_async_context(await AgentRuntime.init(**options))

        yield opened
