"""An ordinary Temporal workflow, with a Run as one of its steps."""

import asyncio
from dataclasses import dataclass

from temporalio import workflow

from rowan_temporal import run_agent


@dataclass
class Ticket:
    agent_id: str
    message: str
    deadline_seconds: float = 24 * 3600


@dataclass
class Reply:
    text: str
    escalated: bool = False


@workflow.defn
class AnswerTicket:
    @workflow.run
    async def run(self, ticket: Ticket) -> Reply:
        answering = run_agent(ticket.agent_id, ticket.message, metadata={"ticket": workflow.info().workflow_id})
        try:
            ending = await asyncio.wait_for(answering, ticket.deadline_seconds)
        except TimeoutError:  # That has cancelled the Run, and with it any approval that it waited for.
            return Reply("There was no answer by the deadline.", escalated=True)
        if ending.type == "completed":
            return Reply(ending.outcome.message)
        return Reply(ending.failure.message if ending.type == "failed" else "The Run was cancelled.", escalated=True)
