"""The application under test: one tool of each kind, each writing to the ledger, and a few phases."""

import asyncio
import random
import time

from rowan_temporal import Phase, ToolContext, tool
from tests.durability.jobs import SUB_AGENTS, steps_of, task_for
from tests.support import VIEW, load

TOOLS = {
    "pay": {"quick": False},
    "refund": {"quick": False},  # It needs approval.
    "tip": {"quick": True},
    "put": {"idempotent": True},
    "look": {"read_only": True},
}
LOST_REQUESTS, LOST_REPLIES = 0.1, 0.25
"""The shares of the calls of `wire` and `book` that raise before their effect, and after it."""
CONFIRMED = "was confirmed"
BRANCHES = {"left": "look! tip put", "right": "tip put look!"}


def tools(ledger, slowest):
    def act(name, effect, ctx):
        ledger.add("effects", tool=name, effect=effect, call=ctx.tool_call_id, run=ctx.run_id)
        return f"{effect} {'.' * 400}"  # Long enough for a small window to fill.

    def waiting(name):
        async def execute(effect: str, hold: bool, ctx: ToolContext):
            result = act(name, effect, ctx)
            await asyncio.sleep(random.Random(effect).random() * slowest / (10 if name == "tip" else 1))
            while hold and ledger.holds(effect):
                await asyncio.sleep(0.05)
            ledger.add("returns", effect=effect)
            return result

        return tool(name=name, **TOOLS[name])(execute)

    @tool(quick=False)
    def grind(effect: str, hold: bool, ctx: ToolContext):
        """Blocks its thread."""
        result = act("grind", effect, ctx)
        block(effect)
        return result

    @tool(quick=False)
    async def hog(effect: str, hold: bool, ctx: ToolContext):
        """Blocks the event loop."""
        result = act("hog", effect, ctx)
        block(effect)
        return result

    def block(effect):
        while ledger.holds(effect):
            time.sleep(0.05)

    def unreliable(name, confirm=None):
        async def execute(effect: str, hold: bool, ctx: ToolContext):
            luck = random.Random(ctx.tool_call_id).random()
            if luck < LOST_REQUESTS:
                raise TimeoutError("no reply")
            result = act(name, effect, ctx)
            await asyncio.sleep(random.Random(effect).random() * slowest)
            if luck < LOST_REQUESTS + LOST_REPLIES:
                ledger.add("lost_replies", call=ctx.tool_call_id)
                raise TimeoutError("no reply")
            ledger.add("returns", effect=effect)
            return result

        return tool(name=name, quick=False, confirm=confirm)(execute)

    def find_in_ledger(args, ctx):
        if any(entry["call"] == ctx.tool_call_id for entry in ledger.effects()):
            ledger.add("returns", effect=args["effect"])
            return f"{args['effect']} {CONFIRMED}"
        return None

    return [*map(waiting, TOOLS), grind, hog, unreliable("wire"), unreliable("book", confirm=find_in_ledger)]


async def follow_script(ctx):
    async def take(name, args):
        if name == "ask":
            return await ctx.interaction.ask(prompt=args["effect"])
        if name in SUB_AGENTS:
            return (await ctx.delegate(task_for(name, args["effect"]), definition=name)).type
        return str((await ctx.call_tool(name, args)).content).split()[0]

    _, job, steps = steps_of(ctx.input)
    results = [result for step in steps for result in await asyncio.gather(*(take(*call) for call in step))]
    return {"message": f"done {job}", "payload": results}


async def fork(ctx):
    return {"route": list(BRANCHES)}


async def join(ctx):
    return {"message": "joined", "payload": {branch["phase"]: branch["message"] for branch in ctx.payload["branches"]}}


PHASES = [
    # With a version, the stored fixtures outlive edits that leave its requests alone.
    Phase(name="code", run=follow_script, version="1"),
    Phase(name="fork", run=fork, target="join"),
    Phase(name="join", run=join),
    *(Phase(name=name, content=f"job {name}: {script}", isolated=True) for name, script in BRANCHES.items()),
]


async def load_app(runtime, ledger, *, slowest=0):
    await load(
        runtime,
        tools=tools(ledger, slowest),
        phases=PHASES,
        agents=[{"name": name, "prompt": "Help.", "phases": {"phase_ids": []}} for name in SUB_AGENTS],
    )


def agent_config(model, kind="job"):
    """Any `kind` but `job` is the entry phase."""
    phases = {"phase_ids": []} if kind == "job" else {"entry_phase_id": kind}
    definition = {"name": "assistant", "agents": list(SUB_AGENTS), "phases": phases}
    return {"model": model, "resource_view": VIEW, "definition": definition, "approve": ["refund"]}
