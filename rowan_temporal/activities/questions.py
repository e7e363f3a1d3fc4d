"""Opening a code phase's questions, and bringing the workflow and the store to agree on what is answered."""

from collections.abc import Sequence

from ..domain.boundaries import Failure
from ..domain.change import Change, answer_key
from ..domain.errors import InteractionConflict, InvalidArgument
from ..domain.interactions import SECRET_CHECKPOINT
from ..domain.runs import OpenInteraction, RunRecord
from ..domain.steps import Ask, Faulted, Halted, Result, SignalledAnswer, Sync, Synced, Waiting
from ..domain.values import checked_json
from ..workflows import display
from .step import Step


async def ask(step: Step, request: Ask) -> Result:
    def edit(change: Change) -> Result:
        change.proceed()
        if request.has_secret_checkpoint:
            message = f"Phase {request.phase!r} cannot suspend: {SECRET_CHECKPOINT}"
            return Faulted(failure=Failure(code="execution_failed", message=message))
        if request.suspends:
            change.run.code.pop(f"{request.branch}/{request.phase}", None)
        ids = change.ask(request.requests, step.id, request.timeout)
        return Waiting(ids=ids, expires_at=None if request.timeout is None else change.now + request.timeout)

    return await step.commit(edit, keys=[answer_key(step.run_id, question.id) for question in request.requests])


async def sync(step: Step, request: Sync) -> Result:
    """It stores no result: it reads the store's present state, so a repeat is harmless and never out of date."""
    bench = step.bench
    await _spend_codes(step, request.exposed_codes)
    refused = []
    for answer in request.signalled:
        if reason := await _take_signalled(step, answer):
            refused.append(reason[:300])
            await _spend_codes(step, [answer.code] if answer.code else [])
    children = [await bench.runs.get(child) for child in request.children]
    awaited = [id for wait in request.waits for id in wait.ids]
    mirrored = [id for child in children for id in child.interactions]

    def edit(change: Change) -> Result:
        run = change.run
        if run.ending:
            change.proceed()
        change.withdraw(request.expired, "expired")
        change.withdraw(request.abandoned, "withdrawn")
        if run.ending:  # A resolution was withdrawn.
            return Halted()
        if run.unconfirmed:
            run.unconfirmed = []
            change.touch()
        answers = {
            id: answer.input if wait.read and (answer := change.answer_to(id)) else None
            for wait in request.waits
            if run.interactions.keys().isdisjoint(wait.ids)
            for id in wait.ids
        }
        children_wait = _mirror(change, children)
        # A workflow task that ran again may have left questions behind. Only the workflow can tell.
        strays = [id for id in run.interactions if id not in (*awaited, *mirrored)] if request.idle else []
        parks = request.idle and children_wait and not answers and not strays
        if parks:
            change.park()
        else:
            change.proceed()
        questions = {id: item.interaction.prompt[: display.PROMPT_LENGTH] for id, item in run.interactions.items()}
        return Synced(answers=answers, parked=parks, questions=questions, refused=refused, strays=strays)

    read = [id for wait in request.waits if wait.read for id in wait.ids]
    return await bench.runs.change(step.run_id, edit, keys=[answer_key(step.run_id, id) for id in (*read, *mirrored)])


async def _take_signalled(step: Step, answer: SignalledAnswer) -> str | None:
    """Record an answer that came as a signal from outside the runtime, or say why it is refused."""
    services = step.bench.services
    if services.signer and not services.signer.has_valid_code(await step.bench.runs.get(step.run_id), answer):
        return f"The signal lacks the right `code` for that answer. Get it with: rowan show {step.run_id}"
    try:
        checked_json(answer.input, "The answer")
        await services.commands.respond(step.run_id, answer, signal=False)
    except (InteractionConflict, InvalidArgument) as error:
        return str(error)
    return None


async def _spend_codes(step: Step, codes: Sequence[str]) -> None:
    """These can now be read in history, and answered nothing. Each question that they belong to gets new ones."""
    signer = step.bench.services.signer

    def edit(change: Change) -> None:
        for interaction_id in signer.questions_of(change.run, codes) if signer else ():
            change.spend_code(interaction_id)

    if signer and codes:
        await step.bench.runs.change(step.run_id, edit)


def _mirror(change: Change, children: Sequence[RunRecord]) -> bool:
    """Show sub-agents' questions on this Run too, and say whether all of them are waiting for people."""
    run, waiting = change.run, True
    for child in children:
        stale = [id for id, item in run.interactions.items() if item.child == child.id and id not in child.interactions]
        change.withdraw(stale, "closed in the sub-agent")
        for id, item in child.interactions.items():
            if change.answer_to(id):
                waiting = False  # It was answered since the child was read.
            elif id not in run.interactions:
                change.proceed()
                group = f"{child.id} {item.group}"
                run.interactions[id] = OpenInteraction(interaction=item.interaction, group=group, child=child.id)
                change.touch()
        waiting &= child.state == "input_required"
    return waiting
