"""A tool that moves money, written so that no refund is paid twice. Copy its three parts:

1. The call's id goes to the service as the idempotency key, so the refund can be found again.
2. `ToolError` is raised only where it is certain that no money moved. The model reads it, and may well ask again.
3. Anything else, such as a timeout or a killed worker, leaves the effect unknown. `confirm` then looks the refund up.
   If it finds none, the call is indeterminate, and the Agent's next refund waits until a person has seen the doubt.

The tool is not declared `idempotent`. Services forget a key, often after a day, and a Run can be taken up later.
"""

import os
from typing import Any

import httpx

from rowan_temporal import ToolContext, ToolError, tool

REFUSED_BEFORE_PAYING = {400, 401, 402, 403, 404, 422, 429}
"""Check these against your service's manual. Not every 4xx is a proof: 409 can say that a request with this key is
under way or done, and a gateway may send 408 or 499 while the service behind it goes on and pays."""


async def find_refund(args: dict[str, Any], ctx: ToolContext) -> dict[str, Any] | None:
    """The refund that this call made. `None` does not say that there is none, as a request may still be on its way."""
    async with httpx.AsyncClient(base_url=os.environ["PAYMENTS_URL"], timeout=10) as payments:
        response = await payments.get("/refunds", params={"idempotency_key": ctx.tool_call_id})
    refunds: list[dict[str, Any]] = response.raise_for_status().json()
    for found in refunds:
        # The key is compared here too, since a service that ignored the filter would list other refunds.
        if found["idempotency_key"] == ctx.tool_call_id and found["status"] == "succeeded":
            return found
    return None


@tool(timeout=60, confirm=find_refund)
async def refund(order_id: str, cents: int, ctx: ToolContext) -> str:
    """Refund part or all of an order.

    Args:
        order_id: The order's id, as the customer gave it.
        cents: The amount, in cents.
    """
    if not (url := os.environ.get("PAYMENTS_URL")):
        raise ToolError("Refunds are not set up: the worker has no PAYMENTS_URL.")
    if cents <= 0:
        raise ToolError("cents must be positive.")
    async with httpx.AsyncClient(base_url=url, timeout=20) as payments:
        try:
            response = await payments.post(
                "/refunds",
                json={"order_id": order_id, "cents": cents},
                headers={"Idempotency-Key": ctx.tool_call_id},
            )
        except (httpx.ConnectError, httpx.ConnectTimeout):  # With no connection, nothing was sent.
            raise ToolError("The payment service cannot be reached, so nothing was refunded.") from None
    if response.status_code in REFUSED_BEFORE_PAYING:
        raise ToolError(f"The payment service refused: {response.text}")
    return response.raise_for_status().text
