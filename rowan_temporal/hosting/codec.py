"""The payload codec that keeps large values out of Temporal's history, in the store."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Self

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec, SerializationContext, WithSerializationContext

from ..store.blobs import Blobs
from ..workflows.payloads import OWNER

_STORED = "rowan-stored"


@dataclasses.dataclass(frozen=True)
class StoreCodec(PayloadCodec):
    """It touches only the runtime's own payloads. The host's codec, if there is one, still sees every payload."""

    blobs: Blobs
    host: PayloadCodec | None = None

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        small = [await self._put(payload) if OWNER in payload.metadata else payload for payload in payloads]
        return await self.host.encode(small) if self.host else small

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        plain = await self.host.decode(payloads) if self.host else payloads
        return [await self._get(payload) if _STORED in payload.metadata else payload for payload in plain]

    async def _put(self, payload: Payload) -> Payload:
        run_id = payload.metadata[OWNER].decode()
        digest = await self.blobs.put_for_run(run_id, payload.data.decode())
        reference = json.dumps({"run": run_id, "stored": digest, "bytes": len(payload.data)})
        return Payload(metadata={"encoding": b"json/plain", _STORED: b"1"}, data=reference.encode())

    async def _get(self, payload: Payload) -> Payload:
        reference = json.loads(payload.data)
        data = await self.blobs.get(reference["run"], reference["stored"])
        if data is None:
            raise LookupError(f"Run {reference['run']} is no longer in the store.")
        return Payload(metadata={"encoding": b"json/plain"}, data=data.encode())


class _ContextualStoreCodec(StoreCodec, WithSerializationContext):
    """Only for a host's codec that wants a context, since the SDK then rebuilds its converter for each payload."""

    def with_context(self, context: SerializationContext) -> Self:
        assert isinstance(self.host, WithSerializationContext)
        return dataclasses.replace(self, host=self.host.with_context(context))


def store_converter(converter: DataConverter, blobs: Blobs) -> DataConverter:
    codec = converter.payload_codec
    host = codec.host if isinstance(codec, StoreCodec) else codec
    kind = _ContextualStoreCodec if isinstance(host, WithSerializationContext) else StoreCodec
    return dataclasses.replace(converter, payload_codec=kind(blobs, host))


def wants_context(converter: DataConverter) -> bool:
    return isinstance(converter.payload_codec, WithSerializationContext) or converter.external_storage is not None


def with_store_codec(client: Client, blobs: Blobs) -> Client:
    """The same connection, converter and interceptors, with the store's codec in front of the host's."""
    config = client.config(active_config=True)
    config["data_converter"] = store_converter(config["data_converter"], blobs)
    plugins, config["plugins"] = config["plugins"], []  # They have had their say on this configuration.
    wrapped = Client(**config)
    wrapped._config["plugins"] = plugins  # A Worker looks for its own plugins here.
    return wrapped
