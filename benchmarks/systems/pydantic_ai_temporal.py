"""pydantic-ai on Temporal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import ClassVar

from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from temporalio import workflow
from temporalio.client import Client
from temporalio.service import GrpcCompression

from benchmarks.systems import RunAgent, Setting
from benchmarks.systems.on_temporal import serve_workflow
from benchmarks.systems.pydantic_ai_agent import answer, build_agent
from benchmarks.workloads import work


@workflow.defn
class AgentWorkflow:
    agent: ClassVar[Agent]

    @workflow.run
    async def run(self, prompt: str) -> str:
        return await answer(self.agent, prompt)


@asynccontextmanager
async def serve(setting: Setting) -> AsyncIterator[RunAgent]:
    AgentWorkflow.agent = agent = build_agent(setting.model_url, work, TemporalDurability())
    client = await Client.connect(setting.temporal, grpc_compression=GrpcCompression.NONE, plugins=[PydanticAIPlugin()])
    async with serve_workflow(client, AgentWorkflow, plugins=[AgentPlugin(agent)]) as run_agent:
        yield run_agent
