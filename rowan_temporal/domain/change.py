"""Every transition of a Run, as pure edits to its record. The store commits a `Change` whole or not at all."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from .boundaries import RUN_TRANSITIONS, Cancelled, Ending, Failed, Failure, RunState, failed
from .calls import CALL_TRANSITIONS, CallState, Presentation, ToolResult
from .errors import InteractionConflict, InvalidArgument, RunStateConflict
from .holds import EVERY_TOOL, Finding, Hold
from .interactions import Answer, Interaction
from .messages import InputPart, Message, Part, TextPart, ToolResultPart, Usage, acts
from .records import parse
from .resources import ToolSpec
from .runs import OpenCall, OpenInteraction, RunRecord, child_run_id
from .schemas import misfit
from .values import digest, new_id


class Entry(NamedTuple):
    """A line of a Run's journal: a durable event, or with kind `step` a step's result."""

    ordinal: int
    kind: str
    key: str | None
    body: dict[str, Any]


class Halt(Exception):
    """The Run is ending, so the step must not go ahead."""


class IllegalTransition(Exception):
    pass


def answer_key(run_id: str, interaction_id: str) -> str:
    return f"{run_id}/answer/{interaction_id}"


def resolution_key(call_id: str) -> str:
    return f"{call_id}/resolved"


def unknown_outcome(why: str) -> ToolResult:
    text = f"Outcome unknown: {why}. The call may or may not have taken effect. Check before repeating it."
    return ToolResult(ok=False, content=text)


def effects_note(tools: Iterable[str]) -> str:
    return (
        f"That work did not finish, but its calls of these tools took effect: {', '.join(tools)}. Do not repeat them."
    )


def doubt_note(doubts: Mapping[str, str]) -> str:
    calls = "".join(f"\n- {call_id}: {description}" for call_id, description in doubts.items())
    return f"It is unknown whether these tool calls took effect. Do not repeat one before checking.{calls}"


class Change:
    def __init__(self, run: RunRecord, now: float, known: Mapping[str, dict[str, Any]] | None = None) -> None:
        self.run = run
        self.now = now
        self.known = known or {}
        """The journal entries that were asked for by key."""
        self.entries: list[Entry] = []
        self.messages: list[Message] = []
        self.spent: list[Usage] = []
        self.holds: list[Hold] = []
        self.lifted: list[str] = []
        """The call ids of the holds that end, after the new ones are placed."""
        self.findings: list[Finding] = []
        self.urgent = False
        """Whether processes that do not follow this Run closely should hear of it."""
        self.finishes = False

    def log(self, kind: str, key: str | None = None, /, **body: Any) -> None:
        self.run.version += 1
        self.run.updated_at = self.now
        self.entries.append(Entry(self.run.version, kind, key, body))

    def touch(self) -> None:
        """Make sure that an edit without an event is written."""
        if not self.entries:
            self.log("step")

    # The Run

    def admit(self) -> None:
        self.log("run_state_changed", to_state="queued")

    def _move(self, state: RunState) -> None:
        run, before = self.run, self.run.state
        if state not in RUN_TRANSITIONS[before]:
            raise IllegalTransition(f"Run {run.id} cannot become {state} while it is {before}")
        run.worked, run.running_since = run.elapsed(self.now), self.now if state == "running" else None
        run.state = state
        fields = run.boundary.model_dump(exclude={"type"}) if run.boundary else {}
        self.log("run_state_changed", from_state=before, to_state=state, **fields)
        self.urgent = True

    def proceed(self) -> None:
        """Let a step go ahead, or refuse it."""
        if self.run.ending:
            raise Halt
        self.block(None)
        if self.run.state == "input_required":
            self._move("queued")
        if self.run.state == "queued":
            self._move("running")

    def within_limits(self, *, spending: bool) -> bool:
        if reason := self.run.exhausted(self.now, spending=spending):
            self.end(failed("limit_exceeded", reason))
        return not reason

    def spend(self, usage: Usage) -> None:
        """Count a model call."""
        self.spent.append(usage)
        self.run.usage += usage
        self.run.step_count += 1

    def collect(self, child: RunRecord, *, in_branch: bool = False) -> None:
        """Count what a sub-agent spent and did, once it has ended."""
        run = self.run
        if child.id not in run.children:
            return
        run.usage += child.usage
        run.step_count += child.step_count
        if run.parent or in_branch:
            run.effects |= child.effects
        # An indeterminate call has not told the model what its sub-agent did, so delegating again would repeat that.
        for cause in (call_id for call_id in run.doubts if child_run_id(call_id) == child.id):
            self.holds += [effect.model_copy(update={"cause": cause}) for effect in child.effects.values()]
        self.drop_child(child.id)

    def drop_child(self, child_id: str) -> None:
        self.run.children.remove(child_id)
        if self.run.ending:
            self.lifted.append(child_id)
        self.touch()

    def park(self) -> None:
        if self.run.state != "input_required":
            self.proceed()
            self._move("input_required")

    def block(self, reason: str | None, retry_at: float | None = None) -> None:
        run = self.run
        if (reason, retry_at) != (run.blocked_on, run.retry_at) and not (reason and run.finished):
            run.retry_at = retry_at
            run.blocked_on, run.blocked_at = reason, (run.blocked_at or self.now) if reason else None
            self.touch()

    def end(self, ending: Ending) -> None:
        """Decide how the Run ends. Steps in flight may still record what they did. The first decision stands."""
        if not self.run.ending:
            self.run.ending, self.run.ending_at = ending, self.now
            self.urgent = True
            self.touch()

    def cancel(self, reason: str | None) -> None:
        run = self.run
        if run.finished or run.cancelled:
            return
        self.end(Cancelled(reason=reason))
        run.cancelled, run.ending_at, self.urgent = True, self.now, True
        self.touch()
        if run.state != "running":
            self.finish()

    def finish(self, ending: Ending | None = None) -> None:
        """End the Run now, giving every open call its result and every open question its answer."""
        run = self.run
        if run.finished:
            return
        if ending:
            self.end(ending)
        assert run.ending
        why = "the Run was cancelled" if run.cancelled else "the Run ended"
        for call in list(run.calls.values()):
            self.abandon(call, why)
        for interaction_id in list(run.interactions):
            self._close_question(interaction_id, Answer(cancelled=True, reason=why))
        if run.ending.type != "completed":
            self.note_unseen_effects()
        if run.began_at is not None:
            self.apply_steering()
        if run.doubts and isinstance(run.ending, Failed):
            failure = run.ending.failure
            if failure.code != "runtime_interrupted":
                calls = "; ".join(f"{call_id} ({description})" for call_id, description in run.doubts.items())
                advice = "Find out what happened, and record it with resolve_tool_call()."
                failure = Failure(code="tool_indeterminate", message=f"Unknown effect: {calls}. {advice}")
            run.ending = Failed(failure=failure.model_copy(update={"tool_call_ids": list(run.doubts)}))
        self.block(None)
        run.input, run.steering, run.unconfirmed, run.code, run.instructions = [], [], [], {}, {}
        run.repeats = {}
        run.finished_at, self.finishes = self.now, True
        self._move(run.ending.type)

    # Messages

    def say(
        self, role: Literal["user", "assistant", "tool"], content: Sequence[Part], *, quiet: bool = False, **fields: Any
    ) -> Message:
        run = self.run
        run.seq += 1
        fields.setdefault("id", new_id("msg"))
        message = Message(role=role, content=list(content), run_id=run.id, seq=run.seq, **fields)
        self.messages.append(message)
        if quiet:
            self.touch()
        else:
            run.message_count += 1
            self.log("message_committed", message=message.id)
        if role == "assistant" and not message.branch:
            if acts(content) or message.stop in ("length", "refusal"):
                run.last_text = None
            elif message.text.strip():
                run.last_text = message.id
        return message

    def note(self, text: str, kind: Literal["phase", "note"] = "note", **fields: Any) -> Message:
        return self.say("user", [TextPart(text=text)], kind=kind, **fields)

    def note_unseen_effects(self) -> None:
        """Work outside the main conversation was cut short. Unless its model is told, it would do that work again."""
        if self.run.effects and not self.run.parent:
            doubts = f"\n{doubt_note(self.run.doubts)}" if self.run.doubts else ""
            self.note(effects_note(self.run.effects) + doubts)

    def steer(self, content: list[InputPart]) -> None:
        if self.run.ending:
            raise RunStateConflict(f"Run {self.run.id} has ended. Start another Run with that text.")
        self.run.steering.append(content)
        self.urgent = True
        self.touch()

    def apply_steering(self) -> None:
        for content in self.run.steering:
            self.run.task.append(self.say("user", content).id)
            self.run.last_text = None
        self.run.steering = []

    # Tool calls

    def declare(self, message: Message) -> list[OpenCall]:
        calls = [
            OpenCall(id=part.id, name=part.name, message_id=message.id, branch=message.branch)
            for part in message.tool_calls
        ]
        for call in calls:
            self.run.calls[call.id] = call
            self.run.tool_call_count += 1
            self._log_call(call)
        return calls

    def move_call(self, call: OpenCall, state: CallState, key: str | None = None, **body: Any) -> None:
        if state not in CALL_TRANSITIONS[call.state]:
            raise IllegalTransition(f"Tool call {call.id} cannot become {state} while it is {call.state}")
        call.state, call.worker, call.token = state, None, None
        self._log_call(call, key, **body)

    def _log_call(self, call: OpenCall, key: str | None = None, **body: Any) -> None:
        self.log("tool_state_changed", key, id=call.id, name=call.name, state=call.state, call=call.message_id, **body)

    def fence(self, call: OpenCall, worker: str, token: str, spec: ToolSpec) -> None:
        """Claim the call for one execution. On a running call this is a takeover, which voids the old token."""
        if call.state != "running":
            self.move_call(call, "running")
            call.entries += 1
        else:
            call.takeovers += call.worker is not None
            if call.may_have_acted:
                call.doubt = call.doubt or "its worker was lost"
        call.worker, call.token = worker, token
        call.read_only, call.repeatable = spec.read_only, spec.read_only or spec.idempotent
        self.touch()

    def settle(
        self, call: OpenCall, result: ToolResult, *, shown: Presentation | None = None, redacted: bool = False
    ) -> Message:
        """Give the call its one result, whose effect is known."""
        if call.state == "suspended" and result.ok:  # Its `confirm` found the effect of an earlier attempt.
            self.move_call(call, "running")
        message = self._give_result(call, result, redacted=redacted)
        state: CallState = "completed" if result.ok else "failed"
        self.move_call(call, state, call.id, reply=message.id, presentation=shown and shown.model_dump())
        return message

    def refuse(self, call: OpenCall, reason: str) -> Message:
        """For a call that has had no effect."""
        assert call.doubt is None, "only a success settles a call that may have had its effect"
        return self.settle(call, ToolResult(ok=False, content=reason))

    def abandon(self, call: OpenCall, why: str) -> Message:
        """Close a call whose function will never report back."""
        if call.state == "indeterminate":  # Nobody resolved it while its Run waited.
            return self._fail_on_doubt(call, unknown_outcome(call.doubt or why))
        if call.may_have_acted:
            return self.settle_unknown(call, why, unknown_outcome(why))
        return self.refuse(call, f"{'Not run' if call.state == 'pending' else 'Not finished'}: {why}.")

    def _give_result(self, call: OpenCall, result: ToolResult, **fields: Any) -> Message:
        run = self.run
        del run.calls[call.id]
        if call.name != "route":  # What was said before this outcome was known is no answer.
            run.last_text = None
        if (run.parent or call.branch) and result.ok and call.entries and not call.read_only:
            run.effects[call.name] = self._hold_for(call, "took effect, in a sub-agent that never gave its result")
        part = ToolResultPart(tool_call_id=call.id, name=call.name, **vars(result))
        return self.say("tool", [part], branch=call.branch, quiet=call.branch == call.id, **fields)

    # Unknown effects

    def settle_unknown(self, call: OpenCall, why: str, result: ToolResult) -> Message:
        """Record the call as indeterminate, with this result for the model. The Run will fail."""
        self._doubt(call, why)
        message = self._fail_on_doubt(call, result)
        self.move_call(call, "indeterminate", call.id, reply=message.id)
        return message

    def ask_for_resolution(self, call: OpenCall, why: str, question: Interaction) -> None:
        """Record the call as indeterminate, and leave it without a result until a person gives it one."""
        self._doubt(call, why)
        self.move_call(call, "indeterminate", call.id, result=unknown_outcome(why).model_dump())
        call.resolution = self.ask([question], f"resolution {call.id}")[question.id]

    def resolve(self, finding: Finding, metadata: dict[str, Any], **body: Any) -> None:
        """Record what a person found out. It ends the doubt, and lifts its holds."""
        call_id, result = finding.tool_call_id, finding.result.model_dump()
        self.forget_doubt(call_id)
        self.findings.append(finding)
        body |= {"tool_call_id": call_id, "result": result, "answer_metadata": metadata}
        self.log("tool_call_resolved", resolution_key(call_id), **body)

    def forget_doubt(self, call_id: str) -> None:
        if self.run.doubts.pop(call_id, None) is not None:
            self.touch()

    def _doubt(self, call: OpenCall, why: str) -> None:
        run, call.doubt = self.run, why
        run.doubts[call.id] = f"{call.name}: {why}"
        if call.child is None:
            self.holds.append(self._hold_for(call, f"may already have taken effect: {why}"))
        elif call.child in run.children:
            self.holds.append(Hold(tool_call_id=call.child, tool_name=EVERY_TOOL, run_id=run.id, reason=why))

    def _hold_for(self, call: OpenCall, reason: str) -> Hold:
        return Hold(
            tool_call_id=call.id,
            tool_name=call.name,
            run_id=self.run.id,
            reason=reason,
            cause=call.id,
            message_id=call.message_id,
        )

    def _fail_on_doubt(self, call: OpenCall, result: ToolResult) -> Message:
        doubts = {call.id: f"{call.name}: {call.doubt}"}
        message = self._give_result(call, result, doubts=doubts)
        self.end(failed("tool_indeterminate", doubts[call.id]))
        if call.branch:  # The main conversation has not seen this call, and its model must learn of it.
            self.note(doubt_note(doubts), doubts=doubts)
        return message

    def _take_resolution(self, call: OpenCall, answer: Answer) -> None:
        if answer.cancelled:
            self.abandon(call, "nobody resolved it")
            return
        result = parse(ToolResult, answer.input, "resolution")
        finding = Finding(tool_call_id=call.id, tool_name=call.name, result=result, is_told=True)
        self.resolve(finding, answer.metadata, reply=self._give_result(call, result).id)

    # Interactions

    def ask(
        self, requests: Sequence[Interaction], group: str, timeout: float | None = None, **fields: Any
    ) -> dict[str, str]:
        """Open questions, and map each one's own id to its id in the Run. `known` must cover their answer keys."""
        run, ids = self.run, {}
        for request in requests:
            taken = request.id in run.interactions or answer_key(run.id, request.id) in self.known
            ids[request.id] = f"{request.id}-{digest(run.id, group)[:8]}" if taken or run.parent else request.id
            expires_at = None if timeout is None else self.now + timeout
            interaction = request.model_copy(update={"id": ids[request.id], "expires_at": expires_at, **fields})
            run.interactions[interaction.id] = OpenInteraction(interaction=interaction, group=group)
        self.touch()
        return ids

    def answer_to(self, interaction_id: str) -> Answer | None:
        key = answer_key(self.run.id, interaction_id)
        body = self.known.get(key) or next((entry.body for entry in self.entries if entry.key == key), None)
        return None if body is None else Answer.model_validate({**body, "metadata": body["answer_metadata"]})

    def answer(self, interaction_id: str, answer: Answer) -> None:
        """Record a person's answer. `known` must cover its answer key."""
        run = self.run
        item = run.interactions.get(interaction_id)
        if item is None:
            return self._check_repeat(interaction_id, answer)
        if run.ending or (item.interaction.expires_at or self.now) < self.now:
            why = "its Run is ending" if run.ending else "it has expired"
            raise InteractionConflict(f"Too late to answer {interaction_id}: {why}.", cancelled=True)
        schema = item.interaction.answer_schema
        if schema is not None and not answer.cancelled and (problem := misfit(schema, answer.input)):
            advice = "Use resolve_tool_call()" if item.interaction.kind == "resolution" else "Answer again"
            raise InvalidArgument(f"The answer to {interaction_id} does not fit its schema ({problem}). {advice}.")
        call = run.calls.get(item.interaction.tool_call_id or "")
        if call and call.approval == interaction_id and answer.input is True:
            self.lifted += call.cautions
        run.unconfirmed.append(interaction_id)
        return self.close_interaction(interaction_id, answer)

    def _check_repeat(self, interaction_id: str, answer: Answer) -> None:
        earlier = self.answer_to(interaction_id)
        if earlier is None:
            still_open = ", ".join(self.run.interactions) or "none"
            raise InteractionConflict(f"Run {self.run.id} has no interaction {interaction_id!r}. Open: {still_open}.")
        if digest(earlier.input, earlier.cancelled) != digest(answer.input, answer.cancelled):
            what = f"closed ({earlier.reason or 'cancelled'})" if earlier.cancelled else "answered differently"
            raise InteractionConflict(
                f"{interaction_id} was already {what}, and that stands.",
                cancelled=earlier.cancelled,
                reason=earlier.reason,
            )

    def close_interaction(self, interaction_id: str, answer: Answer) -> None:
        run, closed = self.run, self._close_question(interaction_id, answer)
        call = run.calls.get(closed.interaction.tool_call_id or "")
        if call and call.resolution == interaction_id:
            self._take_resolution(call, answer)
        if run.state == "input_required" and all(item.group != closed.group for item in run.interactions.values()):
            self._move("queued")

    def spend_code(self, interaction_id: str) -> None:
        """Give the question a new answer code, since the old one can now be read in history."""
        if item := self.run.interactions.get(interaction_id):
            self.run.interactions[interaction_id] = item.model_copy(update={"spent_codes": item.spent_codes + 1})
            self.touch()

    def withdraw(self, interaction_ids: Sequence[str], reason: str) -> None:
        """Close, unanswered, those of these questions that are still open."""
        for interaction_id in interaction_ids:
            if interaction_id in self.run.interactions:
                self.close_interaction(interaction_id, Answer(cancelled=True, reason=reason))

    def _close_question(self, interaction_id: str, answer: Answer) -> OpenInteraction:
        self.log(
            "interaction_resolved",
            answer_key(self.run.id, interaction_id),
            interaction_id=interaction_id,
            answer_metadata=answer.metadata,
            **answer.model_dump(exclude={"metadata"}),
        )
        self.urgent = True
        return self.run.interactions.pop(interaction_id)
