"""Records as Temporal payloads. They bypass the host's converter, so they read the same under any."""

from typing import TypeVar

from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

INLINE_BYTES = 2048
OWNER = "rowan-run"
"""Marks a payload as too large for history. The codec keeps it in the store, with the Run that this names."""

M = TypeVar("M", bound=BaseModel)


def pack(record: BaseModel, run_id: str | None) -> RawValue:
    data = record.__pydantic_serializer__.to_json(record, exclude_defaults=True, by_alias=True)
    payload = Payload(metadata={"encoding": b"json/plain"}, data=data)
    if run_id and len(data) > INLINE_BYTES:
        payload.metadata[OWNER] = run_id.encode()
    return RawValue(payload)


def unpack(kind: type[M], raw: RawValue) -> M:
    return kind.model_validate_json(raw.payload.data)


def ended_signal(run_id: str) -> str:
    return f"rowan_run_ended:{run_id}"
