"""A Run and an Agent, as the store keeps them."""

from typing import Any

from pydantic import Field

from .boundaries import RUN_TRANSITIONS, Boundary, Ending, InputRequired, RunState
from .calls import CallState
from .config import Limits, Placement
from .holds import Hold
from .interactions import Interaction
from .messages import InputPart, Usage
from .output_types import TypeRef
from .records import Draft, Record
from .resources import AgentDefinition
from .values import digest

REDELIVER_AFTER = 2.0
RECHECK_AFTER = 3600.0


def child_run_id(call_id: str) -> str:
    """The id of the sub-agent's Run that a delegating call starts."""
    return f"run_{digest(call_id)}"


class AgentRecord(Record):
    id: str
    identity: str
    config_token: str
    metadata: dict[str, Any] = Field(default_factory=dict)
    created_at: float
    definition: str | None = None
    task_queue: str | None = None
    parent_id: str | None = None
    """For a sub-agent, the Agent at the top of its chain of parents."""
    store_path: str | None = None
    """Where a SQLite store was when `cwd` was set, so that `cwd` can follow a project that is moved or copied."""
    findings: dict[str, str] = Field(default_factory=dict)
    """What people found out about indeterminate calls, until the next Run tells the model."""


class SourcePin(Record):
    kind: str
    source_id: str
    digest: str
    revision: int


class Pins(Record):
    """All that a Run's snapshot is made from. What it points at never changes."""

    owner: str
    """The Agent that holds the configuration."""
    config_token: str
    store_path: str | None = None
    """The owner's, as it was with that configuration."""
    sources: list[SourcePin] = Field(default_factory=list)
    definition: AgentDefinition | None = None
    """For a sub-agent: it replaces the configuration's."""
    allowed: list[str] | None = None
    """For a sub-agent: the most that it may have."""
    depth: int = 0


class OpenCall(Draft):
    """A tool call without a result. Its arguments stay in the message that made it."""

    id: str
    name: str
    message_id: str
    branch: str = ""
    state: CallState = "pending"
    read_only: bool = False
    repeatable: bool = False
    worker: str | None = None
    token: str | None = None
    approval: str | None = None
    cautions: list[str] = Field(default_factory=list)
    """The ids of the cautions that its approval shows."""
    unheard: list[str] = Field(default_factory=list)
    """Earlier calls of its tool, whose code phase stopped waiting for their results."""
    doubt: str | None = None
    """Why an earlier attempt may have had its effect. From then on only a success settles the call."""
    resolution: str | None = None
    """The question that an indeterminate call waits on, under `on_indeterminate="ask"`."""
    child: str | None = None
    checkpoint: Any = None
    asked: dict[str, str] = Field(default_factory=dict)
    """The ids that the tool gave its questions, to their ids in the Run."""
    entries: int = 0
    takeovers: int = 0

    @property
    def may_have_acted(self) -> bool:
        """A checkpoint is for skipping work that was done. Without one, a tool must do none before it suspends."""
        has_worked = self.state == "running" or (self.state == "suspended" and self.checkpoint is not None)
        return self.doubt is not None or (has_worked and not self.read_only)


class OpenInteraction(Record):
    interaction: Interaction
    group: str
    """Nothing moves until its whole group is answered."""
    child: str | None = None
    """The sub-agent's Run that it really belongs to."""
    spent_codes: int = 0
    """How many signals had its answer code, and so put it in history, with an answer that was refused."""


class CodeRef(Record):
    """Which code a phase runs."""

    source_id: str
    name: str
    revision: int
    fingerprint: str


class RunRecord(Draft):
    """Only what is still open is kept here, so its size does not grow with the Run."""

    id: str
    agent_id: str
    version: int = 0
    """How many journal entries it has."""
    state: RunState = "queued"
    metadata: dict[str, Any] = Field(default_factory=dict, exclude=True)
    agent_metadata: dict[str, Any] = Field(default_factory=dict, exclude=True)
    created_at: float
    began_at: float | None = None
    updated_at: float = 0
    finished_at: float | None = None

    input: list[InputPart] = Field(default_factory=list)
    """Until it begins."""
    output_schema: dict[str, Any] | None = None
    output_type: TypeRef | None = None
    entry: str | None = None
    task_queue: str
    placement: Placement = "auto"
    trace: dict[str, str] = Field(default_factory=dict)
    parent: str | None = None
    notify: list[str] = Field(default_factory=list)
    """The host's workflows that have yet to be told of its end."""

    pins: Pins | None = None
    limits: Limits = Limits()
    phase: str | None = None
    seq: int = 0
    """Of its Agent's last message."""
    first_seq: int = 0
    """What `seq` was when it began."""
    task: list[str] = Field(default_factory=list)
    """The ids of the user's own messages: its input, then its steering."""
    instructions: dict[str, str] = Field(default_factory=dict)
    """By branch, the id of the message that opened the current phase."""
    last_text: str | None = None
    """The id of the message that would be the answer if the Run ended now. Text from before a tool call never is."""
    code: dict[str, CodeRef] = Field(default_factory=dict)
    """The code phases that are caught mid-function, by branch and name."""
    code_calls: int = 0
    """How many tool calls its code phases have made."""
    execution: str | None = None
    """Temporal's run id of the workflow execution that made the last of them."""

    usage: Usage = Usage()
    step_count: int = 0
    tool_call_count: int = 0
    message_count: int = 0
    misfits: int = 0
    """Unusable replies in a row."""
    repeats: dict[str, dict[str, int]] = Field(default_factory=dict)
    """By branch, how often each of the model's latest turns has come up with nothing new in between."""
    worked: float = 0
    running_since: float | None = None

    calls: dict[str, OpenCall] = Field(default_factory=dict)
    interactions: dict[str, OpenInteraction] = Field(default_factory=dict)
    unconfirmed: list[str] = Field(default_factory=list)
    """Answers that the workflow has not seen."""
    steering: list[list[InputPart]] = Field(default_factory=list)
    children: list[str] = Field(default_factory=list)
    doubts: dict[str, str] = Field(default_factory=dict)
    """Its indeterminate calls that nobody has resolved, each with a description."""
    effects: dict[str, Hold] = Field(default_factory=dict)
    """By tool, the last call that took effect where the Agent's model does not see it: in a sub-agent or a branch."""
    copied_from: str | None = None
    """The path of the store in which it was unfinished when this store was copied from that one."""
    blocked_on: str | None = None
    blocked_at: float | None = None
    retry_at: float | None = None
    """If it is blocked on a model's outage: when it tries again."""

    ending: Ending | None = None
    """Once set, no new step starts."""
    ending_at: float = 0
    cancelled: bool = False
    """Tools in flight are to be stopped."""
    closed: bool = False
    """Its workflow needs nothing more."""

    @property
    def finished(self) -> bool:
        return not RUN_TRANSITIONS[self.state]

    @property
    def boundary(self) -> Boundary | None:
        if self.state == "input_required":
            return InputRequired(interactions=[item.interaction for item in self.interactions.values()])
        return self.ending if self.finished else None

    @property
    def unresolved(self) -> list[str]:
        """Its own doubts, and those that its sub-agents are asking about."""
        questions = (item.interaction for item in self.interactions.values())
        asked = (q.tool_call_id for q in questions if q.kind == "resolution" and q.tool_call_id)
        return list(dict.fromkeys([*self.doubts, *asked]))

    def is_ahead_of(self, execution: str, code_calls: int) -> bool:
        """Whether it has calls of code phases that this workflow execution has not made, as after a reset.

        The workflow counts only the calls that the store has answered for, so equal counts mean the same calls.
        """
        return execution != self.execution and code_calls < self.code_calls

    def elapsed(self, now: float) -> float:
        return self.worked + (0 if self.running_since is None else now - self.running_since)

    def exhausted(self, now: float, *, spending: bool) -> str | None:
        """The limit that forbids going on. Only a model call is `spending`."""
        limits = self.limits
        used = {"max_duration": (self.elapsed(now), limits.max_duration)}
        if spending:
            used["max_steps"] = (self.step_count, limits.max_steps)
            used["max_tokens"] = (self.usage.total_tokens or 0, limits.max_tokens)
            used["max_cost"] = (self.usage.cost or 0, limits.max_cost)
        for name, (amount, limit) in used.items():
            if limit is not None and amount >= limit:
                return f"The Run reached limits.{name} ({limit:g}). Raise it, or start another Run to go on."
        return None

    def due(self, now: float) -> float | None:
        """When a worker should next compare this Run with its workflow."""
        if self.finished:
            return None if self.closed and not self.notify and not self.children else now + REDELIVER_AFTER
        if self.began_at is None or self.ending or self.unconfirmed:
            return now + REDELIVER_AFTER
        if self.limits.max_duration is not None and self.running_since is not None:
            return now + min(self.limits.max_duration - self.elapsed(now), RECHECK_AFTER)
        return now + RECHECK_AFTER
