"""What the workflow asks of activities, and what they answer. All of it enters history, so it holds references."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from .boundaries import Failure, RunState
from .calls import ToolResult
from .config import Placement
from .interactions import Interaction
from .output_types import TypeRef
from .records import Record, Strict, tag
from .resources import AgentDefinition
from .runs import CodeRef

WORKFLOW = "RowanRun"
ANSWER_SIGNAL = "respond_interaction"
WAKE_SIGNAL = "wake"

Redact = Callable[[Any], Any]


class Decision(Strict):
    phase: str
    reason: str | None = None
    payload: Any = None


class PhaseOutput(Strict):
    """What a code phase returns. `route` is a phase's name or a decision, or several to run in parallel."""

    message: str | None = None
    route: str | Decision | list[str | Decision] | None = None
    payload: Any = None


class BranchResult(Record):
    phase: str
    message: str | None = None
    payload: Any = None
    error: str | None = None


class PhaseEnd(BranchResult):
    """How a phase ended. A Markdown phase's text stays in the store."""

    message_id: str | None = None
    decisions: list[Decision] = Field(default_factory=list)
    instruction: str | None = None

    def redacted(self, redact: Redact) -> Self:
        return self.model_copy(update={"error": redact(self.error)}) if self.error else self


class PhasePlan(Record):
    target: str | None = None
    code: bool = False
    isolated: bool = False
    model: str | None = None


class Plan(Record):
    """What the workflow needs of the snapshot. `stop` is in `phases` only if the host replaced it."""

    entry: str
    phases: dict[str, PhasePlan]
    placement: Placement
    model: str
    max_steps: int
    parent: str | None = None

    def has_code(self, phase: str) -> bool:
        return phase in self.phases and self.phases[phase].code


# Requests


class Request(Record):
    activity: ClassVar[str]
    stays_local: bool = False
    """As a local activity, it is not made regular however long it takes."""

    def redacted(self, redact: Redact) -> Self:
        """Without any credential in the words that a code phase gave it, for a person or in an error."""
        return self


class InPhase(Request):
    phase: str
    branch: str = ""
    isolated: bool = False
    code_calls: int = 0
    """The position's, as the request is sent. It is no part of the step's id."""


class Begin(Request):
    activity = "rowan.begin"


class Enter(InPhase):
    activity = "rowan.enter"
    payload: Any = None
    brief: str | None = None
    """What the phase that routed here wants done."""
    after: PhaseEnd | None = None
    joined: list[PhaseEnd] = Field(default_factory=list)
    resumes: bool = False
    """The same visit goes on, after a `suspend`."""
    budget: int | None = None

    def redacted(self, redact: Redact) -> Self:
        return self.model_copy(update={"joined": [end.redacted(redact) for end in self.joined]})


class Leave(Request):
    """Before parallel branches. Otherwise the next `Enter` or `Finish` does this work."""

    activity = "rowan.leave"
    after: PhaseEnd


class Outage(Record):
    """How long one model call has been put off so far."""

    attempts: int
    waited: float
    """Seconds, in attempts and on the workflow's timers."""
    garbled: int = 0
    """How many attempts in a row got a stream that was not valid."""
    given_up: dict[int, Failure] = Field(default_factory=dict)
    """By position, the models that are not worth asking again."""
    unfinished: str | None = None
    """The message that holds a cut reply, whose rest is still to be asked for."""


class CallModel(InPhase):
    activity = "rowan.model"
    turn: int = 0
    last: bool = False
    """A reply without calls ends the Run."""
    closing: bool = False
    """The phases are over, and tools are off."""
    compacted: int = 0
    """How often the conversation was compacted for this call."""
    prompt: str | None = None
    """From a code phase. The exchange stays out of the conversation."""
    output_schema: dict[str, Any] | None = None
    for_pydantic: bool = False
    """Whether that schema was made from a type, in which a plain `number` is a float."""
    aside: str | None = None
    """The branch of that exchange."""
    outage: Outage | None = None


class Compact(InPhase):
    activity = "rowan.compact"
    budget: int | None = None
    """The tokens that a request may hold, if fewer than the model's window."""
    summary: str | None = None
    """From a code phase that replaces `compact`."""
    outage: Outage | None = None


class Delegation(Record):
    definition: AgentDefinition | None = None
    tools: list[str] | None = None
    output_schema: dict[str, Any] | None = None
    output_type: TypeRef | None = None
    """It differs between processes, so it is no part of any id."""


class CallTool(InPhase):
    activity = "rowan.tool"
    call_id: str
    name: str | None = None
    """With `args`, from a code phase, whose calls are not in the store yet."""
    args: dict[str, Any] = Field(default_factory=dict)
    delegation: Delegation | None = None
    unheard: list[str] = Field(default_factory=list)
    """The position's, for this tool. It is no part of the step's id."""


class Ask(InPhase):
    activity = "rowan.ask"
    requests: list[Interaction]
    timeout: float | None = None
    suspends: bool = False
    has_secret_checkpoint: bool = False
    """It depends on the worker, so it is no part of the step's id, and the workflow goes by the step's result."""

    def redacted(self, redact: Redact) -> Self:
        return self.model_copy(update={"requests": [question.redacted(redact) for question in self.requests]})


class Wait(Record):
    ids: list[str]
    read: bool = False
    """Whether the workflow needs the answers themselves."""


class SignalledAnswer(Strict):
    interaction_id: str
    input: Any = None
    cancel: bool = False
    reason: str | None = None
    metadata: dict[str, Any] | None = None
    code: str | None = None
    """Proves, on the embedded server, that the sender can read the store."""
    recorded: bool = False
    """The runtime sent it, after storing it."""


class Sync(Request):
    activity = "rowan.sync"
    waits: list[Wait] = Field(default_factory=list)
    children: list[str] = Field(default_factory=list)
    idle: bool = False
    signalled: list[SignalledAnswer] = Field(default_factory=list)
    exposed_codes: list[str] = Field(default_factory=list)
    """What may be answer codes, from signals that could not be read."""
    expired: list[str] = Field(default_factory=list)
    abandoned: list[str] = Field(default_factory=list)


class Finish(Request):
    activity = "rowan.finish"
    after: PhaseEnd | None = None
    payload: Any = None
    failure: Failure | None = None
    cancel: bool = False

    def redacted(self, redact: Redact) -> Self:
        failure = self.failure and self.failure.model_copy(update={"message": redact(self.failure.message)})
        return self.model_copy(update={"failure": failure})


# Results


class Halted(Record):
    """The Run is ending."""

    type: Literal["halted"] = tag("halted")


class Faulted(Record):
    """The phase cannot go on."""

    type: Literal["faulted"] = tag("faulted")
    failure: Failure


class Reschedule(Record):
    """This local activity is slow, or its worker lacks something: ask again with a regular one."""

    type: Literal["reschedule"] = tag("reschedule")


class Departed(Record):
    """The workflow was reset, and asks for something new before it has made every recorded call again."""

    type: Literal["departed"] = tag("departed")


class Began(Record):
    type: Literal["began"] = tag("began")
    plan: Plan
    entered: bool = False


class CodeEntry(Record):
    agent_id: str
    run_id: str
    input: str
    payload: Any = None
    brief: str | None = None
    agent_metadata: dict[str, Any] = Field(default_factory=dict)
    run_metadata: dict[str, Any] = Field(default_factory=dict)
    queues: dict[str, str] = Field(default_factory=dict)
    """The tools that run on another task queue."""


class Entered(Record):
    type: Literal["entered"] = tag("entered")
    ref: CodeRef | None = None
    code: CodeEntry | None = None


class CallPlan(Record):
    id: str
    name: str
    read_only: bool = False
    local: bool = False
    task_queue: str | None = None


class Replied(Record):
    """Run the calls. With `end` the phase is then over; without, ask the model again."""

    type: Literal["replied"] = tag("replied")
    calls: list[CallPlan] = Field(default_factory=list)
    end: PhaseEnd | None = None


class Overflow(Record):
    """The conversation must be compacted, or compacted further."""

    type: Literal["overflow"] = tag("overflow")
    budget: int | None = None


class Unavailable(Record):
    """No model can answer just now. Wait, and ask again with this outage."""

    type: Literal["unavailable"] = tag("unavailable")
    seconds: float
    outage: Outage


class Value(Record):
    type: Literal["value"] = tag("value")
    value: Any = None


class Settled(Record):
    type: Literal["settled"] = tag("settled")
    result: ToolResult | None = None
    """Only for a code phase."""


class Waiting(Record):
    type: Literal["waiting"] = tag("waiting")
    ids: dict[str, str]
    """The asker's own ids, to those in the Run."""
    expires_at: float | None = None


class Spawned(Record):
    type: Literal["spawned"] = tag("spawned")
    run_id: str
    agent_id: str
    definition: str


class Synced(Record):
    type: Literal["synced"] = tag("synced")
    answers: dict[str, Any] = Field(default_factory=dict)
    """For each wait that is over."""
    parked: bool = False
    questions: dict[str, str] = Field(default_factory=dict)
    """The start of each open prompt, for the Temporal UI."""
    refused: list[str] = Field(default_factory=list)
    strays: list[str] = Field(default_factory=list)
    """Open questions that the request did not wait for."""


class Ended(Record):
    type: Literal["ended"] = tag("ended")
    state: RunState
    failure: Failure | None = None


Result = Annotated[
    Halted
    | Faulted
    | Reschedule
    | Departed
    | Began
    | Entered
    | Replied
    | Overflow
    | Unavailable
    | Value
    | Settled
    | Waiting
    | Spawned
    | Synced
    | Ended,
    Field(discriminator="type"),
]


class Receipt(Record):
    """A result, with the id of its step, which replay checks against the request that the code makes now."""

    step: str
    result: Result
