"""`doctor`. It executes none of the workspace's Python, and calls no model unless it is asked to."""

import os
from collections.abc import AsyncIterator, Iterator
from typing import Any

from rich.text import Text

from ..client.runtime import AgentRuntime
from ..domain.errors import RowanError, TemporalUnavailable
from ..providers import PROVIDERS
from ..resources.files import read_agents, read_phases, read_skills
from ..sandbox import is_turned_off, sandbox_problem
from ..store.sqlite import InMemoryStore
from .checks import Check
from .choices import NO_MODEL, ModelChoice, describe_endpoint, in_options
from .exits import Exit, Refusal
from .live_checks import live_checks
from .terminal import out, styled, write_json
from .trust import python_files, untrusted
from .workspace import Workspace

STYLES = {"ok": "green", "note": "yellow", "fail": "red"}


async def doctor(workspace: Workspace, model: ModelChoice, *, live: bool, json: bool) -> Exit:
    checks = [*[check async for check in _services(workspace)], await _sandbox(), *_files(workspace)]
    for each in model.each():
        checks.append(chosen := _model(each))
        if live and chosen.status == "ok":
            checks += [check async for check in live_checks(each)]
        elif live:
            checks.append(Check("live", "fail", "There is no model to call. See the check of the model."))
    if json:
        write_json([check._asdict() for check in checks])
    else:
        for name, status, detail in checks:
            out.print(Text.assemble((f"{status:<5}", STYLES[status]), (f"{name:<9}", "bold"), styled(detail)))
    return Exit.FAILED if any(check.status == "fail" for check in checks) else Exit.OK


async def _services(workspace: Workspace) -> AsyncIterator[Check]:
    try:
        # A check must not leave a store behind.
        runtime = await AgentRuntime.init(
            store=workspace.store if workspace.has_store else InMemoryStore(), worker=False
        )
    except RowanError as error:
        yield Check("temporal" if isinstance(error, TemporalUnavailable) else "store", "fail", error.message)
        return
    async with runtime:
        health = await runtime.health()
        stalled = (await runtime.list_runs(states=("queued", "running"))).items
        unresolved = (await runtime.list_runs(unresolved=True, newest_first=True, limit=1)).items
        address = runtime.temporal.service_client.config.target_host
        server = "the embedded server" if runtime.ui_url else f"{address}, namespace {runtime.temporal.namespace}"
    store = f"{workspace.store_file or 'PostgreSQL'}{'' if workspace.has_store else ', which the first Run will make'}"
    for name, works, what in (("store", health.store, store), ("temporal", health.temporal, server)):
        yield Check(name, "ok", what) if works else Check(name, "fail", f"{what} stopped answering. Check its log.")
    if health.workers:
        yield Check("workers", "ok", f"{health.workers} up")
    elif stalled:
        yield Check("workers", "fail", f"None is up, and {stalled[0].id} needs one. Start `rowan worker`.")
    else:
        yield Check(
            "workers", "ok", "None is up. `rowan run` brings its own, and `rowan worker` starts one that stays."
        )
    for run in stalled:
        if run.blocked_on and run.retry_at:
            yield Check("runs", "note", f"{run.id}: {in_options(run.blocked_on)}")
        elif run.blocked_on:
            yield Check("runs", "fail", f"{run.id} is blocked: {run.blocked_on}")
    if unresolved:
        listing = workspace.command("runs", "--unresolved")
        yield Check("calls", "note", f"The effect of a call in {unresolved[0].id} is unknown. To list all: {listing}")
    else:
        yield Check("calls", "ok", "None is unresolved.")


async def _sandbox() -> Check:
    try:
        if is_turned_off():
            return Check("sandbox", "note", "ROWAN_SANDBOX is none, so commands get all your files and your network.")
    except RowanError as error:
        return Check("sandbox", "fail", error.message)
    if problem := await sandbox_problem():
        return Check("sandbox", "note", f"Every command will ask first, even with --yes. {problem}")
    return Check("sandbox", "ok", "Commands run under bubblewrap.")


def _files(workspace: Workspace) -> Iterator[Check]:
    if not workspace.folder.is_dir():
        yield Check("files", "note", "There is no .rowan/ here. `rowan init` writes one.")
        return
    readers: dict[str, Any] = {"agents": read_agents, "skills": read_skills, "phases": read_phases}
    if any(path.is_relative_to(workspace.folder / "phases") for path in python_files(workspace)):
        del readers["phases"]  # Reading them would execute it.
    for kind, read in readers.items():
        try:
            found, skipped = read(workspace.folder / kind)
        except RowanError as error:
            yield Check(kind, "fail", error.message)
            continue
        yield Check(kind, "ok", ", ".join(resource.name for resource in found) or "none")
        for file in skipped:
            yield Check(kind, "fail", f"{file.path}:{file.line}: {file.reason}")
    if suspects := untrusted(workspace):
        names = ", ".join(str(path.relative_to(workspace.root)) for path in suspects)
        yield Check("trust", "note", f"Not trusted yet: {names}. The next Run asks, or takes --trust.")


def _model(model: ModelChoice) -> Check:
    if not model.name:
        keys = [row.api_key_env for row in PROVIDERS.values() if row.api_key_env and os.environ.get(row.api_key_env)]
        return Check("model", "note", f"{NO_MODEL} Keys that are set: {', '.join(keys) or 'none'}.")
    try:
        return Check("model", "ok", describe_endpoint(model.config()))
    except (Refusal, RowanError) as error:
        return Check("model", "fail", str(error))
