"""The pydantic-ai agent that runs on both Temporal and DBOS."""

from collections.abc import Callable

from pydantic_ai import Agent, Tool, UsageLimits
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.workloads import INSTRUCTIONS, TURN_LIMIT


def build_agent(model_url: str, work: Callable, durability: AbstractCapability) -> Agent:
    model = OpenAIChatModel("bench", provider=OpenAIProvider(base_url=model_url, api_key="unused"))
    tools = [Tool(work, name="work")]
    return Agent(model, name="bench", instructions=INSTRUCTIONS, tools=tools, capabilities=[durability])


async def answer(agent: Agent, prompt: str) -> str:
    return (await agent.run(prompt, usage_limits=UsageLimits(request_limit=TURN_LIMIT))).output
