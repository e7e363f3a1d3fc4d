"""`demo`: a scripted model, and everything else real."""

import asyncio
import os
import signal
import sys
import tempfile
from asyncio.subprocess import DEVNULL, Process
from contextlib import AsyncExitStack, chdir, suppress
from pathlib import Path

from ..client.run import Run
from ..client.runtime import AgentRuntime
from ..domain.events import RunStateChanged
from ..domain.interactions import Interaction
from ..testing import Call, ModelCall, ScriptedModel
from .display import Display
from .exits import Exit, Refusal
from .following import ask
from .keyboard import is_attended
from .questions import approval, describe
from .tasks import first
from .terminal import say, styled
from .workspace import Workspace

TASK = "Refund order 1042, and write the customer a receipt."
PLAN = "Plan: 1. Add the refund to ledger.txt. 2. Write receipt.txt, once you approve."
FILES = {
    "agents/clerk.md": "---\nphases: {entry_phase_id: plan}\n---\nYou handle refunds.\n",
    "phases/plan/PHASE.md": "---\ntools: []\ntarget: act\n---\nSay what you will do.\n",
    "phases/act/PHASE.md": "---\ntools: bash, write\n---\nCarry out the plan.\n",
}
ANSWER_SECONDS = 10
NEXT_STEPS = """
To use a real model:
  export OPENAI_API_KEY=...
  rowan run "Summarize this folder" --model openai/gpt-4o
For a local server, add --base-url. ROWAN_MODEL=provider/id sets the default, also for `make run`."""


def _script(request: ModelCall) -> str | Call:
    if "bash" not in request.tools:
        return PLAN
    if not request.results:
        return Call("bash", command="echo 'refund 1042: $25' | tee -a ledger.txt")
    if len(request.results) == 1:
        return Call("write", path="receipt.txt", content="Order 1042: $25 refunded.\n")
    return f"Order 1042 is refunded, {'and has its' if request.last.startswith('Wrote') else 'without a'} receipt."


class _Workers:
    """One `rowan worker` process at a time."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._process: Process | None = None

    async def start(self) -> int:
        with self._log.open("ab") as log:
            command = [sys.executable, "-m", "rowan_temporal", "worker"]
            self._process = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=log, stderr=log)
        return self._process.pid

    async def stop(self, number: signal.Signals) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.send_signal(number)
            await process.wait()

    async def mind(self) -> None:
        while self._process is None or self._process.returncode is None:
            await asyncio.sleep(0.2)
        raise Refusal(f"The demo's worker stopped:\n{self._log.read_text(errors='replace')[-2000:]}")


async def demo() -> Exit:
    say("This demo's model is SCRIPTED. The engine, the Temporal server, the workers and the tools are real.", "bold")
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with AsyncExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rowan-demo-")))
        stack.enter_context(chdir(root))
        workspace = _isolated_workspace()
        model = stack.enter_context(ScriptedModel(respond=_script))
        runtime = await stack.enter_async_context(await AgentRuntime.init(store=workspace.store, worker=False))
        workers = _Workers(root / "worker.log")
        stack.push_async_callback(workers.stop, signal.SIGTERM)
        say(f"Started a worker, process {await workers.start()}.", "magenta")
        say(f"> {TASK}")
        config = {"model": model.config(), "definition": "clerk", "resource_view": workspace.view, "approve": ["write"]}
        run = await runtime.start(await runtime.create_agent(config), TASK)
        await first(_play(run, workers), workers.mind())
        snapshot, ledger = await run.snapshot(), root / "ledger.txt"
        refunds = len(ledger.read_text().splitlines()) if ledger.exists() else 0
    if snapshot.state != "completed" or refunds != 1:
        say(
            f"The demo went wrong: the Run is {snapshot.state}, with {refunds} refunds. {snapshot.failure or ''}", "red"
        )
        return Exit.FAILED
    say(f"The Run completed on its second worker. ledger.txt has {refunds} line: the refund happened once.", "green")
    say(NEXT_STEPS)
    return Exit.OK


def _isolated_workspace() -> Workspace:
    """In the current folder, and off the user's own store and cluster."""
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "ROWAN_"))]:
        if name != "ROWAN_TEMPORAL_BIN":
            del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    workspace = Workspace()
    for name, text in FILES.items():
        path = workspace.folder / name
        path.parent.mkdir(parents=True)
        path.write_text(text)
    return workspace


async def _play(run: Run, workers: _Workers) -> None:
    with Display() as display:
        async for event in run.observe():
            display.show(event)
            for question in event.interactions if isinstance(event, RunStateChanged) else ():
                await run.status()  # Answered once the workflow task ends. One that is cut off must first time out.
                await workers.stop(signal.SIGKILL)
                display.note(styled("The Run waits for an approval. Killed its worker with SIGKILL.", "magenta"))
                say(f"Started another worker, process {await workers.start()}.", "magenta")
                await _answer(run, question, display)


async def _answer(run: Run, question: Interaction, display: Display) -> None:
    if is_attended():
        say(f"Answer, or the demo approves for itself in {ANSWER_SECONDS} s.", "magenta")
        if await first(ask(run, question, display), asyncio.sleep(ANSWER_SECONDS, False)):
            return
        say("No answer, so the demo approves for itself.", "magenta")
    else:
        display.note(describe(question))
        display.approved.add(question.tool_call_id)
        say("There is no terminal to ask, so the demo approves for itself.", "magenta")
    await approval(question).send(run, question)
