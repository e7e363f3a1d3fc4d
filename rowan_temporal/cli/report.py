"""Where a Run stands, and the command that takes it further."""

from collections.abc import Collection

from rich.text import Text

from ..client.run import Run
from ..domain.values import as_text
from ..domain.views import RunSnapshot
from .choices import in_options
from .exits import Exit
from .questions import describe, is_yes_or_no
from .terminal import err, styled, write, write_json
from .wording import STATE_STYLES, spending
from .workspace import Workspace


async def report(workspace: Workspace, run: Run, *, json: bool) -> Exit:
    snapshot = await run.snapshot()
    if json:
        write_json(snapshot)
    elif snapshot.outcome and snapshot.outcome.payload is not None:
        write(f"{as_text(snapshot.outcome.payload)}\n")
    err.print(standing(workspace, snapshot))
    return Exit.of(snapshot.state)


def standing(workspace: Workspace, run: RunSnapshot, resolved: Collection[str] = ()) -> Text:
    facts = " · ".join(filter(None, [run.id, spending(run.usage)]))
    lines = [Text.assemble((run.state, STATE_STYLES.get(run.state, "")), (f" · {facts}", "dim"))]
    if run.failure:
        lines.append(styled(f"{run.failure.code}: {in_options(run.failure.message)}", "red"))
        if any(call not in resolved for call in run.failure.tool_call_ids):
            lines.append(styled("Find out whether the call took effect, then record it with one of:"))
            lines += [styled(f"  {workspace.command('resolve', run.id, way)}") for way in ("--happened", "--failed")]
    if run.reason:
        lines.append(styled(run.reason))
    if run.blocked_on and not run.finished_at:
        lines.append(styled(f"Blocked: {in_options(run.blocked_on)}", "yellow"))
        lines.append(styled(f"Mend that, then: {workspace.command('resume', run.id)}"))
    return Text("\n").join([*lines, *open_questions(workspace, run)])


def open_questions(workspace: Workspace, run: RunSnapshot) -> list[Text]:
    lines = []
    for question in run.interactions:
        which = [run.id, "--id", question.id] if len(run.interactions) > 1 else [run.id]
        accept = ["approve", *which] if is_yes_or_no(question) else ["answer", *which, "VALUE"]
        lines += [describe(question), styled("The Run waits for one of:")]
        lines += [styled(f"  {workspace.command(*way)}") for way in (accept, ["deny", *which])]
    return lines
