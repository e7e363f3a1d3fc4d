"""The signals that answer a Run's questions from the Temporal UI. On the embedded server each needs its code."""

import contextlib
import json
import shlex
from typing import Any, NamedTuple

from rich.text import Text

from ..client.runtime import AgentRuntime
from ..domain.errors import InteractionConflict
from ..domain.interactions import Interaction
from ..domain.steps import ANSWER_SIGNAL
from ..domain.views import RunSnapshot
from .questions import finding, is_yes_or_no
from .terminal import styled


class Signal(NamedTuple):
    """One way to answer a question, such as "yes", and the signal's input for it."""

    answer: str
    input: dict[str, Any]


async def answer_signals(runtime: AgentRuntime, run: RunSnapshot) -> list[Signal]:
    """A cluster needs no codes, and there the UI itself shows what to send, so it has none."""
    signals = []
    for question in run.interactions:
        for answer, fields in _answers(question).items():
            declines = "cancel" in fields or fields["input"] is False
            with contextlib.suppress(InteractionConflict):  # It has just been answered.
                if code := await runtime.run(run.id).answer_code(question.id, declines=declines):
                    signals.append(Signal(answer, {"interaction_id": question.id, **fields, "code": code}))
    return signals


def describe_signals(runtime: AgentRuntime, run: RunSnapshot, signals: list[Signal]) -> Text:
    address = runtime.temporal.service_client.config.target_host
    command = ["temporal", "workflow", "signal", "--address", address, "--workflow-id", run.id, "--name", ANSWER_SIGNAL]
    lines = [styled(f"To answer from the Temporal UI while a worker is up, send the signal {ANSWER_SIGNAL} with:")]
    lines += [styled(f"  {signal.answer}: {json.dumps(signal.input)}") for signal in signals]
    lines.append(styled(f"or give that to: {shlex.join(command)} --input", "dim"))
    return Text("\n").join(lines)


def _answers(question: Interaction) -> dict[str, dict[str, Any]]:
    if is_yes_or_no(question):
        return {"yes": {"input": True}, "no": {"input": False}}
    if question.kind == "resolution":
        return {"happened": {"input": finding(happened=True)}, "failed": {"input": finding(happened=False)}}
    return {"answer": {"input": "VALUE"}, "decline": {"cancel": True}}
