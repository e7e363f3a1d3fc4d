import json

import pytest

from rowan_temporal import InMemoryStore
from rowan_temporal.testing.loopback import LoopbackServer


@pytest.fixture
def store():
    """Nothing here differs between stores, and the test of the whole topology is on PostgreSQL."""
    return InMemoryStore()


@pytest.fixture
def payments(monkeypatch):
    """A payment service that records each refund, and then sends its `reply`."""

    def answer(path, headers, body):
        service.refunds.append((path, headers["idempotency-key"], json.loads(body)))
        return service.reply

    service = LoopbackServer(answer)
    service.refunds, service.reply = [], (200, {}, [b'{"refund": "R1"}'])
    monkeypatch.setenv("PAYMENTS_URL", service.url)
    yield service
    service.close()
