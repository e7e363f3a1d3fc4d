"""A store of 100,000 Runs and 1,000,000 events, made by copying the rows of one real Run."""

import contextlib
import re
import time
from functools import partial

import sqlalchemy as sa

from benchmarks.scale.rig import Action, Rig, complete, medians_ms
from rowan_temporal import AgentRuntime, Run
from rowan_temporal.store import schema
from rowan_temporal.store.records import locate

RUNS = 100_000


async def large_store(rig: Rig) -> dict:
    """Through a thin client. Milliseconds on a store of 100 Runs, and on the large one."""
    figures = {}
    for kind in ("sqlite", "postgres"):
        async with contextlib.AsyncExitStack() as stack:
            actions = []
            for size in (100, RUNS):
                store = rig.store(kind)
                async with await rig.open(store) as runtime:
                    run_id = (await complete(runtime, rig.config(steps=1))).id
                await _copy(store, run_id, size)
                client = await stack.enter_async_context(await rig.open(store, worker=False))
                actions.append(await _actions(rig, client, client.run(run_id)))
            small, large = actions
            figures[kind] = {name: await medians_ms([small[name], large[name]], 40) for name in small}
            figures[kind] |= await _consume(client)
    return figures


async def _actions(rig: Rig, client: AgentRuntime, run: Run) -> dict[str, Action]:
    agents = [await client.create_agent(rig.config()) for _ in range(41)]

    async def replay() -> None:
        assert len([event async for event in run.observe()]) >= 10

    return {
        "start": lambda: client.start(agents.pop(), "go"),
        "snapshot": run.snapshot,
        "list page": client.list_runs,
        "list by state": partial(client.list_runs, states=["queued"], limit=20),
        "observe": replay,
    }


async def _consume(client: AgentRuntime) -> dict:
    count = 0

    async def on_event(event: object) -> None:
        nonlocal count
        count += 1

    began = time.perf_counter()
    await (await client.consume(consumer_id="bench", on_event=on_event)).caught_up()
    return {"events": count, "consumed a second": round(count / (time.perf_counter() - began))}


async def _copy(store: str, run_id: str, last: int) -> None:
    engine = locate(store).engine(reading=False)
    async with engine.connect() as connection:
        agent_id = await connection.scalar(sa.select(schema.runs.c.agent_id).where(schema.runs.c.id == run_id))
        originals = {
            schema.agents: (schema.agents.c.id == agent_id, schema.agents.c.number),
            schema.runs: (schema.runs.c.id == run_id, schema.runs.c.number),
            schema.messages: (schema.messages.c.agent_id == agent_id, schema.messages.c.seq),
            schema.journal: (schema.journal.c.run_id == run_id, schema.journal.c.ordinal),
        }
        bodies = await connection.scalars(sa.select(schema.journal.c.body).where(schema.journal.c.run_id == run_id))
        ids = {run_id, agent_id, *re.findall(r"(?:msg|call)_[0-9a-f]{24}", " ".join(bodies))}
        for start in range(1, last + 1, 5000):
            numbers = sa.select(sa.literal_column(str(start)).label("n")).cte(recursive=True)
            numbers = numbers.union_all(sa.select(numbers.c.n + 1).where(numbers.c.n < min(start + 4999, last)))
            for table, (rows, order) in originals.items():
                columns = [column for column in table.c if column is not table.autoincrement_column]
                copies = sa.select(*(_renamed(column, numbers.c.n, ids) for column in columns))
                copies = copies.join_from(numbers, table, rows).order_by(numbers.c.n, order)
                await connection.execute(table.insert().from_select(columns, copies))
            await connection.commit()
        await connection.execute(sa.text("ANALYZE") if engine.name == "postgresql" else sa.select(1))
        await connection.commit()
    await engine.dispose()


def _renamed(column: sa.Column, number: sa.ColumnElement, ids: set[str]) -> sa.ColumnElement:
    """Every id in it gets the copy's number, scattered as real ids are."""
    if not isinstance(column.type, sa.Text) or column.name in ("kind", "state"):
        return column
    mark, value = sa.cast(sa.cast(number, sa.BigInteger) * 7919 % 1_000_003, sa.Text), column
    for id in ids:
        value = sa.func.replace(value, id, sa.literal(id.partition("_")[0] + "_") + mark + id[-12:])
    return value
