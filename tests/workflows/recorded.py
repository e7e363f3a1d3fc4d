"""The flows whose histories are committed. `python -m tests.workflows.recorded FOLDER` records a release's."""

import asyncio
import gzip
import sys
from pathlib import Path

from temporalio import workflow
from temporalio.client import Client

from rowan_temporal import AgentRuntime, InMemoryStore, Phase, PhaseOutput, tool
from rowan_temporal.testing import Call, HttpError, ScriptedModel, TemporalServer
from tests.support import histories, make_agent


async def refund(ctx):
    await ctx.call_tool("pay")
    await workflow.sleep(0.01)
    answers = [await ctx.interaction.ask(prompt=prompt, timeout=60) for prompt in ("First?", "Second?")]
    return PhaseOutput(message=await ctx.model("Sum up."), payload=answers)


async def resume(ctx):
    if ctx.interaction.checkpoint() is None:
        ctx.interaction.request(prompt="Go on?")
        await ctx.interaction.suspend(checkpoint=1)
    return (await ctx.delegate("Help.")).outcome.message


RESOURCES = {
    "tools": [tool(name="pay")(lambda: "paid"), tool(name="look", read_only=True, quick=True)(lambda: "seen")],
    "phases": [
        Phase(name="refund", run=refund, version="1"),
        Phase(name="resume", run=resume, version="1"),
        Phase(name="side", content="Look aside."),
    ],
}


def route(*phases):
    return Call("route", decision=[{"phase": phase} for phase in phases])


FLOWS = {
    "tools": [[Call("look"), Call("look"), Call("pay")], "done"],
    "code": [route("refund"), "summed up"],
    "suspend": [route("resume"), "helped"],
    "branches": [route("side", "refund"), "aside", "summed up", "joined"],
    "compaction": [Call("look"), HttpError(400, "maximum context length exceeded"), "summary", "done"],
    "failure": [HttpError(401)],
    "cancel": [Call("pay")],
}


async def record(address, folder):
    client = await Client.connect(address, identity="worker")
    async with await AgentRuntime.init(InMemoryStore(), client, task_queue="recorded") as runtime:
        for name, steps in FLOWS.items():
            with ScriptedModel(*steps) as model:
                run = await runtime.start(await make_agent(runtime, model, **RESOURCES, approve=["pay"]), "go")
                while (boundary := await run.wait()).type == "input_required":
                    await (
                        run.cancel() if name == "cancel" else run.respond_interaction(boundary.interactions[0].id, True)
                    )
            for number, history in enumerate(await histories(runtime, run)):
                (folder / f"{name}-{number}.{run.id}.json.gz").write_bytes(
                    gzip.compress(history.to_json().encode(), mtime=0)
                )


if __name__ == "__main__":
    with TemporalServer() as server:
        asyncio.run(record(server.address, Path(sys.argv[1])))
