"""A bank whose refunds can be made to go wrong, and what the tests of unknown effects share."""

import asyncio

from rowan_temporal import ToolContext, ToolError, tool
from rowan_temporal.testing import Call
from tests.support import ask

REFUND = Call("refund", order="A1")


class Bank:
    """Each execution of `refund` takes the next of `mishaps`, and goes well once there are none."""

    def __init__(self, *mishaps):
        self.mishaps, self.paid = list(mishaps), []

    def tool(self, **options):
        async def refund(order: str, ctx: ToolContext):
            mishap = self.mishaps.pop(0) if self.mishaps else None
            if mishap == "unreachable":
                raise ToolError("cannot connect")
            if mishap == "suspends":
                ctx.interaction.request(prompt="Which account?")
                await ctx.interaction.suspend()
            self.paid.append(ctx.tool_call_id)
            if mishap == "drops":
                raise ConnectionError("the line dropped")
            if mishap == "hangs":
                await asyncio.Event().wait()
            return "refunded"

        return tool(refund, **options)


async def doubt(runtime, model, agent):
    """Have the Agent make a refund that goes wrong, and return the id of that call."""
    model.add(REFUND)
    _, boundary = await ask(runtime, agent)
    assert boundary.failure.code == "tool_indeterminate"
    return boundary.failure.tool_call_ids[0]


async def held(runtime, model, agent, *steps):
    """Start a Run that asks for the refund again, and return it with the question that holds it."""
    model.add(*steps or [REFUND])
    run, boundary = await ask(runtime, agent)
    assert boundary.type == "input_required"
    (question,) = boundary.interactions
    assert (question.kind, question.payload["tool_name"]) == ("permission", "refund")
    return run, question


def shown(question):
    return [(earlier["tool_call_id"], earlier["args"]) for earlier in question.payload.get("unresolved", [])]
