import pytest

from tests.durability.rig import Rig


@pytest.fixture
async def rig(tmp_path):
    """On a SQLite file, with the embedded server."""
    async with Rig(tmp_path) as rig:
        rig.where = {"store": str(tmp_path / "rowan.db")}
        yield rig


@pytest.fixture
def on_sqlite(temporal_server, rig):
    rig.where["temporal"] = temporal_server.address
    return rig


@pytest.fixture
def on_postgres(postgres, temporal_server, rig):
    rig.where = {"store": postgres.new_database(), "temporal": temporal_server.address}
    return rig


@pytest.fixture(params=["sqlite", "postgres"])
def on_each_store(request, rig):
    return request.getfixturevalue(f"on_{request.param}")
