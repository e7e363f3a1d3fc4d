import pytest

from rowan_temporal import InMemoryStore
from tests.deployment.payment_service import PaymentService


@pytest.fixture
def store():
    """Nothing here differs between stores, and the test of the whole topology is on PostgreSQL."""
    return InMemoryStore()


@pytest.fixture
def payments(monkeypatch):
    service = PaymentService()
    monkeypatch.setenv("PAYMENTS_URL", service.url)
    yield service
    service.close()
