"""Typed output is checked in full, and `result()` gives it typed."""

import asyncio
import subprocess
import sys
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel, field_validator

from rowan_temporal import InvalidArgument, Phase, RunCancelled, RunFailed, tool
from rowan_temporal.domain import output_types
from rowan_temporal.domain.lru import Lru
from rowan_temporal.testing import Call, HttpError, Stop
from tests.support import every_protocol, make_agent, on_one_store

ID = "8f14e45f-ceea-467f-a0e6-1c3d0a5b7a11"


class Invoice(BaseModel):
    due: date
    id: UUID


class Refund(BaseModel):
    amount: Decimal

    @field_validator("amount")
    @classmethod
    def within_policy(cls, amount):
        if amount > 100:
            raise ValueError("refunds over 100 need a manager")
        return amount


@every_protocol
@on_one_store
async def test_a_value_in_the_wrong_format_is_sent_back(runtime, model, protocol):
    model.add('{"due": "next tuesday", "id": "n/a"}', ['{"due": "2027-', Stop("length")], f'01-05", "id": "{ID}"}}')
    run = await runtime.start(await make_agent(runtime, model.config(protocol)), "go", output_type=Invoice)
    assert await run.result() == Invoice(due=date(2027, 1, 5), id=UUID(ID))
    assert "cannot be used" in model.requests[1].last


@on_one_store
async def test_an_amount_is_exact_and_thinking_is_no_part_of_it(runtime, model):
    model.add('<think>About one.</think>{"amount": 1.000000000000000001}')
    run = await runtime.start(await make_agent(runtime, model), "go", output_type=Refund)
    assert (await run.result()).amount == Decimal("1.000000000000000001")


@pytest.mark.parametrize(
    ("output_type", "shape"), [(Refund, "%s"), (list[Refund], "[%s]"), (dict[str, Refund | None], '{"a": %s}')]
)
@on_one_store
async def test_validators_run_on_a_worker_that_finds_the_type_by_name(
    open_runtime, model, monkeypatch, output_type, shape
):
    model.add(shape % '{"amount": 500}', shape % '{"amount": 50}')
    client = await open_runtime(worker=False)
    run = await client.start(await make_agent(client, model), "go", output_type=output_type)
    monkeypatch.setattr(output_types, "_given", Lru(1))  # As in another process.
    await open_runtime()
    assert "Decimal('50')" in repr(await run.result())
    assert "refunds over 100 need a manager" in model.requests[1].last


@on_one_store
async def test_a_worker_imports_nothing_for_a_type_and_the_caller_still_gets_no_invalid_value(
    open_runtime, model, monkeypatch
):
    elsewhere = type("Refund", (Refund,), {"__module__": "this"})  # Importing `this` would be seen.
    model.add('{"amount": 500}')
    client = await open_runtime(worker=False)
    run = await client.start(await make_agent(client, model), "go", output_type=elsewhere)
    monkeypatch.setattr(output_types, "_given", Lru(1))
    await open_runtime()
    with pytest.raises(RunFailed, match="need a manager"):
        await run.result()
    assert "this" not in sys.modules


@on_one_store
async def test_a_type_without_a_name_and_a_sub_agents_type_are_checked_too(runtime, model):
    class Local(Refund):
        pass

    async def delegates(ctx):
        return {"message": "done", "payload": (await ctx.delegate("Decide.", output_type=Local)).outcome.payload}

    model.add(*['{"amount": 500}'] * 4, '{"amount": 500}', '{"amount": 5}')
    with pytest.raises(RunFailed, match="never fit output_type"):
        await (await runtime.start(await make_agent(runtime, model), "go", output_type=Local)).result()
    agent = await make_agent(runtime, model, phases=[Phase(name="d", run=delegates)], entry="d")
    assert await (await runtime.start(agent, "go", output_type=Local)).result() == Local(amount=5)


@on_one_store
async def test_result_waits_through_questions_and_a_bare_handle_is_given_the_type(runtime, model):
    model.add(Call("pay"), '{"amount": 5}')
    agent = await make_agent(runtime, model, tools=[tool(name="pay")(lambda: "paid")], approve=["pay"])
    run = await runtime.start(agent, "go", output_type=Refund)
    result = asyncio.create_task(run.result())
    await run.respond_interaction((await run.wait()).interactions[0].id, True)
    bare = runtime.run(run.id)
    assert await result == await bare.result(Refund) == Refund(amount=5)
    assert (await bare.result(), await bare.result({"type": "object"})) == ('{"amount": 5}', {"amount": 5})
    with pytest.raises(InvalidArgument, match="output_type"):
        await bare.result(object())


@on_one_store
async def test_result_raises_for_a_run_that_did_not_complete(runtime, open_runtime, model):
    model.add(HttpError(401))
    with pytest.raises(RunFailed) as failed:
        await (await runtime.start(await make_agent(runtime, model), "go")).result()
    assert failed.value.failure.code == "configuration_unavailable"

    run = await runtime.start(await make_agent(runtime, model, task_queue="nobody"), "go")
    await run.cancel("Not wanted.")
    with pytest.raises(RunCancelled, match="Not wanted"):
        await run.result()


def test_type_checkers_know_what_result_returns(tmp_path):
    (tmp_path / "program.py").write_text(
        """
from typing import assert_type
from rowan_temporal import AgentRuntime, Run

async def main(runtime: AgentRuntime, plain: Run) -> None:
    assert_type(await (await runtime.start("a", "go")).result(), str)
    assert_type(await (await runtime.start("a", "go", output_type=list[int])).result(), list[int])
    assert_type(await runtime.run("r").result(float), float)
    assert_type(await plain.result(), str)
"""
    )
    checked = subprocess.run([sys.executable, "-m", "mypy", tmp_path / "program.py"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
