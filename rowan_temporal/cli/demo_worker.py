"""The worker that `rowan demo` starts and kills. A file in its folder stands in for the payment service."""

import asyncio
from pathlib import Path
from typing import Any

from ..client.loading import Loader
from ..client.serving import serve
from ..tools import ToolContext, tool

SOURCE = "demo"
LEDGER = Path("ledger.txt")
REPLY_SECONDS = 60
"""The service pays at once and is slow to reply, which gives the demo its moment."""


def refunds_paid() -> list[str]:
    return LEDGER.read_text().splitlines() if LEDGER.exists() else []


def find_refund(args: dict[str, Any], ctx: ToolContext) -> str | None:
    paid = (line for line in refunds_paid() if ctx.tool_call_id in line)
    return next((f"Found in the ledger: {line}" for line in paid), None)


@tool(confirm=find_refund)
async def refund(order_id: str, dollars: int, ctx: ToolContext) -> str:
    """Refund an order."""
    await asyncio.to_thread(_pay, f"${dollars} for order {order_id}, key {ctx.tool_call_id}")
    await asyncio.sleep(REPLY_SECONDS)
    return "Refunded."


def _pay(entry: str) -> None:
    with LEDGER.open("a") as ledger:
        ledger.write(f"{entry}\n")


async def _load(loader: Loader) -> None:
    await loader.load_tools(source_id=SOURCE, values=[refund])


if __name__ == "__main__":
    asyncio.run(serve(_load))
