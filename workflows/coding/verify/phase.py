"""A failure goes back to `implement`. The Agent's `limits` bound how often."""

from rowan_temporal import PhaseContext, PhaseOutput


async def run(ctx: PhaseContext) -> PhaseOutput:
    # From the Agent's metadata and not from the payload, which a model can write.
    command = ctx.agent_metadata.get("check", "make test")
    result = await ctx.call_tool("bash", {"command": command})
    if result.ok:
        return PhaseOutput(route="stop", message=f"The change is made, and `{command}` passes.")
    return PhaseOutput(route="implement", payload={"failure": result.content})
