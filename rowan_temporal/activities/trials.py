"""Finding what a server refuses in a conversation, by asking again without it.

Servers word their refusals in many ways, and some only answer 403 or 500. So their words are not read for the cause.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

from ..domain.messages import ImagePart, Message, Part, ToolResultPart, Withheld
from ..domain.runs import RunRecord
from ..providers import Endpoint, ModelError, ModelRequest, Turn
from .finishing import Answer, NoAnswer, Problem, finished_answer, is_refusal
from .streaming import Exchange
from .withholding import still_sent, unanswered, whole, without


@dataclasses.dataclass(frozen=True)
class Question:
    """A conversation, and how to make a request of it."""

    turns: Sequence[Turn]
    request_for: Callable[[Sequence[Turn]], ModelRequest]
    refused_images: Mapping[str, dict[int, Withheld]] = dataclasses.field(default_factory=dict)
    """By a model's origin, the messages whose images its server is known to refuse."""
    whole_conversation: Sequence[Turn] | None = None
    """Set for a summary, whose `turns` are only the oldest ones, and are sent without their images."""


async def answer_despite_refusal(
    exchange: Exchange, endpoint: Endpoint, question: Question, *, has_fallback: bool, suspects_500: bool
) -> Answer:
    """One model's answer, if need be to the conversation without what its server refuses."""
    turns = without(question.turns, question.refused_images.get(endpoint.origin, {}))

    async def answer_without(withheld: dict[int, Withheld]) -> Answer | Problem:
        """It raises any problem that the conversation cannot be the cause of."""
        try:
            answer = await finished_answer(exchange, endpoint, question.request_for(without(turns, withheld)))
        except (ModelError, NoAnswer) as problem:
            if _is_unacceptable(problem) or _status(problem) == 403 or (suspects_500 and _status(problem) == 500):
                return problem
            raise
        return dataclasses.replace(answer, withheld=withheld)

    problem = await answer_without({})
    if isinstance(problem, Answer):
        return problem
    if is_refusal(problem) and has_fallback:
        raise problem

    for withheld in _trials(turns, question.whole_conversation, exchange.run, problem):
        exchange.abandon(str(problem))
        answer = await answer_without(withheld)
        if not isinstance(answer, Answer):
            continue
        if _is_unacceptable(problem) and "all" not in withheld.values():
            return answer
        # The server may simply have recovered, and then nothing must be kept from the model.
        exchange.abandon("The whole conversation is tried once more.")
        if isinstance(full_answer := await answer_without({}), Answer):
            return full_answer
        exchange.abandon(str(problem))
        return dataclasses.replace(answer, message_id=exchange.message_id)
    raise problem


def _is_unacceptable(problem: Problem) -> bool:
    """Whether the server says that something is wrong with the request."""
    return is_refusal(problem) or (isinstance(problem, ModelError) and problem.kind == "rejected")


def _status(problem: Problem) -> int | None:
    return problem.status if isinstance(problem, ModelError) else None


def _trials(
    turns: Sequence[Turn], whole_conversation: Sequence[Turn] | None, run: RunRecord, problem: Problem
) -> list[dict[int, Withheld]]:
    """What to try leaving out, from least to most.

    Text is left out only of Runs that have ended, and only if the last of them got no answer either.
    """
    messages, recent = [turn.message for turn in turns], unanswered(whole_conversation or turns)
    leftovers = [message for message in recent if 0 < message.seq <= run.first_seq]
    earlier = [message for message in messages if message.seq <= run.first_seq or message.kind == "summary"]

    steps: list[dict[int, Withheld]] = []
    if whole_conversation is None and isinstance(problem, ModelError):
        steps += [_images(recent), _images(messages)] if _is_unacceptable(problem) else [_images(leftovers)]
    if leftovers:
        steps.append(whole(still_sent(leftovers)))
        if _is_unacceptable(problem) or _status(problem) != 500:  # That is far more often an outage.
            answered = [message for message in earlier if message.origin and message.stop != "refusal"]
            runs = {message.run_id for message in (*answered[-1:], *leftovers)}
            steps += [whole(message for message in earlier if message.run_id in runs), whole(earlier)]
    sent = {message.seq for message in messages}
    return [step for at, step in enumerate(steps) if sent & step.keys() and step not in steps[:at]]


def _images(messages: Iterable[Message]) -> dict[int, Withheld]:
    def has_image(part: Part) -> bool:
        return isinstance(part, ImagePart) or (isinstance(part, ToolResultPart) and bool(part.images))

    return {message.seq: "images" for message in messages if any(map(has_image, message.content))}
