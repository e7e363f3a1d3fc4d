"""A thin client that starts, steers, answers and cancels its share of the Runs. Its successor repeats its calls."""

import asyncio
import contextlib

from rowan_temporal import RunStateConflict
from tests.chaos.person import Person
from tests.chaos.workload import follow_up, workload
from tests.durability.app import agent_config
from tests.durability.client import open_client
from tests.durability.processes import insist, run_main

MAX_FOLLOW_UPS = 3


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
    config["on_indeterminate"] = agent.on_indeterminate
    agent_id = await insist(lambda: runtime.create_agent(config, idempotency_key=agent.name))
    person = Person(runtime, ledger)

    async def start(job):
        run = await insist(lambda: runtime.start(agent_id, job.text, idempotency_key=job.name))
        ledger.add("accepted", job=job.name, run=run.id, agent=agent_id)
        return run

    async def tend(job, run):
        await asyncio.gather(steer(run, ledger, job), cancel(run, job), person.answer_until_it_ends(run, job))
        ledger.add("doubts", job=job.name, words=await person.review(run))

    for job, run in [(job, await start(job)) for job in jobs]:
        await tend(job, run)
        if job is not jobs[-1]:
            ledger.add("ended", job=job.name)
    earlier = agent.jobs
    for number in range(MAX_FOLLOW_UPS):
        if job := next_follow_up(ledger, agent, f"{agent.name}-again{number}", earlier):
            await tend(job, await start(job))
            earlier = [job]
        else:
            break
    ledger.add("ended", job=jobs[-1].name)  # Only now, so that a successor takes up the follow-ups.


def next_follow_up(ledger, agent, name, earlier):
    """A code phase is told what to repeat. A model finds that in its conversation."""
    for entry in ledger.read("follow_ups"):
        if entry["name"] == name:
            return follow_up(name, entry["text"])
    left_by = {entry["job"]: entry["words"] for entry in ledger.read("doubts")}
    words = [word for job in earlier for word in left_by[job.name]]
    if not words:
        return None
    text = f"{agent.kind} {name}: {' '.join(words) if agent.kind == 'code' else 'look'}"
    ledger.add("follow_ups", name=name, text=text)
    return follow_up(name, text)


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


if __name__ == "__main__":
    run_main(main)
