"""A tool with an effect that must not happen twice."""

import os

import httpx

from rowan_temporal import ToolContext, ToolError, tool


@tool(timeout=60)
async def refund(order_id: str, cents: int, ctx: ToolContext) -> str:
    """Refund part or all of an order.

    Args:
        order_id: The order's id, as the customer gave it.
        cents: The amount, in cents.
    """
    # ToolError says that no money moved, and the model reads it. Any other exception says that nobody knows:
    # the call is indeterminate, it is not repeated, and the Run fails so that a person looks.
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
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise ToolError("The payment service cannot be reached, so nothing was refunded.") from None
    if response.is_client_error:
        raise ToolError(f"The payment service refused: {response.text}")
    return response.raise_for_status().text
