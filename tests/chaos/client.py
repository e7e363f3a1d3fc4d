"""A thin client that starts, steers, answers and cancels its share of the Runs. Its successor repeats its calls."""

import asyncio
import contextlib

from rowan_temporal import InteractionConflict, RunStateConflict
from tests.chaos.workload import workload
from tests.durability.app import agent_config
from tests.durability.client import open_client
from tests.durability.processes import insist, run_main


async def main(ledger, store, temporal, model, seed, runs, share, shares):
    runtime, _ = await open_client(store, temporal)
    ledger.add("ready")
    ended = {entry["job"] for entry in ledger.read("ended")}
    async with runtime, asyncio.TaskGroup() as group:
        for number, agent in list(enumerate(workload(seed, runs)))[share::shares]:
            while len(ledger.read("let_in")) <= number:
                await asyncio.sleep(0.05)
            if jobs := [job for job in agent.jobs if job.name not in ended]:
                group.create_task(tend_agent(runtime, ledger, model, agent, jobs))


async def tend_agent(runtime, ledger, model, agent, jobs):
    config = agent_config({**model, "context_window": agent.window}, agent.kind)
    agent_id = await insist(lambda: runtime.create_agent(config, idempotency_key=agent.name))

    async def start(job):
        run = await insist(lambda: runtime.start(agent_id, job.text, idempotency_key=job.name))
        ledger.add("accepted", job=job.name, run=run.id, agent=agent_id)
        return run

    for job, run in [(job, await start(job)) for job in jobs]:
        await asyncio.gather(steer(run, ledger, job), cancel(run, job), answer(run, job))
        ledger.add("ended", job=job.name)


async def steer(run, ledger, job):
    for text in job.steering:
        await asyncio.sleep(0.1)
        with contextlib.suppress(RunStateConflict):
            await insist(lambda text=text: run.steer(text, idempotency_key=text))
            ledger.add("steered", text=text)


async def cancel(run, job):
    if job.cancel_after is not None:
        await asyncio.sleep(job.cancel_after)
        await insist(run.cancel)


async def answer(run, job):
    while (boundary := await insist(run.wait)).type == "input_required":
        for question in boundary.interactions:
            with contextlib.suppress(InteractionConflict):  # The Run is ending.
                await insist(lambda question=question: run.respond_interaction(question.id, job.approves))
        await asyncio.sleep(0.05)


if __name__ == "__main__":
    run_main(main)
