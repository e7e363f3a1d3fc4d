"""Telling the store's own processes from anyone else who can reach the embedded server, which has no login.

Whoever knows its port can start workflows, signal them, take their tasks and schedule activities. So everything that
the runtime sends through that server is signed with a key that only the store has, and an answer by signal needs a
code made with that key. On a cluster, Temporal's own access control does this job.
"""

import hmac
import json
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field

from ..domain.runs import RunRecord
from ..domain.steps import SignalledAnswer
from ..store.records import Records

SIGNATURE_BYTES = 16


@dataclass(frozen=True)
class Signer:
    """Signs for one store on its embedded server."""

    key: bytes = field(repr=False)
    earlier_runs: dict[str, str] = field(repr=False)
    """The Runs that were under way before the store had a key, each with the state that it was in."""

    def sign(self, data: bytes) -> bytes:
        return hmac.digest(self.key, data, "sha256")[:SIGNATURE_BYTES]

    def has_unsigned_history(self, run_id: str) -> bool:
        return run_id in self.earlier_runs

    def has_unsigned_steps(self, run_id: str) -> bool:
        """A Run that was waiting for a person had no step in flight."""
        return self.earlier_runs.get(run_id, "input_required") != "input_required"

    def answer_code(self, run: RunRecord, interaction_id: str, *, declines: bool) -> str:
        """A signal stays in history for anyone to read, so the code of a "no" must not serve for a "yes"."""
        question = run.interactions.get(interaction_id)
        facts = ["answer", run.id, interaction_id, declines, question.spent_codes if question else 0]
        return self.sign(json.dumps(facts).encode()).hex()

    def questions_of(self, run: RunRecord, codes: Collection[str]) -> list[str]:
        """The open questions that have one of these codes, for either answer."""
        return [
            interaction_id
            for interaction_id in run.interactions
            if any(self.answer_code(run, interaction_id, declines=declines) in codes for declines in (False, True))
        ]

    def has_valid_code(self, run: RunRecord, answer: SignalledAnswer) -> bool:
        expected = self.answer_code(run, answer.interaction_id, declines=answer.cancel or answer.input is False)
        return hmac.compare_digest(expected.encode(), (answer.code or "").encode())


async def find_signer(records: Records, cluster: str, *, embedded: bool) -> Signer | None:
    """A process that reaches the store's embedded server by its address signs too."""
    name = f"signing {cluster}"
    text = await records.settings.get(name)
    if text is None and embedded:
        first = {"key": secrets.token_hex(32), "earlier_runs": await records.runs.unsettled()}
        text = await records.settings.set_once(name, json.dumps(first))
    if text is None:
        return None
    found = json.loads(text)
    return Signer(bytes.fromhex(found["key"]), found["earlier_runs"])
