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
from ..domain.events import InteractionResolved, RunStateChanged
from ..domain.interactions import Interaction
from ..testing import Call, ModelCall, ScriptedModel
from . import demo_worker
from .display import Display
from .exits import Exit, Refusal
from .following import ask
from .keyboard import is_attended
from .questions import approval, describe
from .tasks import first
from .terminal import say, styled

TASK = "Order 1042 never arrived. Please refund my $25."
ANSWER_SECONDS = 10
LOOK_EVERY = 0.1
NEXT_STEPS = """
To use a real model:
  export OPENAI_API_KEY=...
  rowan run "Summarize this folder" --model openai/gpt-4o
For a local server, add --base-url. ROWAN_MODEL=provider/id sets the default, also for `make run`."""


def _script(request: ModelCall) -> str | Call:
    if not request.results:
        return Call("refund", order_id="1042", dollars=25)
    return "I was not allowed to refund that." if "Denied" in request.last else "Your $25 for order 1042 is refunded."


class _Workers:
    """It keeps one worker process at a time."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._process: Process | None = None

    async def start(self) -> int:
        with self._log.open("ab") as log:
            command = [sys.executable, "-m", demo_worker.__name__]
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
        _forget_settings()
        model = stack.enter_context(ScriptedModel(respond=_script))
        runtime = await stack.enter_async_context(await AgentRuntime.init(worker=False))
        workers = _Workers(root / "worker.log")
        stack.push_async_callback(workers.stop, signal.SIGTERM)
        say(f"Started a worker, process {await workers.start()}.", "magenta")
        say(f"> {TASK}")
        config = {"model": model.config(), "resource_view": {"tools": [demo_worker.SOURCE]}, "approve": ["refund"]}
        run = await runtime.start(await runtime.create_agent(config), TASK)
        with Display() as display:
            await first(_follow(run, display), _kill_once_paid(workers, display), workers.mind())
        snapshot, refunds = await run.snapshot(), len(demo_worker.refunds_paid())
        approved = any(isinstance(event, InteractionResolved) and event.input for event in await run.events())
    if snapshot.state != "completed" or refunds != (1 if approved else 0):
        say(
            f"The demo went wrong: the Run is {snapshot.state}, with {refunds} refunds. {snapshot.failure or ''}", "red"
        )
        return Exit.FAILED
    if approved:
        say(f"The Run completed on its second worker. The ledger has {refunds} refund: it was paid once.", "green")
    else:
        say("You said no, so nothing was paid. Say yes to see a worker killed inside the refund.", "green")
    say(NEXT_STEPS)
    return Exit.OK


def _forget_settings() -> None:
    """Stay off the user's own store and cluster."""
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "ROWAN_"))]:
        if name != "ROWAN_TEMPORAL_BIN":
            del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull


async def _follow(run: Run, display: Display) -> None:
    async for event in run.observe():
        display.show(event)
        for question in event.interactions if isinstance(event, RunStateChanged) else ():
            await _answer(run, question, display)


async def _kill_once_paid(workers: _Workers, display: Display) -> None:
    """It never returns, since the demo ends when the Run does."""
    while not (paid := demo_worker.refunds_paid()):
        await asyncio.sleep(LOOK_EVERY)
    await workers.stop(signal.SIGKILL)
    story = [
        f"The money has moved. The payment service's ledger says: {paid[0]}",
        "Killed the worker with SIGKILL before the service replied. Running the refund again would pay twice.",
        f"Started another worker, process {await workers.start()}. In about ten seconds it finds the first one dead,",
        "and calls the tool's `confirm` function, which looks for that key in the ledger.",
    ]
    display.note(styled("\n".join(story), "magenta"))
    await asyncio.Event().wait()


async def _answer(run: Run, question: Interaction, display: Display) -> None:
    display.pause()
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
