"""The payload codec that keeps large values out of Temporal's history, and signs what the embedded server carries."""

import dataclasses
import hmac
import json
from collections.abc import Sequence
from typing import Self

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec, SerializationContext, WithSerializationContext

from ..control.signing import SIGNATURE_BYTES, Signer
from ..store.blobs import Blobs
from ..workflows.payloads import OWNER, PURPOSE

_STORED = "rowan-stored"
_SIGNATURE = "rowan-signature"
"""The signature, followed by the purpose that it covers."""


@dataclasses.dataclass(frozen=True)
class StoreCodec(PayloadCodec):
    """It changes only the runtime's own data. The host's codec, if there is one, still sees every payload."""

    blobs: Blobs
    signer: Signer | None
    host: PayloadCodec | None = None

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        ours = [await self._encode(p) if OWNER in p.metadata or PURPOSE in p.metadata else p for p in payloads]
        return await self.host.encode(ours) if self.host else ours

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        ours = await self.host.decode(payloads) if self.host else payloads
        return [await self._decode(p) if self.signer or _STORED in p.metadata else p for p in ours]

    async def _encode(self, payload: Payload) -> Payload:
        metadata, data = dict(payload.metadata), payload.data
        if (purpose := metadata.pop(PURPOSE, None)) and self.signer:
            metadata[_SIGNATURE] = self.signer.sign(purpose + data) + purpose
        if owner := metadata.pop(OWNER, None):
            digest = await self.blobs.put_for_run(owner.decode(), data.decode())
            metadata[_STORED] = b"1"
            data = json.dumps({"run": owner.decode(), "stored": digest, "bytes": len(data)}).encode()
        return Payload(metadata=metadata, data=data)

    async def _decode(self, payload: Payload) -> Payload:
        metadata, data = dict(payload.metadata), payload.data
        if metadata.pop(_STORED, None):
            reference = json.loads(data)
            stored = await self.blobs.get(reference["run"], reference["stored"])
            if stored is None:
                raise LookupError(f"Run {reference['run']} is no longer in the store.")
            data = stored.encode()
        if self.signer:
            signed = metadata.pop(_SIGNATURE, b"")
            signature, purpose = signed[:SIGNATURE_BYTES], signed[SIGNATURE_BYTES:]
            is_valid = hmac.compare_digest(signature, self.signer.sign(purpose + data))
            metadata[PURPOSE] = purpose if is_valid else b""
        return Payload(metadata=metadata, data=data)


class _ContextualStoreCodec(StoreCodec, WithSerializationContext):
    """Only for a host's codec that wants a context, since the SDK then rebuilds its converter for each payload."""

    def with_context(self, context: SerializationContext) -> Self:
        assert isinstance(self.host, WithSerializationContext)
        return dataclasses.replace(self, host=self.host.with_context(context))


def store_converter(converter: DataConverter, blobs: Blobs, signer: Signer | None) -> DataConverter:
    codec = converter.payload_codec
    host = codec.host if isinstance(codec, StoreCodec) else codec
    kind = _ContextualStoreCodec if isinstance(host, WithSerializationContext) else StoreCodec
    return dataclasses.replace(converter, payload_codec=kind(blobs, signer, host))


def wants_context(converter: DataConverter) -> bool:
    return isinstance(converter.payload_codec, WithSerializationContext) or converter.external_storage is not None


def with_store_codec(client: Client, blobs: Blobs, signer: Signer | None) -> Client:
    """The same connection, converter and interceptors, with the store's codec in front of the host's."""
    config = client.config(active_config=True)
    config["data_converter"] = store_converter(config["data_converter"], blobs, signer)
    plugins, config["plugins"] = config["plugins"], []  # They have had their say on this configuration.
    wrapped = Client(**config)
    wrapped._config["plugins"] = plugins  # A Worker looks for its own plugins here.
    return wrapped
