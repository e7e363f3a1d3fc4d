"""`worker` and `ui`: the commands that stay up."""

import asyncio
import logging
import os
import signal
import sys
import webbrowser
from contextlib import suppress
from urllib.parse import quote

import httpx

from ..client.runtime import AgentRuntime
from ..client.serving import serve
from .exits import Exit, Refusal
from .questions import describe
from .runtimes import find_run, prepare, thin
from .signals import answer_signals, describe_signals
from .terminal import err, say, styled, write
from .workspace import Workspace

log = logging.getLogger("rowan_temporal")


async def worker(workspace: Workspace, *, no_sandbox: bool) -> Exit:
    if no_sandbox:
        os.environ["ROWAN_SANDBOX"] = "none"
    await prepare(workspace)
    log.info("Loading %s as the source %s.", workspace.folder, workspace.source_id)
    await serve(workspace.load, store=workspace.store)
    return Exit.OK


async def ui(workspace: Workspace, prefix: str | None, *, browser: bool) -> Exit:
    async with await thin(workspace) as runtime:
        run_id = (await find_run(runtime, prefix)).id if prefix else ""
        root = runtime.ui_url or os.environ.get("ROWAN_UI_URL")
        if not root:
            raise Refusal(
                "Set ROWAN_UI_URL to the address of your cluster's Temporal UI, such as http://localhost:8080"
            )
        url = f"{root.rstrip('/')}/namespaces/{quote(runtime.temporal.namespace)}/workflows/{run_id}".rstrip("/")
        if runtime.ui_url:
            await _until_connected(runtime.ui_url)
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        write(f"{url}\n")
        if run_id:
            await _show_signals(runtime, run_id)
        if browser and sys.stdout.isatty():
            await asyncio.to_thread(webbrowser.open, url)
        if runtime.ui_url:
            if not (await runtime.health()).workers:
                say("The UI's queries, current details and signals need a worker: run `rowan worker` too.", "dim")
            say("The embedded server stays up while this command runs. Ctrl-C stops it.", "dim")
            await stop.wait()
    return Exit.OK


async def _show_signals(runtime: AgentRuntime, run_id: str) -> None:
    """Each question comes before the codes, so that nobody gets one without its warnings."""
    snapshot = await runtime.run(run_id).snapshot()
    if signals := await answer_signals(runtime, snapshot):
        for question in snapshot.interactions:
            err.print(describe(question), styled(f"  Its id is {question.id}.", "dim"), sep="\n")
        err.print(describe_signals(runtime, snapshot, signals))


async def _until_connected(ui_url: str) -> None:
    """For its first second or so, a new server's UI shows an error page."""
    async with httpx.AsyncClient(trust_env=False) as client:
        for _ in range(100):
            with suppress(httpx.TransportError):
                if (await client.get(f"{ui_url}/api/v1/namespaces")).is_success:
                    return
            await asyncio.sleep(0.1)
