"""pydantic-ai on DBOS, with SQLite and no server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dbos import DBOS
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks.systems import Finished, RunAgent, Setting
from benchmarks.systems.pydantic_ai_agent import answer, build_agent
from benchmarks.workloads import work


@asynccontextmanager
async def serve(setting: Setting) -> AsyncIterator[RunAgent]:
    url = f"sqlite:///{setting.database}"
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
    # A function tool is durable only when it is a step.
    agent = build_agent(setting.model_url, DBOS.step()(work), DBOSDurability())

    @DBOS.workflow()
    async def agent_workflow(prompt: str) -> str:
        return await answer(agent, prompt)

    async def run_agent(prompt: str) -> Finished:
        return Finished(await agent_workflow(prompt))

    DBOS.launch()
    try:
        yield run_agent
    finally:
        DBOS.destroy()
