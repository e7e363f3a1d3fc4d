"""The commands on a Run. Each is admitted in the store first, and only then delivered."""

import time
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..domain.boundaries import Ending
from ..domain.change import Change, answer_key
from ..domain.config import Placement
from ..domain.errors import InvalidArgument
from ..domain.interactions import Answer
from ..domain.messages import InputPart, TextPart
from ..domain.output_types import refer_to
from ..domain.records import explain
from ..domain.runs import RunRecord
from ..domain.schemas import checked_output_type, checked_schema
from ..domain.steps import SignalledAnswer
from ..domain.values import checked_json, checked_key, checked_metadata, new_id, now
from ..store.keys import Key
from ..store.leases import live_workers
from ..store.records import Records
from . import tracing
from .dispatcher import CANCEL_GRACE, Dispatcher
from .engine import Engine

_PARTS = TypeAdapter(list[InputPart], config={"defer_build": True})


def checked_input(value: Any) -> list[InputPart]:
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, bytes) for item in items):
        raise InvalidArgument("input must be text, or text and image parts. Decode bytes first.")
    plain = checked_json([{"type": "text", "text": item} if isinstance(item, str) else item for item in items], "input")
    try:
        parts = _PARTS.validate_python(plain)
    except ValidationError as error:
        raise InvalidArgument(f"input must be text, or text and image parts: {explain(error)}") from None
    if all(isinstance(part, TextPart) and not part.text.strip() for part in parts):
        raise InvalidArgument("input is empty. Give the Agent some text or an image.")
    return parts


class Commands:
    def __init__(
        self,
        records: Records,
        engine: Engine,
        dispatcher: Dispatcher,
        cluster: str,
        task_queue: str,
        placement: Placement,
    ) -> None:
        self._records, self._runs, self._engine, self._dispatcher = records, records.runs, engine, dispatcher
        self._cluster, self._defaults = cluster, {"task_queue": task_queue, "placement": placement}

    async def start(
        self,
        agent_id: str,
        *,
        input: Any,
        idempotency_key: str | None,
        metadata: Any,
        output_type: Any,
        type_ref: Any = None,
    ) -> str:
        """A caller in another process gives its type as a schema and a `type_ref`."""
        fields = {
            "input": checked_input(input),
            "metadata": checked_metadata(metadata),
            "output_schema": None if output_type is None else checked_output_type(output_type),
            "output_type": type_ref or refer_to(output_type),
        }
        # Stored keys have the digest of the plain schema.
        needs_digest = output_type is not None and idempotency_key is not None
        asked = checked_schema(output_type, "output_type") if needs_digest else None
        return await self._admit(agent_id, idempotency_key, fields, asked)

    async def compact(self, agent_id: str, idempotency_key: str | None) -> str:
        return await self._admit(agent_id, idempotency_key, {"entry": "compact"})

    async def _admit(
        self, agent_id: str, idempotency_key: str | None, fields: dict[str, Any], schema: dict[str, Any] | None = None
    ) -> str:
        fields |= self._defaults
        run = RunRecord(id=new_id("run"), agent_id=checked_key(agent_id, "agent_id"), created_at=now(), **fields)
        request = run.model_dump(include={"input", "output_schema", "entry"}) | {"output_schema": schema}
        key = Key.of(f"start {agent_id}", idempotency_key, request, run.metadata)
        with tracing.run_span(run):
            run_id, agent, is_head = await self._runs.admit(run, key, self._cluster)
        if is_head:
            await self._dispatcher.promptly(self._engine.start(run, agent))
        return run_id

    async def respond(self, run_id: str, given: SignalledAnswer, *, signal: bool = True) -> None:
        interaction_id = given.interaction_id
        answer = Answer(
            input=None if given.cancel else given.input,
            cancelled=given.cancel,
            reason=given.reason,
            metadata=checked_metadata(given.metadata),
        )
        keys = [answer_key(run_id, interaction_id)]

        def record(change: Change) -> tuple[RunRecord, str | None]:
            item = change.run.interactions.get(interaction_id)
            if item and item.child:
                return change.run, item.child
            change.answer(interaction_id, answer)
            return change.run, None

        def mirror(change: Change) -> None:
            if interaction_id in change.run.interactions:
                change.close_interaction(interaction_id, answer)

        run, child = await self._runs.change(run_id, record, keys=keys)
        if child:
            await self.respond(child, given)
            await self._runs.change(run_id, mirror)
        elif signal and interaction_id in run.unconfirmed:
            await self._dispatcher.promptly(self._dispatcher.announce_answer(run, given))

    async def cancel(self, run_id: str, reason: str | None) -> Ending:
        def record(change: Change) -> RunRecord:
            change.cancel(reason)
            return change.run

        with self._records.live.watch(run_id) as watch:
            run = await self._runs.change(run_id, record)
            if not run.closed:
                self._dispatcher.soon(self._dispatcher.announce_end(run))
            if not run.finished and await live_workers(self._records.db):
                deadline = time.monotonic() + CANCEL_GRACE
                while not run.finished and (left := deadline - time.monotonic()) > 0:
                    await watch.wait(left)
                    run = await self._runs.get(run_id)
        if not run.finished:
            await self._runs.change(run_id, Change.finish)
            run = await self._runs.get(run_id)
        if run.children:
            await self._dispatcher.promptly(self._dispatcher.announce_end(run))
        assert run.ending
        return run.ending

    async def steer(self, run_id: str, content: list[InputPart], idempotency_key: str | None) -> None:
        key = Key.of(f"steer {run_id}", idempotency_key, [part.model_dump() for part in content])

        def record(change: Change) -> None:
            if first := change.known.get(key.key):
                key.check(first["request"], run_id)
            else:
                change.steer(content)
                change.log("step", key.key, request=key.request)

        await self._runs.change(run_id, record, step=key.key)
