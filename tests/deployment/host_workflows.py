"""A host application's workflows. Temporal's sandbox imports this file again for each execution."""

import asyncio
from typing import Any

from pydantic import BaseModel
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from rowan_temporal import run_agent


class Verdict(BaseModel):
    safe: bool


@workflow.defn
class Ask:
    @workflow.run
    async def run(self, agent_id: Any, text: str, times: int) -> Any:
        assert workflow.unsafe.in_sandbox()
        try:
            ending = await run_agent(agent_id, text * times)
        except ApplicationError as error:
            return error.type
        return len(ending.outcome.message) if ending.type == "completed" else ending.type


@workflow.defn
class JudgeTwice:
    @workflow.run
    async def run(self, agent_id: str, via: str | None) -> list[Verdict]:
        asked = [
            run_agent(agent_id, "Safe?", idempotency_key="once", output_type=Verdict, task_queue=via) for _ in range(2)
        ]
        return [Verdict(**ending.outcome.payload) for ending in await asyncio.gather(*asked)]
