"""Where a Run stands, and the command that takes it further."""

from rich.text import Text

from ..client.run import Run
from ..client.runtime import AgentRuntime
from ..domain.interactions import Interaction
from ..domain.values import as_text
from ..domain.views import RunSnapshot
from .choices import in_options
from .exits import Exit
from .questions import describe, describe_arguments, has_warnings, is_yes_or_no
from .terminal import err, styled, write, write_json
from .unresolved import advice_on_running_calls, unresolved_calls
from .wording import STATE_STYLES, spending
from .workspace import Workspace


async def report(workspace: Workspace, runtime: AgentRuntime, run: Run, *, json: bool) -> Exit:
    snapshot = await run.snapshot()
    if json:
        write_json(snapshot)
    elif snapshot.outcome and snapshot.outcome.payload is not None:
        write(f"{as_text(snapshot.outcome.payload)}\n")
    err.print(await standing(workspace, runtime, snapshot))
    return Exit.of(snapshot.state)


async def standing(workspace: Workspace, runtime: AgentRuntime, run: RunSnapshot) -> Text:
    facts = " · ".join(filter(None, [run.id, spending(run.usage)]))
    lines = [Text.assemble((run.state, STATE_STYLES.get(run.state, "")), (f" · {facts}", "dim"))]
    if run.failure:
        lines.append(styled(f"{run.failure.code}: {in_options(run.failure.message)}", "red"))
    if run.reason:
        lines.append(styled(run.reason))
    if run.blocked_on and run.retry_at:
        lines.append(styled(f"{in_options(run.blocked_on)} Next try: {run.retry_at.astimezone():%H:%M:%S}.", "yellow"))
    elif run.blocked_on and not run.finished_at:
        lines.append(styled(f"Blocked: {in_options(run.blocked_on)}", "yellow"))
        lines.append(styled(f"Mend that, then: {workspace.command('resume', run.id)}"))
    if advice := await advice_on_running_calls(workspace, runtime, run):
        lines.append(styled(advice, "yellow"))
    return Text("\n").join([*lines, *await _unresolved(workspace, runtime, run), *open_questions(workspace, run)])


def open_questions(workspace: Workspace, run: RunSnapshot) -> list[Text]:
    lines = []
    for question in run.interactions:
        lines += [describe(question), styled("The Run waits for one of:")]
        lines += _commands(workspace, _ways_to_answer(run, question))
    return lines


async def _unresolved(workspace: Workspace, runtime: AgentRuntime, run: RunSnapshot) -> list[Text]:
    """Those that the Run asks about are left to `open_questions`."""
    asked_about = {question.tool_call_id for question in run.interactions}
    lines = []
    for call in await unresolved_calls(runtime, run):
        if call.id not in asked_about:
            lines.append(styled(f"! It is unknown whether this call of {call.name} took effect.", "bold red"))
            lines += [*describe_arguments(call.name, call.args), styled("Find out, then record it with one of:")]
            lines += _commands(workspace, _ways_to_resolve(run, call.id))
    return lines


def _ways_to_answer(run: RunSnapshot, question: Interaction) -> list[list[str]]:
    if question.kind == "resolution":
        return _ways_to_resolve(run, question.payload["tool_call_id"])
    needs_id = len(run.interactions) > 1 or has_warnings(question)
    which = [run.id, "--id", question.id] if needs_id else [run.id]
    return [["approve", *which] if is_yes_or_no(question) else ["answer", *which, "VALUE"], ["deny", *which]]


def _ways_to_resolve(run: RunSnapshot, call_id: str) -> list[list[str]]:
    return [["resolve", run.id, verdict, "--call", call_id] for verdict in ("--happened", "--failed")]


def _commands(workspace: Workspace, ways: list[list[str]]) -> list[Text]:
    return [styled(f"  {workspace.command(*words)}") for words in ways]
