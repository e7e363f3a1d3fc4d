"""How a reply ended decides what happens next. This is the one place that decides it, for every caller of a model.

| the reply                 | what happens                                        |
|---------------------------|-----------------------------------------------------|
| finished, or calls a tool | It is the answer.                                   |
| refused or filtered       | There is no answer.                                 |
| cut by a token limit      | The model is asked to go on, and the parts joined.  |
| empty, or only thinking   | The model is asked again.                           |
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeGuard

from ..domain.boundaries import Failure, FailureCode
from ..domain.messages import Message, Part, TextPart, ToolCallPart, Usage, Withheld, acts
from ..providers import Endpoint, ModelError, ModelRequest, Reply, Turn
from .streaming import Exchange

MAX_ASKS = 4
_TELLING_CHARS = 40

_GO_ON = (
    "Your reply was cut off by the token limit. Go on from exactly where it stopped, even if that is in the middle of "
    "a word. Repeat nothing, and do not comment on the break."
)
_THINK_LESS = "You reached the token limit before you had written any reply. Think less, and reply now."
_SUMMARY_TOO_LONG = "A summary's max_tokens is set by the context window. Give the compact phase another model."
_SAY_SOMETHING = "Your reply was empty. Reply now."
_NO_TOOLS = "No tool can be called now. Reply with text alone."

ReplyEnding = Literal["finished", "refused", "cut", "empty"]


@dataclass(frozen=True)
class Answer:
    """What a model said, as it is to be stored."""

    message_id: str
    reply: Reply
    origin: str
    withheld: dict[int, Withheld] = field(default_factory=dict)
    """What had to be left out of the conversation before the server would take it."""

    @property
    def text(self) -> str:
        return _text(self.reply.content)

    @property
    def has_calls(self) -> bool:
        return _has_calls(self.reply)

    def as_fallback(self) -> "Answer":
        """Messages that only a fallback or a phase's model refuses are not kept from the Agent's own."""
        return dataclasses.replace(self, withheld={}) if "all" in self.withheld.values() else self


class NoAnswer(Exception):
    """A model gave nothing that could complete a Run."""

    def __init__(self, code: FailureCode, message: str, partial: Answer | None = None) -> None:
        super().__init__(message)
        self.failure = Failure(code=code, message=message)
        self.partial = partial
        """What it did say, such as the words of its refusal."""


Problem = ModelError | NoAnswer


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


def is_refusal(problem: Problem) -> bool:
    return failure_of(problem).code == "model_refused"


def is_outage(problem: Problem) -> TypeGuard[ModelError]:
    return isinstance(problem, ModelError) and problem.kind in ("transient", "unreachable", "malformed")


async def finished_answer(exchange: Exchange, endpoint: Endpoint, request: ModelRequest) -> Answer:
    """Raises `NoAnswer`, or the `ModelError` of an attempt."""
    model = f"{endpoint.config.provider}/{endpoint.config.id}"
    parts = exchange.resume_unfinished(endpoint.origin)
    sent = _going_on(request, parts, endpoint.origin) if parts else request
    was_cut, last_problem = False, ""

    def so_far(last: Reply) -> Answer:
        return Answer(exchange.message_id, _joined([*parts, last]), endpoint.origin)

    for _ in range(MAX_ASKS):
        if exchange.spent and (limit := exchange.exhausted()):
            raise NoAnswer("limit_exceeded", limit)
        try:
            reply = await exchange.attempt(endpoint, sent)
        except ModelError as error:
            if parts and is_outage(error):
                exchange.keep_unfinished(endpoint.origin, _joined(parts, "length"))
            if error.kind != "bad_call":
                raise
            parts, was_cut, last_problem = [], False, f"its tool calls were not valid. {error}"
            exchange.abandon(str(error))
            sent = _followed_by(request, f"Your tool call was not valid, and did not run: {error.said}\nTry again.")
            continue
        if exchange.run.limits.max_cost is not None and reply.usage.cost is None:
            raise NoAnswer("limit_exceeded", _unknown_cost(model))

        if parts and _begins_afresh(reply, parts):
            parts = []
            exchange.abandon("The model began its reply afresh.")
        ending = ending_of(reply, may_call=request.allow_tools)
        if ending == "finished":
            return so_far(reply if request.allow_tools else _without_calls(reply))
        if ending == "refused":
            said = ": ".join(filter(None, [reply.reason, _text(reply.content).strip()[:1000]])) or "no reason given"
            raise NoAnswer("model_refused", f"{model} refused to answer ({said}).", so_far(_without_calls(reply)))

        was_cut, last_problem = bool(parts) or reply.stop == "length", "its replies were empty."
        if ending == "cut" or (parts and not _has_calls(reply)):
            parts.append(reply)
            sent = _going_on(request, parts, endpoint.origin)
        else:
            parts = []
            exchange.abandon("The reply had no answer in it.")
            advice = _NO_TOOLS if _has_calls(reply) else _THINK_LESS if was_cut else _SAY_SOMETHING
            if was_cut:  # The request's own limit is meant for its text, and thinking has used it up.
                request = dataclasses.replace(request, max_tokens=None)
            sent = _followed_by(request, advice)

    if was_cut:
        partial = Answer(exchange.message_id, _joined(parts, "length"), endpoint.origin) if parts else None
        message = f"{model} reached its token limit, and had not finished after {MAX_ASKS} tries."
        is_own_limit = request.max_tokens and request.max_tokens <= (endpoint.config.max_tokens or request.max_tokens)
        advice = _SUMMARY_TOO_LONG if is_own_limit else "Raise model.max_tokens."
        raise NoAnswer("limit_exceeded", f"{message} {advice}", partial)
    raise NoAnswer("execution_failed", f"{model} gave no answer in {MAX_ASKS} tries: {last_problem}")


def ending_of(reply: Reply, *, may_call: bool) -> ReplyEnding:
    if reply.stop == "refusal":
        return "refused"
    if may_call and _has_calls(reply):  # A call that was cut gets a result that says so.
        return "finished"
    if acts(reply.content) or _is_blank(_text(reply.content)):  # Text from before a call is no answer.
        return "empty"
    return "cut" if reply.stop == "length" else "finished"


def _begins_afresh(reply: Reply, parts: Sequence[Reply]) -> bool:
    """Some models answer the request to go on with the whole reply. Joined, its beginning would be there twice."""
    so_far = _text(_joined(parts).content).lstrip()
    beginning = so_far[:_TELLING_CHARS]
    is_telling = len(beginning) == _TELLING_CHARS and beginning not in so_far[1:]
    return is_telling and _text(reply.content).lstrip().startswith(beginning)


def _going_on(request: ModelRequest, parts: Sequence[Reply], origin: str) -> ModelRequest:
    # A server that enforces a schema would have the model begin the JSON afresh.
    return _followed_by(dataclasses.replace(request, output_schema=None), _GO_ON, _joined(parts), origin)


def _followed_by(request: ModelRequest, text: str, so_far: Reply | None = None, origin: str = "") -> ModelRequest:
    """The runtime's word to the model here is for this request alone, and is not stored."""
    said = [Message(id="so_far", role="assistant", content=so_far.content, origin=origin)] if so_far else []
    added = [*said, Message(id="again", role="user", content=[TextPart(text=text)], kind="note")]
    return dataclasses.replace(request, turns=[*request.turns, *map(Turn, added)])


def _joined(replies: Sequence[Reply], stop: Literal["length"] | None = None) -> Reply:
    """Its usage is that of one reply of this length, since the conversation's size is judged by it."""
    if len(replies) == 1 and stop is None:
        return replies[0]
    content: list[Part] = []
    for part in (part for reply in replies for part in reply.content):
        if isinstance(part, TextPart) and content and isinstance(content[-1], TextPart):
            content[-1] = TextPart(text=content[-1].text + part.text)
        else:
            content.append(part)
    total = sum((reply.usage for reply in replies), Usage())
    usage = replies[0].usage.model_copy(update={"output_tokens": total.output_tokens, "cost": total.cost})
    return dataclasses.replace(replies[-1], content=content, usage=usage, stop=stop or replies[-1].stop)


def _text(parts: Sequence[Part]) -> str:
    return "".join(part.text for part in parts if isinstance(part, TextPart))


def _is_blank(text: str) -> bool:
    return all(char.isspace() or not char.isprintable() for char in text)


def _has_calls(reply: Reply) -> bool:
    return any(isinstance(part, ToolCallPart) for part in reply.content)


def _without_calls(reply: Reply) -> Reply:
    return dataclasses.replace(reply, content=[part for part in reply.content if not isinstance(part, ToolCallPart)])


def _unknown_cost(model: str) -> str:
    return (
        f"limits.max_cost cannot be kept, since the cost of {model} is unknown: its server reports none, and it has "
        "no listed price or reports no usage. Use limits.max_tokens instead."
    )
