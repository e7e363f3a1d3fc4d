"""Getting an answer from an Agent's models: falling back, trying again, and deciding to wait.

A step tries each model in turn, and after a short pause all of them again. It never sleeps for long, since that would
hold a worker. It tells the workflow how long to wait instead.
"""

import asyncio
import dataclasses
import random
import time
from collections.abc import Sequence

from ..domain.change import Change
from ..domain.config import ModelConfig
from ..domain.runs import RunRecord
from ..domain.steps import Outage, Unavailable
from ..providers import Endpoint, ModelError
from .finishing import Answer, NoAnswer, Problem, failure_of, is_outage, is_refusal
from .streaming import Exchange
from .trials import Question, answer_despite_refusal
from .workbench import Workbench

QUICK_RETRIES = 4
UNKNOWN_URL_RETRIES = 2
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 4.0
"""Any longer delay is a workflow's timer."""
SHORTEST_WAIT = 4.0
LONGEST_WAIT = 60.0
SLOW_FAILURE = 4.0
LONGEST_DEMOTION = 3600.0


@dataclasses.dataclass(frozen=True)
class Postponed:
    """No model can answer now, and one of them is worth waiting for."""

    reason: str
    result: Unavailable

    def show(self, change: Change) -> None:
        if not change.run.ending:
            change.block(self.reason, retry_at=change.now + self.result.seconds)

    def record(self, exchange: Exchange, change: Change) -> Unavailable:
        self.show(change)
        outage = self.result.outage.model_copy(update={"unfinished": exchange.store_unfinished(change)})
        return self.result.model_copy(update={"outage": outage})


async def ask_models(
    exchange: Exchange, endpoints: Sequence[Endpoint], question: Question, outage: Outage | None, branch: str
) -> Answer | Postponed | Problem:
    """`outage` is the wait that this call has had already. Text that a cancel cuts short is kept in `branch`."""
    if outage and outage.unfinished:
        await exchange.load_unfinished(outage.unfinished)
    outcome: Answer | Postponed | Problem
    try:
        outcome = await exchange.attend(_Rounds(exchange, endpoints, question, outage).run(), branch)
    except (ModelError, NoAnswer) as problem:
        outcome = problem
    if outage or isinstance(outcome, Postponed):
        await _show_on_parents(exchange.step.bench, exchange.run, outcome if isinstance(outcome, Postponed) else None)
    return outcome


class _Rounds:
    """One step's tries. A round asks each model that may still answer, and models are known by their position."""

    def __init__(
        self, exchange: Exchange, endpoints: Sequence[Endpoint], question: Question, outage: Outage | None
    ) -> None:
        self._exchange, self._endpoints, self._question = exchange, endpoints, question
        self._bench, self._began = exchange.step.bench, time.monotonic()
        self._has_waited = outage is not None
        self._earlier = outage or Outage(attempts=0, waited=0)
        self._attempts, self._garbled = self._earlier.attempts, self._earlier.garbled
        self._problems: dict[int, Problem] = {
            index: NoAnswer(failure.code, failure.message) for index, failure in self._earlier.given_up.items()
        }

    async def run(self) -> Answer | Postponed:
        worth_asking = [index for index in range(len(self._endpoints)) if index not in self._problems]
        while True:
            if answer := await self._round(worth_asking):
                return answer
            delays = {index: delay for index in worth_asking if (delay := await self._delay(index)) is not None}
            if not delays:
                raise self._final_problem()

            worth_asking, soonest = list(delays), min(delays, key=delays.__getitem__)
            delay, why = delays[soonest], str(self._problems[soonest])
            self._exchange.abandon(why, delay)
            if self._has_waited or self._attempts > QUICK_RETRIES or delay > LONGEST_PAUSE:
                result = Unavailable(seconds=delay, outage=self._outage(delay, worth_asking))
                return Postponed(f"Waiting for the model, and trying again by itself. {why}", result)
            await asyncio.sleep(delay)

    async def _round(self, indexes: list[int]) -> Answer | None:
        self._attempts += 1
        order = sorted(indexes, key=self._is_demoted)
        for index in order:
            began = time.monotonic()
            try:
                return await self._ask(index)
            except (ModelError, NoAnswer) as problem:
                # Only the first model's settings and limits fail the Run. A fallback's must not end the wait for it.
                if index == 0 and not (is_outage(problem) or is_refusal(problem)):
                    raise
                self._problems[index] = problem
                self._demote(index, problem, time.monotonic() - began)
            if index != order[-1]:
                self._exchange.abandon(str(self._problems[index]))
        self._garbled = self._garbled + 1 if any(_is_garbled(self._problems[index]) for index in order) else 0
        return None

    async def _ask(self, index: int) -> Answer:
        endpoint, has_fallback = self._endpoints[index], index < len(self._endpoints) - 1
        retries = QUICK_RETRIES if endpoint.config.max_retries is None else endpoint.config.max_retries
        is_last_quick_try = self._attempts == min(retries, QUICK_RETRIES) + 1
        answer = await answer_despite_refusal(
            self._exchange, endpoint, self._question, has_fallback=has_fallback, suspects_500=is_last_quick_try
        )
        return answer if index == 0 else answer.as_fallback()

    def _demote(self, index: int, problem: Problem, seconds: float) -> None:
        """A model that hangs, or asks to be left alone, is for a while tried after the others."""
        endpoint = self._endpoints[index]
        if is_outage(problem):
            was_slow = seconds >= min(SLOW_FAILURE, endpoint.config.timeout)
            period = min(max(problem.retry_after or 0, 10 * seconds if was_slow else 0), LONGEST_DEMOTION)
            self._bench.demoted_until.put((endpoint.origin, endpoint.key), time.monotonic() + period)

    def _is_demoted(self, index: int) -> bool:
        endpoint = self._endpoints[index]
        return time.monotonic() < (self._bench.demoted_until.get((endpoint.origin, endpoint.key)) or 0)

    async def _delay(self, index: int) -> float | None:
        """Seconds until this model is worth another attempt, or `None` if it is not."""
        endpoint, problem, attempts = self._endpoints[index], self._problems[index], self._attempts
        config = endpoint.config
        if not is_outage(problem):
            return None
        if config.max_retries is not None and attempts > config.max_retries:
            return None
        is_known = await self._bench.known_urls.has(endpoint.address)
        quick_retries = UNKNOWN_URL_RETRIES if problem.kind == "unreachable" and not is_known else QUICK_RETRIES
        if not self._has_waited and attempts <= quick_retries and (problem.retry_after or 0) <= LONGEST_PAUSE:
            pause = FIRST_PAUSE * 2.0 ** (attempts - 1) * random.uniform(0.75, 1)
            return pause if problem.retry_after is None else problem.retry_after
        stays_garbled = _is_garbled(problem) and self._garbled > QUICK_RETRIES and config.max_retries is None
        if not is_known or stays_garbled:
            return None
        return _wait(config, problem.retry_after, self._waited())

    def _waited(self) -> float:
        return self._earlier.waited + time.monotonic() - self._began

    def _outage(self, delay: float, worth_asking: list[int]) -> Outage:
        failures = {index: failure_of(problem) for index, problem in self._problems.items()}
        given_up = {
            index: failure.model_copy(update={"message": failure.message[:500]})
            for index, failure in failures.items()
            if index not in worth_asking
        }
        return Outage(attempts=self._attempts, waited=self._waited() + delay, garbled=self._garbled, given_up=given_up)

    def _final_problem(self) -> Problem:
        """The first model's problem decides the code, and the message has every model's."""
        problems = [problem for _, problem in sorted(self._problems.items())]
        has_waited = self._has_waited or any(
            is_outage(problem) and self._waited() >= self._endpoints[index].config.retry_for
            for index, problem in self._problems.items()
        )
        if len(problems) == 1 and not has_waited:
            return problems[0]
        message = " Then: ".join(map(str, problems))
        if has_waited:
            tried = f"{self._attempts} tries and {self._waited():.0f} s of waiting (model.retry_for)"
            message = f"No model answered in {tried}. {message}"
        partial = problems[-1].partial if isinstance(problems[-1], NoAnswer) else None
        return NoAnswer(failure_of(problems[0]).code, message, partial)


def _is_garbled(problem: Problem) -> bool:
    return isinstance(problem, ModelError) and problem.kind == "malformed"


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


async def _show_on_parents(bench: Workbench, run: RunRecord, postponed: Postponed | None) -> None:
    """A Run whose sub-agent waits for a model is waiting too. `None` says that the wait is over."""

    def edit(change: Change) -> RunRecord:
        if postponed:
            postponed.show(change)
        elif change.run.retry_at is not None:
            change.block(None)
        return change.run

    while run.parent:
        run = await bench.runs.change(run.parent, edit)
