"""The calls that the runtime makes to Temporal, each bounded in time."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ..domain.errors import TemporalUnavailable
from ..domain.position import Labels, Position
from ..domain.runs import AgentRecord, RunRecord
from ..domain.steps import WORKFLOW
from ..domain.views import RunStatus
from ..workflows import display, payloads

RPC_SECONDS = 5.0
QUERY_SECONDS = 2.0
STARTS_AT_ONCE = 4
"""A burst of new Runs waits here. In the server's queue it would hold up the heartbeats of those under way."""
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class Engine:
    def __init__(self, client: Client, *, indexed: bool) -> None:
        self.client = client
        self.eager = False
        """Whether this process has a worker that can take a new workflow's first task directly."""
        self._indexed = indexed
        self._turns = asyncio.Semaphore(STARTS_AT_ONCE)
        self._starting: set[str] = set()

    async def start(self, run: RunRecord, agent: AgentRecord) -> bool:
        """False if the Run has, or had, a workflow already."""
        labels = Labels(agent_id=agent.id, definition=agent.definition or "assistant", indexed=self._indexed)
        if run.id in self._starting:
            return True
        self._starting.add(run.id)
        try:
            async with self._turns, self._call():
                await self.client.start_workflow(
                    WORKFLOW,
                    payloads.pack_position(Position(labels=labels), run.id),
                    id=run.id,
                    task_queue=agent.task_queue or run.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    request_eager_start=self.eager,
                    static_summary=display.summary(labels),
                    search_attributes=display.first_attributes(labels),
                )
        except WorkflowAlreadyStartedError:
            return False
        finally:
            self._starting.discard(run.id)
        return True

    async def signal(self, workflow_id: str, name: str, *args: Any) -> None:
        async with self._call(may_be_gone=True):
            await self.client.get_workflow_handle(workflow_id).signal(name, args=args)

    async def terminate(self, run_id: str, reason: str) -> None:
        async with self._call(may_be_gone=True):
            await self.client.get_workflow_handle(run_id).terminate(reason=reason)

    async def fate(self, run_id: str) -> str:
        """`open`, `missing`, or how the workflow closed."""
        async with self._call(may_be_gone=True):
            status = (await self.client.get_workflow_handle(run_id).describe()).status
            return "open" if status is None or status in _OPEN else status.name.lower()
        return "missing"

    async def status(self, run_id: str) -> RunStatus | None:
        with contextlib.suppress(Exception):
            async with asyncio.timeout(QUERY_SECONDS):
                handle = self.client.get_workflow_handle(run_id)
                return RunStatus.model_validate(await handle.query("status", rpc_timeout=timedelta(seconds=3)))
        return None

    async def ended_from_outside(self, since: float) -> list[str]:
        moment = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        query = f"WorkflowType = '{WORKFLOW}' AND ExecutionStatus = 'Terminated' AND CloseTime > '{moment}'"
        async with self._call():
            return [execution.id async for execution in self.client.list_workflows(query, limit=5000)]

    @contextlib.asynccontextmanager
    async def _call(self, *, may_be_gone: bool = False) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(RPC_SECONDS):
                yield
        except (RPCError, TimeoutError) as error:
            if not (may_be_gone and isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND):
                raise TemporalUnavailable(f"Temporal did not take the call: {error or 'it timed out'}") from None
