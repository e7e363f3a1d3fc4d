"""This runtime, through its public API. The tuned variant has `placement="local"`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.systems import Finished, RunAgent, Setting
from benchmarks.workloads import work
from rowan_temporal import AgentRuntime, SqliteStore, tool


@asynccontextmanager
async def serve(setting: Setting) -> AsyncIterator[RunAgent]:
    model = {"provider": "bench", "id": "bench", "protocol": "openai-completions", "base_url": setting.model_url}
    config = {"model": {**model, "context_window": 10**9}, "resource_view": {"tools": ["bench"]}}
    runtime = await AgentRuntime.init(
        store=SqliteStore(setting.database), temporal=setting.temporal, placement="local" if setting.tuned else "auto"
    )

    async def run_agent(prompt: str) -> Finished:
        run = await runtime.start(await runtime.create_agent(config), prompt)
        boundary = await run.wait()
        if boundary.type != "completed":
            raise RuntimeError(f"The Run did not complete: {boundary}")
        return Finished(boundary.outcome.message, run.id)

    async with runtime:
        await runtime.load_tools(source_id="bench", values=[tool(work)])
        yield run_agent
