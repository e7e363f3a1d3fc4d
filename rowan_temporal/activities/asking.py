"""Getting an answer from an Agent's models: falling back, trying again, and deciding to wait.

A step tries each model in turn, and after a short pause all of them again. It never sleeps for long, since that would
hold a worker. It tells the workflow how long to wait instead.
"""

import asyncio
import dataclasses
import random
from collections.abc import Sequence

from ..domain.boundaries import Failure
from ..domain.change import Change
from ..domain.config import ModelConfig
from ..domain.runs import RunRecord
from ..domain.steps import Outage, Unavailable
from ..providers import Endpoint, ModelError, ModelRequest
from . import withholding
from .finishing import Answer, NoAnswer, finished_answer
from .streaming import Exchange
from .workbench import Workbench

QUICK_RETRIES = 4
UNKNOWN_URL_RETRIES = 2
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 4.0
"""Any longer delay is a workflow's timer."""
SHORTEST_WAIT = 4.0
LONGEST_WAIT = 60.0

Problem = ModelError | NoAnswer


@dataclasses.dataclass(frozen=True)
class Wait:
    """No model can answer now, and one of them is worth waiting for."""

    reason: str
    result: Unavailable

    def record(self, change: Change) -> Unavailable:
        if not change.run.ending:
            change.block(self.reason, retry_at=change.now + self.result.seconds)
        return self.result


async def ask_models(
    exchange: Exchange, endpoints: Sequence[Endpoint], request: ModelRequest, outage: Outage | None, branch: str
) -> Answer | Wait | Problem:
    """`outage` is the wait that this call has had already. Text that a cancel cuts short is kept in `branch`."""
    outcome: Answer | Wait | Problem
    try:
        outcome = await exchange.attend(_ask_in_rounds(exchange, endpoints, request, outage), branch)
    except (ModelError, NoAnswer) as problem:
        outcome = problem
    if outage or isinstance(outcome, Wait):
        await _show_on_parents(exchange.step.bench, exchange.run, outcome if isinstance(outcome, Wait) else None)
    return outcome


async def _ask_in_rounds(
    exchange: Exchange, endpoints: Sequence[Endpoint], request: ModelRequest, outage: Outage | None
) -> Answer | Wait:
    attempts, waited = (outage.attempts, outage.waited) if outage else (0, 0.0)
    bench, hopeful, problems = exchange.step.bench, list(range(len(endpoints))), dict[int, Problem]()
    while True:
        attempts += 1
        delays: dict[int, float] = {}
        for index in hopeful:
            try:
                return await _ask(exchange, endpoints, index, request)
            except (ModelError, NoAnswer) as problem:
                if not _leaves_hope(problem, is_first=index == 0):
                    raise
                problems[index] = problem
            if index != hopeful[-1]:
                exchange.abandon(str(problems[index]))
            if (delay := await _delay(bench, endpoints[index], problems[index], attempts, waited)) is not None:
                delays[index] = delay
        if not delays:
            raise _final(list(problems.values()), attempts, waited)

        hopeful, soonest = list(delays), min(delays, key=delays.__getitem__)
        delay, why = delays[soonest], str(problems[soonest])
        exchange.abandon(why, delay)
        if waited or attempts > QUICK_RETRIES or delay > LONGEST_PAUSE:
            result = Unavailable(seconds=delay, outage=Outage(attempts=attempts, waited=waited + delay))
            return Wait(f"Waiting for the model, and trying again by itself. {why}", result)
        await asyncio.sleep(delay)


async def _ask(exchange: Exchange, endpoints: Sequence[Endpoint], index: int, request: ModelRequest) -> Answer:
    """One model's answer. If its server refuses the conversation, try it without the likely causes."""
    endpoint = endpoints[index]
    try:
        return await finished_answer(exchange, endpoint, request)
    except (ModelError, NoAnswer) as problem:
        has_stand_in = index < len(endpoints) - 1
        if not _is_unacceptable(problem) or (is_refusal(problem) and has_stand_in):
            raise
        first = problem

    for withheld in withholding.trials(request.turns, exchange.run, by_server=isinstance(first, ModelError)):
        exchange.abandon(str(first))
        turns = withholding.without(request.turns, withheld)
        try:
            answer = await finished_answer(exchange, endpoint, dataclasses.replace(request, turns=turns))
        except (ModelError, NoAnswer) as problem:
            if not _is_unacceptable(problem):
                raise
        else:
            # What only a stand-in refuses is not kept from the Agent's own model.
            return dataclasses.replace(answer, withheld=withheld if index == 0 else {})
    raise first


def is_refusal(problem: Problem) -> bool:
    return failure_of(problem).code == "model_refused"


def _is_unacceptable(problem: Problem) -> bool:
    """Whether something in the conversation may be its cause."""
    return is_refusal(problem) or (isinstance(problem, ModelError) and problem.kind == "rejected")


def _is_outage(problem: Problem) -> bool:
    return isinstance(problem, ModelError) and problem.kind in ("transient", "unreachable", "malformed")


def _leaves_hope(problem: Problem, *, is_first: bool) -> bool:
    """Whether to go on with the other models. A stand-in's wrong setting must not end the wait for the first."""
    if isinstance(problem, ModelError) and problem.kind == "overflow":
        return False
    if isinstance(problem, NoAnswer) and problem.failure.code == "limit_exceeded":
        return False
    return _is_outage(problem) or is_refusal(problem) or not is_first


async def _delay(bench: Workbench, endpoint: Endpoint, problem: Problem, attempts: int, waited: float) -> float | None:
    """Seconds until this model is worth another attempt, or `None` if it is not."""
    config = endpoint.config
    if not (isinstance(problem, ModelError) and _is_outage(problem)):
        return None
    if config.max_retries is not None and attempts > config.max_retries:
        return None
    is_known = await bench.known_urls.has(endpoint.address)
    quick_retries = UNKNOWN_URL_RETRIES if problem.kind == "unreachable" and not is_known else QUICK_RETRIES
    if not waited and attempts <= quick_retries and (problem.retry_after or 0) <= LONGEST_PAUSE:
        pause = FIRST_PAUSE * 2.0 ** (attempts - 1) * random.uniform(0.75, 1)
        return pause if problem.retry_after is None else problem.retry_after
    if not is_known or (problem.kind == "malformed" and config.max_retries is None):
        return None
    return _wait(config, problem.retry_after, waited)


def _wait(config: ModelConfig, retry_after: float | None, waited: float) -> float | None:
    """Waits are spread, so that the Runs of one outage do not all come back at once."""
    left = config.retry_for - waited
    if left <= 0:
        return None
    # After some hours the waits grow again, which keeps the workflow's history short.
    backoff = max(min(max(waited / 2, SHORTEST_WAIT), LONGEST_WAIT), waited / 100)
    if retry_after is None:
        return min(backoff * random.uniform(0.5, 1), left)
    return min(retry_after + backoff * random.uniform(0.1, 0.5), left)


def _final(problems: list[Problem], attempts: int, waited: float) -> Problem:
    """The first model's problem decides the code, and the message has every model's."""
    if len(problems) == 1 and not waited:
        return problems[0]
    message = " Then: ".join(map(str, problems))
    if waited:
        message = f"No model answered in {attempts} tries and {waited:.0f} s of waiting (model.retry_for). {message}"
    last = problems[-1]
    remains = last.remains if isinstance(last, NoAnswer) else None
    return NoAnswer(failure_of(problems[0]).code, message, remains)


def failure_of(problem: Problem) -> Failure:
    if isinstance(problem, NoAnswer):
        return problem.failure
    match problem.kind:
        case "config":
            return Failure(code="configuration_unavailable", message=str(problem))
        case "overflow":
            return Failure(code="limit_exceeded", message=f"Compaction could not make room. {problem}")
        case "filtered":
            return Failure(code="model_refused", message=str(problem))
    return Failure(code="execution_failed", message=str(problem))


async def _show_on_parents(bench: Workbench, run: RunRecord, wait: Wait | None) -> None:
    """A Run whose sub-agent waits for a model is waiting too. `None` says that the wait is over."""

    def edit(change: Change) -> RunRecord:
        if wait:
            wait.record(change)
        elif change.run.retry_at is not None:
            change.block(None)
        return change.run

    while run.parent:
        run = await bench.runs.change(run.parent, edit)
