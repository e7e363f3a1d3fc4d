"""Records as Temporal payloads. They bypass the host's converter, so they read the same under any."""

import hashlib
from typing import TypeVar

from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from ..domain.position import Position

INLINE_BYTES = 2048
OWNER = "rowan-run"
"""Marks a payload as too large for history. The codec keeps it in the store, with the Run that this names."""
PURPOSE = "rowan-purpose"
"""A hash of what a payload is for, such as one step of one Run.

On the embedded server the codec signs it along with the data, and empties it on any payload whose signature is wrong.
Elsewhere the codec leaves it out.
"""

M = TypeVar("M", bound=BaseModel)


def pack(record: BaseModel, run_id: str | None, purpose: str | None = None) -> RawValue:
    data = record.__pydantic_serializer__.to_json(record, exclude_defaults=True, by_alias=True)
    payload = Payload(metadata={"encoding": b"json/plain"}, data=data)
    if run_id and len(data) > INLINE_BYTES:
        payload.metadata[OWNER] = run_id.encode()
    if purpose:
        payload.metadata[PURPOSE] = _hashed(purpose)
    return RawValue(payload)


def pack_position(position: Position, run_id: str) -> RawValue:
    """The input of a Run's workflow."""
    return pack(position, run_id, start_of(run_id))


def unpack(kind: type[M], raw: RawValue) -> M:
    return kind.model_validate_json(raw.payload.data)


def is_forged(raw: RawValue, purpose: str) -> bool:
    """Whether it came through the embedded server without having been signed for this purpose."""
    metadata = raw.payload.metadata
    return PURPOSE in metadata and metadata[PURPOSE] != _hashed(purpose)


def start_of(run_id: str) -> str:
    return f"start {run_id}"


def request_for(workflow_id: str, activity: str, step: str = "") -> str:
    return f"request {workflow_id} {activity} {step}"


def receipt_for(run_id: str) -> str:
    return f"receipt {run_id}"


def _hashed(purpose: str) -> bytes:
    return hashlib.sha256(purpose.encode()).digest()[:16]


def ended_signal(run_id: str) -> str:
    return f"rowan_run_ended:{run_id}"
