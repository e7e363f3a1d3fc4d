from rowan_temporal import PhaseContext, PhaseOutput


async def run(ctx: PhaseContext) -> PhaseOutput:
    plan = ctx.payload["plan"]
    answer = await ctx.interaction.ask(
        kind="confirmation",
        prompt=f"Carry out this plan? Answer true, false, or what to do differently.\n\n{plan}",
        schema={"type": ["boolean", "string"]},
    )
    if answer is True:
        return PhaseOutput(route="implement", payload={"plan": plan})
    if answer:
        return PhaseOutput(route="plan", payload={"plan": plan, "feedback": answer})
    return PhaseOutput(route="stop", message="The plan was not approved, so nothing was changed.")
