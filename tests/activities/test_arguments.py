"""From the model's bytes to the tool, everyone sees the same arguments, and amounts are exact."""

import datetime
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field

from rowan_temporal import Phase, Tool, tool
from rowan_temporal.testing import Call
from tests.support import ask, call_states, events_of, make_agent, on_one_store

LONG = "1.000000000000000001"


class Line(BaseModel):
    price: Decimal


async def test_an_amount_is_exact_in_the_approval_hooks_confirm_events_and_tool(open_runtime, model):
    heard, looked, paid = [], [], []

    def audit(api):
        api.on("before_tool_call")(lambda event: heard.append(event.args))

    @tool(confirm=lambda args, ctx: looked.append(args) or "found")
    def pay(lines: list[Line], account: int, rate: float):
        paid.append((lines[0].price, account, rate))
        raise ConnectionError

    runtime = await open_runtime(bootstrap=lambda r: r.load_extensions(source_id="audit", values=[audit]))
    model.add(Call.raw("pay", f'{{"lines": [{{"price": {LONG}}}], "account": {10**30 + 1}, "rate": {LONG}}}'), "done")
    run, waiting = await ask(runtime, await make_agent(runtime, model, tools=[pay], approve=["pay"]))
    [question] = waiting.interactions
    await run.respond_interaction(question.id, True)
    assert (await run.wait()).type == "completed"
    assert paid == [(Decimal(LONG), 10**30 + 1, 1.0)] and LONG in question.prompt
    events = [event.tool_call.args for event in await events_of(run, "tool_state_changed")]
    expected = {"lines": [{"price": LONG}], "account": 10**30 + 1, "rate": 1.0}
    assert all(args == expected for args in [question.payload["args"], heard[0], looked[0], *events])


@on_one_store
async def test_a_number_is_exact_or_refused(runtime, model):
    paid = []
    amount = {"type": "number", "maximum": 20, "multipleOf": 0.01}
    parameters = {"properties": {"any": {"type": "number"}, "amount": amount}}
    explicit = Tool(name="explicit", parameters=parameters, execute=lambda args, ctx: paid.append(args))

    @tool
    def loose(value: Any = None, amount: Decimal = Decimal(0)):
        paid.append(value)

    refused = [
        Call.raw("explicit", '{"amount": 20.000000000000000001}'),
        Call.raw("loose", f'{{"value": {LONG}}}'),
        Call.raw("loose", '{"amount": 1e999999999}'),
        Call("loose", amount="1e999999999"),
    ]
    model.add([Call.raw("explicit", f'{{"any": {LONG}, "amount": 19.99}}'), *refused], "done")
    run, _ = await ask(runtime, await make_agent(runtime, model, tools=[explicit, loose]))
    assert paid == [{"any": Decimal(LONG), "amount": 19.99}]
    assert [states[-1] for states in await call_states(run)] == ["completed"] + ["failed"] * 4


@on_one_store
async def test_plain_arguments_are_read_before_a_person_approves_them(runtime, model):
    @tool
    def close(ids: list[int], limit: int = 10, notify: bool = False, code: str = ""):
        return [ids, limit, notify, code]

    model.add(Call("close", ids="[1, 2]", limit=None, notify="true", code="007"), lambda request: request.last)
    run, waiting = await ask(runtime, await make_agent(runtime, model, tools=[close], approve=["close"]))
    assert waiting.interactions[0].payload["args"] == {"ids": [1, 2], "notify": True, "code": "007"}
    await run.respond_interaction(waiting.interactions[0].id, True)
    assert (await run.wait()).outcome.message == '[[1, 2], 10, true, "007"]'


@on_one_store
async def test_a_code_phase_passes_decimals(runtime, model):
    paid = []

    @tool
    def pay(amount: Decimal):
        paid.append(amount)

    parameters = {"properties": {"amount": {"type": "number"}}}
    explicit = Tool(name="explicit", parameters=parameters, execute=lambda args, ctx: paid.append(args["amount"]))

    async def work(ctx):
        for name in ("pay", "explicit"):
            for amount in (LONG, "1.10"):
                await ctx.call_tool(name, {"amount": Decimal(amount)})
        return "done"

    phases = [Phase(name="work", run=work)]
    await ask(runtime, await make_agent(runtime, model, tools=[pay, explicit], phases=phases, entry="work"))
    assert list(map(str, paid)) == [LONG, "1.10", LONG, "1.1"]


@on_one_store
@pytest.mark.parametrize(
    ("field", "bad", "good", "stored"),
    [
        (Annotated[Decimal, Field(decimal_places=2)], "19.999", "19.99", 19.99),
        (Annotated[Decimal, Field(gt=1)], '"n/a"', LONG, LONG),
        (datetime.date, '"next tuesday"', '"2026-01-02"', "2026-01-02"),
        (datetime.datetime, '"20270201"', '"2027-02-01"', "2027-02-01"),
        (float, '"n/a"', LONG, 1.0),
    ],
)
async def test_a_typed_answer_is_sent_back_until_it_fits(runtime, model, field, bad, good, stored):
    model.add(f'{{"value": {bad}}}', f'{{"value": {good}}}')
    _, boundary = await ask(runtime, await make_agent(runtime, model), output_type=dict[str, field])
    assert (boundary.outcome.payload, len(model.requests)) == ({"value": stored}, 2)


@on_one_store
async def test_a_number_in_a_json_schemas_answer_is_not_rounded(runtime, model):
    schema = {"properties": {"total": {"type": "number"}, "rate": {"type": "number", "format": "double"}}}
    model.add('{"total": 12345678901234567.89}', f'{{"total": 19.99, "rate": {LONG}}}')
    _, boundary = await ask(runtime, await make_agent(runtime, model), output_type=schema)
    assert boundary.outcome.payload == {"total": 19.99, "rate": 1.0}
    assert "12345678901234567.89 cannot be passed on exactly" in model.requests[1].last


@on_one_store
async def test_a_code_phases_question_rounds_only_a_float(runtime, model):
    async def work(ctx):
        rate = await ctx.model("Rate?", output_type=float)
        total = await ctx.model("Total?", output_type={"type": "number"})
        return f"{rate} {total}"

    model.add(LONG, LONG, "19.99")
    phases = [Phase(name="work", run=work)]
    _, boundary = await ask(runtime, await make_agent(runtime, model, phases=phases, entry="work"))
    assert boundary.outcome.message == "1.0 19.99"
