"""A worker whose refunds kill it just after the money has moved."""

from rowan_temporal import ToolContext, ToolError, serve, tool
from tests.durability.processes import die, run_main
from tests.support import load


def refunds(ledger):
    def paid(ctx):
        return [entry for entry in ledger.read("refunds") if entry["call"] == ctx.tool_call_id]

    async def refund(ctx: ToolContext):
        if paid(ctx):
            raise ToolError("cannot connect")
        ledger.add("refunds", call=ctx.tool_call_id)
        die()

    return [
        tool(refund, name="confirmed", confirm=lambda args, ctx: len(paid(ctx))),
        tool(refund, name="retried", idempotent=True),
        tool(refund, name="plain"),
    ]


async def main(ledger, store, temporal):
    async def bootstrap(runtime):
        await load(runtime, tools=refunds(ledger))
        ledger.add("ready")

    await serve(bootstrap, store=store, temporal=temporal)


if __name__ == "__main__":
    run_main(main)
