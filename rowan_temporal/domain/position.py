"""Where a Run's workflow stands. It is the workflow's input, so it is also all that continue-as-new carries."""

from typing import Any

from pydantic import Field

from .records import Draft, Record
from .steps import CallPlan, PhaseEnd, Plan, Redact, Waiting


class Strand(Draft):
    """One visit to a phase, in the main conversation or in a branch."""

    phase: str
    branch: str = ""
    payload: Any = None
    brief: str | None = None
    after: PhaseEnd | None = None
    joined: list[PhaseEnd] = Field(default_factory=list)
    entered: bool = False
    closing: bool = False
    turn: int = 0
    """Model calls of a Markdown phase, or entries into a code phase."""
    calls: list[CallPlan] = Field(default_factory=list)
    routed: PhaseEnd | None = None
    """How the phase ends once its calls have run."""
    waiting: Waiting | None = None
    checkpoint: Any = None
    answers: dict[str, Any] = Field(default_factory=dict)
    end: PhaseEnd | None = None


class Labels(Record):
    """For the Temporal UI."""

    agent_id: str
    definition: str
    indexed: bool = False
    """Whether the cluster has the search attributes."""


class Position(Draft):
    labels: Labels
    plan: Plan | None = None
    visit: int = 0
    strands: list[Strand] = Field(default_factory=list)
    dispatcher: str | None = None
    """The phase that the current strands branched from."""
    trail: list[str] = Field(default_factory=list)
    """The phases that led here, for `previous`."""
    payload: Any = None
    """The last phase's, while the model closes the Run."""
    idle_visits: int = 0
    """Since the last model call or answer."""
    code_calls: int = 0
    """How many tool calls of code phases the store has answered for."""
    unheard: dict[str, str] = Field(default_factory=dict)
    """By id, the tool of each call whose code phase stopped waiting for its result, on a timeout say."""

    def redact_errors(self, redact: Redact) -> None:
        for strand in self.strands:
            strand.end = strand.end and strand.end.redacted(redact)
            strand.joined = [end.redacted(redact) for end in strand.joined]
