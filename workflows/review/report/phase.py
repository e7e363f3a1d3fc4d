from rowan_temporal import PhaseContext, PhaseOutput


async def run(ctx: PhaseContext) -> PhaseOutput:
    branches = ctx.payload["branches"]
    findings = [branch["message"] for branch in branches if branch["message"]]
    gaps = [f"One angle was not reviewed: {branch['error']}" for branch in branches if branch["error"]]
    return PhaseOutput(message="\n\n".join(findings + gaps), payload={"complete": not gaps})
