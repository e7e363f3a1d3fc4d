"""A code phase, so that no model chooses a route before the plan is approved."""

from rowan_temporal import PhaseContext, PhaseOutput

PLANNER = {"name": "planner", "prompt": "Read the code, then answer with a short numbered plan. Change nothing."}


async def run(ctx: PhaseContext) -> PhaseOutput:
    task = ctx.input
    if feedback := ctx.payload.get("feedback"):
        task += f"\n\nAn earlier plan:\n{ctx.payload['plan']}\n\nWhat to do differently:\n{feedback}"
    ending = await ctx.delegate(task, definition=PLANNER, tools=["read"])
    if ending.type != "completed":
        raise RuntimeError(ending.failure.message if ending.type == "failed" else "The planner was cancelled.")
    return PhaseOutput(message=ending.outcome.message, payload={"plan": ending.outcome.message})
