import os

import pytest

from rowan_temporal import PostgresStore
from tests.cli.shell import Shell
from tests.support import location


@pytest.fixture
def rowan(tmp_path):
    """In an empty folder, with no settings: the default store and the embedded server."""
    folder = tmp_path / "workspace"
    folder.mkdir()
    hidden = ("OPENAI_", "ANTHROPIC_", "ROWAN_", "NO_COLOR", "FORCE_COLOR")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden) or name.endswith("_BIN")}
    shell = Shell(folder, {**env, "XDG_DATA_HOME": str(tmp_path / "data")})
    with shell.stack:
        yield shell


@pytest.fixture
def scripted(rowan, model):
    rowan.env |= {"ROWAN_MODEL": "scripted/scripted", "ROWAN_BASE_URL": f"{model.url}/v1"}
    return rowan


@pytest.fixture
def clustered(scripted, temporal_server):
    """On the shared server, which is cheaper than starting an embedded one."""
    scripted.env["TEMPORAL_ADDRESS"] = temporal_server.address
    return scripted


@pytest.fixture
def stored(scripted, store, request):
    """On each store: SQLite with its embedded server, and PostgreSQL with a cluster."""
    scripted.env["ROWAN_STORE"] = location(store)
    if isinstance(store, PostgresStore):
        scripted.env["TEMPORAL_ADDRESS"] = request.getfixturevalue("temporal_server").address
        scripted.env["ROWAN_UI_URL"] = "http://127.0.0.1:8080/"
    return scripted
