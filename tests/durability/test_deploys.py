import asyncio
import itertools
import signal
from collections import Counter

from tests.durability.rig import PATIENCE, endings
from tests.support import blocked_on, call_states, until

SCRIPT = "pay tip look+look put tip"


async def test_a_rolling_restart_under_load_fails_no_run_and_leaves_no_call_in_doubt(on_postgres):
    rig = on_postgres
    old = await asyncio.gather(*(rig.worker_process(slowest=1) for _ in range(2)))
    client, numbers, ended, rolling = await rig.client(), itertools.count(), {}, True

    async def keep_busy(kind):
        agent = await rig.agent(client, kind)
        while rolling:
            job = f"r{next(numbers)}"
            (ended[job],) = await endings(await client.start(agent, f"{kind} {job}: {SCRIPT}"))

    async def in_a_tool(worker):
        seen = len(rig.ledger.effects())
        await until(
            lambda: any((e["pid"], e["tool"]) == (worker.pid, "pay") for e in rig.ledger.effects()[seen:]), PATIENCE
        )

    async with asyncio.TaskGroup() as load:
        for kind in ["job"] * 6 + ["code"] * 2:
            load.create_task(keep_busy(kind))
        for worker in old:
            await in_a_tool(worker)
            worker.send(signal.SIGTERM)
            assert await worker.ended() == 0
            await rig.worker_process(slowest=1)
        rolling = False

    assert ended == {job: f"done {job}" for job in ended}
    executions = Counter(effect["effect"] for effect in rig.ledger.effects())
    assert (len(executions), set(executions.values())) == (6 * len(ended), {1})


async def test_a_quick_tool_goes_to_the_worker_that_has_its_code(on_sqlite):
    rig = on_sqlite
    loader = await rig.worker()
    await loader.close()
    lacking = await rig.worker(bootstrap=None)
    run = await rig.start(lacking, "job a: tip tip")
    assert "'tip'" in await blocked_on(run)

    capable = await rig.worker_process()
    assert await endings(run) == ["done a"]
    assert [effect["pid"] for effect in rig.ledger.effects()] == [capable.pid] * 2
    assert await call_states(run) == [("tip", "pending", "running", "completed")] * 2
