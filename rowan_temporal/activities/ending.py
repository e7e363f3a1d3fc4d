"""The last step of a Run."""

from typing import Any

from ..domain.boundaries import Failed
from ..domain.callables import call
from ..domain.change import Change
from ..domain.conclusion import Typed, conclude, typed_answer
from ..domain.errors import RunNotFound
from ..domain.runs import RunRecord
from ..domain.steps import Ended, Finish, Replied, Result
from ..resources import prompts
from .confirming import confirm_running
from .phases import record_end, tell_left
from .step import Step
from .tool_step import orphaned
from .workbench import Workbench


def close(change: Change) -> Ended:
    """Finish a Run whose ending is decided, from inside its own workflow."""
    run = change.run
    change.finish()
    if not run.closed:
        run.closed = True
        change.touch()
    failure = run.ending.failure if isinstance(run.ending, Failed) else None
    return Ended(state=run.state, failure=failure and failure.model_copy(update={"message": failure.message[:1000]}))


async def check_answer(bench: Workbench, run: RunRecord, text: str, payload: Any = None) -> Typed:
    if run.output_type is None:
        return typed_answer(run, text, payload)
    value, problem = await call(typed_answer, run, text, payload)  # Its validators may block.
    return Typed(value, bench.credentials.redact(problem))


async def finish(step: Step, request: Finish) -> Result:
    bench = step.bench
    try:
        run, stored = await bench.runs.get_with(step.run_id, step.key)
    except RunNotFound:  # It ended, and was deleted, before its workflow closed.
        return Ended(state="cancelled")
    if not run.ending or stored or request.cancel:
        result = await _decide(step, request, run)
        if isinstance(result, Replied):
            return result
        run = await bench.runs.recall(step.run_id)
    for tool_call in run.calls.values():  # A failure elsewhere must not turn a healthy call into an unknown one.
        if tool_call.state == "running" and not tool_call.child and not run.cancelled:
            await orphaned(step, tool_call)
    if run.calls:
        await confirm_running(bench, await bench.runs.get(step.run_id))
    if not run.closed:
        await bench.wrap_up(run)
    return await bench.runs.change(step.run_id, close)


async def _decide(step: Step, request: Finish, run: RunRecord) -> Result:
    bench, after = step.bench, request.after
    completes = not (request.cancel or request.failure or run.ending)
    if completes:
        await bench.snapshot(run.pins)
        await tell_left(bench, run, [after] if after else [])
    last_text = (await bench.records.messages.get(run.last_text)).text if completes and run.last_text else ""
    text = (after and after.message) or last_text
    typed = await check_answer(bench, run, text, request.payload) if completes else Typed(None)

    def edit(change: Change) -> Result:
        run = change.run
        if request.cancel:
            change.cancel("Its workflow was cancelled in Temporal.")
        elif request.failure:
            change.end(Failed(failure=request.failure))
        elif not run.ending:
            change.proceed()
            record_end(change, after)
            if not text and after and not after.message_id and run.task:
                change.note(prompts.CLOSING)
                return Replied()
            if not conclude(change, text, typed):
                return Replied()
        # Extensions hear of the ending before the Run's callers do.
        return Ended(state=run.state) if bench.extensions.loaded or run.calls else close(change)

    return await step.commit(edit)
