"""Finding and connecting to Temporal."""

import asyncio
import contextlib
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio.api.operatorservice.v1 import ListSearchAttributesRequest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime
from temporalio.service import GrpcCompression, RPCError

from ..control.signing import Signer, find_signer
from ..domain.errors import InvalidArgument, TemporalUnavailable
from ..domain.secrecy import redact_error, secrets_in
from ..store.records import Records
from ..workflows.display import ATTRIBUTES
from . import embedded
from .codec import with_store_codec

CONNECT_SECONDS = 5
# History holds references, which are too small to be worth compressing.
_PLAIN: dict[str, Any] = {"grpc_compression": GrpcCompression.NONE}

telemetry: ContextVar[Runtime | None] = ContextVar("telemetry", default=None)
"""The SDK runtime for connections made from here on, if they should export metrics."""


@dataclass
class Connection:
    client: Client
    cluster: str
    """The namespace's name and id, which tell it from one of the same name on another cluster."""
    indexed: bool
    server: embedded.EmbeddedServer | None
    signer: Signer | None


async def connect(temporal: Client | str | None, records: Records) -> Connection:
    if not isinstance(temporal, Client | str | None):
        raise InvalidArgument("`temporal` must be an address such as localhost:7233, or a temporalio Client.")
    options = {} if isinstance(temporal, Client) else environment_options()
    if isinstance(temporal, str):
        options["target_host"] = temporal
    server = None
    if not isinstance(temporal, Client) and not options.get("target_host"):
        folder = records.db.store.folder
        if folder is None:
            raise InvalidArgument("A PostgresStore needs a Temporal cluster. Pass `temporal`, or set TEMPORAL_ADDRESS.")
        server = await embedded.join(folder, has_unfinished_runs=records.outbox.has_unfinished)
        options = {"target_host": server.address}
    try:
        client, cluster = await _reach(temporal, options)
        signer = await find_signer(records, cluster, embedded=server is not None)
        indexed = await _is_indexed(client)
        return Connection(with_store_codec(client, records.blobs, signer), cluster, indexed, server, signer)
    except BaseException:
        if server:
            await server.leave()
        raise


def environment_options() -> dict[str, Any]:
    """Temporal's standard variables and configuration file, as arguments for `Client.connect`."""
    try:
        return dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, OSError, ValueError) as error:
        raise InvalidArgument(f"The TEMPORAL_* variables or temporal.toml cannot be used: {error}") from None


async def _reach(temporal: Client | str | None, options: dict[str, Any]) -> tuple[Client, str]:
    where = temporal.service_client.config.target_host if isinstance(temporal, Client) else options["target_host"]
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            client = (
                temporal
                if isinstance(temporal, Client)
                else await Client.connect(**_PLAIN | options, runtime=telemetry.get())
            )
            found = await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace), retry=True
            )
    except (RuntimeError, RPCError, TimeoutError, ValueError, OSError) as error:
        reason = redact_error(str(error) or "no answer", secrets_in("key", options.get("api_key") or ""))[:300]
        raise TemporalUnavailable(
            f"Cannot use Temporal at {where}: {reason}. Check `temporal` or TEMPORAL_ADDRESS, and TEMPORAL_NAMESPACE. "
            "With a SQLite store, leave both out to get an embedded server."
        ) from None
    return client, f"{client.namespace} ({found.namespace_info.id})"


async def _is_indexed(client: Client) -> bool:
    with contextlib.suppress(RPCError):  # Not every account may ask.
        request = ListSearchAttributesRequest(namespace=client.namespace)
        found = await client.operator_service.list_search_attributes(request, timeout=timedelta(seconds=2))
        return all(key.name in found.custom_attributes for key in ATTRIBUTES)
    return False
