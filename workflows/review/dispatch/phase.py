from rowan_temporal import Decision, PhaseContext, PhaseOutput

ANGLES = ("correctness", "security", "tests")


async def run(ctx: PhaseContext) -> PhaseOutput:
    return PhaseOutput(route=[Decision(phase="inspect", payload={"angle": angle}) for angle in ANGLES])
