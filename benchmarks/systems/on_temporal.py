"""What the peers on Temporal share: a worker in the same process, and eager starts."""

import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import TerminatedError
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from benchmarks.systems import Finished, RunAgent


@asynccontextmanager
async def serve_workflow(
    client: Client, workflow: type, *, activities: Sequence[Callable] = (), plugins: Sequence = ()
) -> AsyncIterator[RunAgent]:
    queue = uuid.uuid4().hex

    async def run_agent(prompt: str) -> Finished:
        id = uuid.uuid4().hex
        try:
            answer = await client.execute_workflow(
                workflow.run, prompt, id=id, task_queue=queue, request_eager_start=True
            )
        except WorkflowFailureError as error:
            if not isinstance(error.cause, TerminatedError) or "history" not in str(error.cause).lower():
                raise
            answer = None
        return Finished(answer, id)

    # Passed through, as Temporal advises, so that the sandbox imports nothing again for each Run.
    runner = SandboxedWorkflowRunner(restrictions=SandboxRestrictions.default.with_passthrough_all_modules())
    async with Worker(
        client, task_queue=queue, workflows=[workflow], activities=activities, plugins=plugins, workflow_runner=runner
    ):
        yield run_agent
