"""`runs`."""

from typing import Any

from rich.table import Column, Table

from ..domain.views import RunSnapshot
from ..store.listing import MAX_PAGE
from .exits import Exit
from .runtimes import thin
from .terminal import out, say, styled, write, write_json
from .wording import STATE_STYLES, brief
from .workspace import Workspace

SHORT_ID = len("run_") + 8


async def runs(workspace: Workspace, states: Any, limit: int, *, unresolved: bool, json: bool) -> Exit:
    found: list[RunSnapshot] = []
    after = None
    if workspace.has_store:
        async with await thin(workspace) as runtime:
            while len(found) < limit:
                size = min(limit - len(found), MAX_PAGE)
                page = await runtime.list_runs(
                    states=states or None, unresolved=unresolved or None, after=after, limit=size, newest_first=True
                )
                found, after = found + page.items, page.next
                if after is None:
                    break
    if json:
        write_json(found)
    elif not found:
        say("No such Runs." if states or unresolved else 'No Runs. Start one with: rowan run "…"')
    elif out.file.isatty():
        out.print(_table(found), soft_wrap=False)
    else:
        write("".join("\t".join([run.id, run.state, *_details(run)]) + "\n" for run in found))
    if after:
        say(f"These are the newest {limit}. --limit lists more.", "dim")
    return Exit.OK


def _details(run: RunSnapshot) -> list[str]:
    tokens, cost = run.usage.total_tokens, run.usage.cost
    about = run.metadata.get("prompt", run.metadata or "")
    if run.blocked_on:
        about = run.blocked_on if run.retry_at else f"blocked: {run.blocked_on}"
    return [
        f"{run.created_at.astimezone():%b %d %H:%M}",
        "-" if tokens is None else str(tokens),
        "-" if cost is None else f"${cost:.4f}",
        f"{'unresolved call: ' if run.unresolved else ''}{brief(about)}",
    ]


def _table(found: list[RunSnapshot]) -> Table:
    columns = [Column(name, no_wrap=True) for name in ("run", "state", "started", "tokens", "cost")]
    table = Table(*columns, Column("about", no_wrap=True, ratio=1), box=None, pad_edge=False, expand=True)
    for run in found:
        table.add_row(
            run.id[:SHORT_ID], styled(run.state, STATE_STYLES.get(run.state, "")), *map(styled, _details(run))
        )
    return table
