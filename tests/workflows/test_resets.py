"""A reset runs a code phase afresh, and it may then ask for other things than it did."""

import asyncio

from temporalio import workflow

from rowan_temporal import Phase, tool
from tests.support import ask, blocked_on, events_of, make_agent, on_one_store, reset_to_start, until


async def start_phase(runtime, model, run, *, paid, more=()):
    async def pay(memo: str):
        paid.append(memo)
        return memo

    phases = [Phase(name="code", run=run), *more]
    return await ask(runtime, await make_agent(runtime, model, tools=[pay], phases=phases, entry="code"))


async def test_a_phase_that_departs_from_its_recorded_calls_is_blocked(runtime, model):
    async def stamped(ctx):
        await ctx.call_tool("pay", {"memo": workflow.now().isoformat()})
        return await ctx.interaction.ask(prompt="Anything else?")

    paid = []
    run, waiting = await start_phase(runtime, model, stamped, paid=paid)
    await reset_to_start(runtime, run)
    await until(lambda: is_blocked_or(run, len(paid) > 1))
    assert len(paid) == 1

    await run.respond_interaction(waiting.interactions[0].id, "no")
    await until(lambda: is_running(run))
    await blocked_on(run, "reset")
    assert ((await run.cancel()).type, len(paid)) == ("cancelled", 1)


async def is_blocked_or(run, otherwise):
    return otherwise or (await run.snapshot()).blocked_on


async def is_running(run):
    return (await run.snapshot()).state == "running"


@on_one_store
async def test_a_phase_that_skips_its_recorded_call_cannot_route_to_one_that_makes_it(runtime, model):
    world = {"is_early": True}

    async def undecided(ctx):
        if not world["is_early"]:
            return {"route": "late"}
        await ctx.call_tool("pay", {"memo": "A1"})
        return await ctx.interaction.ask(prompt="Anything else?")

    async def late(ctx):
        return (await ctx.call_tool("pay", {"memo": "A1"})).content

    paid = []
    run, _ = await start_phase(runtime, model, undecided, paid=paid, more=[Phase(name="late", run=late)])
    world["is_early"] = False
    await reset_to_start(runtime, run)
    await until(lambda: is_blocked_or(run, len(paid) > 1))
    assert paid == ["A1"]


@on_one_store
async def test_calls_that_only_come_in_another_order_go_on(runtime, model):
    async def two_chains(ctx):
        async def slow():
            await workflow.sleep(0.5)
            await ctx.call_tool("pay", {"memo": "slow"})

        async def waits():
            await ctx.interaction.ask(id="go", prompt="Go?")
            await ctx.call_tool("pay", {"memo": "new"})

        await asyncio.gather(slow(), waits())
        return "done"

    paid = []
    run, _ = await start_phase(runtime, model, two_chains, paid=paid)
    await until(lambda: paid)
    await reset_to_start(runtime, run)
    await run.respond_interaction("go", "yes")
    assert ((await events_of(run))[-1].to_state, paid) == ("completed", ["slow", "new"])


@on_one_store
async def test_a_call_that_its_phase_stopped_waiting_for_does_not_block_the_next_phase(runtime, model):
    async def slow():
        await asyncio.sleep(0.5)

    async def impatient(ctx):
        call = asyncio.create_task(ctx.call_tool("slow"))
        await workflow.sleep(0.1)
        call.cancel()
        return {"route": "next"}

    async def following(ctx):
        return str((await ctx.call_tool("slow")).ok)

    phases = [Phase(name="code", run=impatient), Phase(name="next", run=following)]
    _, boundary = await ask(runtime, await make_agent(runtime, model, tools=[tool(slow)], phases=phases, entry="code"))
    assert boundary.outcome.message == "True"
