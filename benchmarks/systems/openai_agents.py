"""The OpenAI Agents SDK on Temporal. The tuned variant makes model calls local activities."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from agents import Agent, OpenAIProvider, RunConfig, Runner
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool
from temporalio.service import GrpcCompression

from benchmarks.systems import RunAgent, Setting
from benchmarks.systems.on_temporal import serve_workflow
from benchmarks.workloads import INSTRUCTIONS, TURN_LIMIT, work

work_activity = activity.defn(work)
work_tool = activity_as_tool(work_activity, start_to_close_timeout=timedelta(seconds=60))
agent = Agent(name="bench", instructions=INSTRUCTIONS, model="bench", tools=[work_tool])


@workflow.defn
class AgentWorkflow:
    @workflow.run
    async def run(self, prompt: str) -> str:
        # At the pinned versions the plugin fails on a plain string.
        message = {"role": "user", "content": [{"type": "input_text", "text": prompt}]}
        result = await Runner.run(agent, [message], max_turns=TURN_LIMIT, run_config=RunConfig(tracing_disabled=True))
        return result.final_output


@asynccontextmanager
async def serve(setting: Setting) -> AsyncIterator[RunAgent]:
    plugin = OpenAIAgentsPlugin(
        model_params=ModelActivityParameters(use_local_activity=setting.tuned),
        model_provider=OpenAIProvider(base_url=setting.model_url, api_key="unused", use_responses=False),
        add_temporal_spans=False,
    )
    client = await Client.connect(setting.temporal, grpc_compression=GrpcCompression.NONE, plugins=[plugin])
    async with serve_workflow(client, AgentWorkflow, activities=[work_activity]) as run_agent:
        yield run_agent
