"""An extension applies to every Agent, so a refund needs approval whatever a configuration's `approve` says."""

from rowan_temporal import Ask, ExtensionApi, ToolCallEvent


def setup(api: ExtensionApi) -> None:
    @api.on("before_tool_call")
    async def ask_before_refunds(call: ToolCallEvent) -> Ask | None:
        return Ask() if call.tool_name == "refund" else None
