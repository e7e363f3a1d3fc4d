import pytest

from rowan_temporal.providers import PROVIDERS, Models, credential_variables
from rowan_temporal.testing import ScriptedModel
from tests.providers.helpers import PROTOCOLS, Client


@pytest.fixture(autouse=True)
def no_ambient_providers(monkeypatch):
    for name in credential_variables() | {row.base_url_env for row in PROVIDERS.values() if row.base_url_env}:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
async def client(model):
    models = Models()
    yield Client(models, model)
    await models.aclose()
