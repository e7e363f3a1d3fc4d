"""The seeded workload. Every process derives the same one."""

import random
from dataclasses import dataclass

STEPS = {
    "pay": 4,
    "book": 3,
    "wire": 1.5,
    "tip": 4,
    "put": 2,
    "look": 1,
    "look+look": 1,
    "tip+pay": 1,
    "refund": 1.2,
    "helper": 0.5,
    "cashier": 0.3,
    "broker": 0.7,
}


@dataclass(frozen=True)
class Job:
    name: str
    text: str
    steering: list[str]
    cancel_after: float | None
    approves: bool


@dataclass(frozen=True)
class Agent:
    name: str
    kind: str
    window: int
    on_indeterminate: str
    jobs: list[Job]


def workload(seed, runs):
    rng, agents, made = random.Random(seed), [], 0
    while made < runs:
        kind, count = "code" if rng.random() < 0.2 else "job", min(rng.randint(2, 6), runs - made)
        jobs = [_job(rng, kind, f"r{made + n}") for n in range(count)]
        window, on_indeterminate = rng.choice([2200, 128_000, 128_000]), rng.choice(["fail", "fail", "ask"])
        agents.append(Agent(f"a{len(agents)}", kind, window, on_indeterminate, jobs))
        made += count
    return agents


def follow_up(name, text):
    """A Run that a client adds, so that an Agent's last doubts are asked about again too."""
    return Job(name=name, text=text, steering=[], cancel_after=None, approves=True)


def _job(rng, kind, name):
    steps = {**STEPS, "ask": 3} if kind == "code" else STEPS
    script = rng.choices(list(steps), list(steps.values()), k=8 if rng.random() < 0.05 else rng.randint(1, 3))
    return Job(
        name=name,
        text=f"{kind} {name}: {' '.join(script)}",
        steering=[f"steer {name} {n}" for n in range(rng.choice([0] * 8 + [1, 2]))],
        cancel_after=rng.random() if rng.random() < 0.08 else None,
        approves=rng.random() < 0.8,
    )
