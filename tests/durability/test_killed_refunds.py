"""A worker is killed inside a refund, after the money has moved."""

import pytest

from rowan_temporal.testing import Call
from tests.durability.refund_worker import refunds
from tests.support import VIEW, call_states, load


@pytest.mark.parametrize(
    ("name", "setting", "state", "boundary"),
    [
        ("confirmed", "fail", "completed", "completed"),
        ("retried", "fail", "indeterminate", "failed"),
        ("plain", "ask", "indeterminate", "input_required"),
    ],
)
async def test_the_refund_is_paid_once(on_sqlite, model, name, setting, state, boundary):
    rig = on_sqlite
    model.add(Call(name), *["done"] * (boundary != "failed"))
    doomed = await rig.spawn("refund_worker").ready()
    client = await rig.client()
    agent = await client.create_agent({"model": model.config(), "resource_view": VIEW, "on_indeterminate": setting})
    run = await client.start(agent, "Refund me.")
    await doomed.ended()
    await rig.worker(bootstrap=lambda runtime: load(runtime, tools=refunds(rig.ledger)))

    assert (await run.wait()).type == boundary
    if setting == "ask":
        await client.resolve_tool_call(*(await run.snapshot()).unresolved, "paid")
        assert (await run.wait()).type == "completed"
    assert (await call_states(run), len(rig.ledger.read("refunds"))) == ([(name, "pending", "running", state)], 1)
