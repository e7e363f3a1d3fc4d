"""Tidying a server's list of tools before the SDK checks it, since one odd tool would fail the whole list."""

import logging
from typing import Any

from mcp.client import MCPMessage, SendNext

UNUSABLE = "rowan/unusable"
"""In a tool's `_meta`: its schema cannot be read. It stays listed, so that a setting may still name it."""

logger = logging.getLogger(__name__)


async def tidy_listing(message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
    """Middleware for the SDK's client. Of each tool it keeps only what is used here."""
    result = await send(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    named = [tool for tool in result["tools"] if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
    if len(named) < len(result["tools"]):
        logger.warning("Skipped a tool of an MCP server, because it has no name.")
    return {**result, "tools": [_tidy(tool) for tool in named]}


def _tidy(tool: dict[str, Any]) -> dict[str, Any]:
    tidied = {key: tool[key] for key in ("name", "title", "description") if isinstance(tool.get(key), str)}
    if isinstance(hints := tool.get("annotations"), dict):
        tidied["annotations"] = {key: True for key in ("readOnlyHint", "idempotentHint") if hints.get(key) is True}
    schema = _object_schema(tool.get("inputSchema"))
    if schema is None:
        return {**tidied, "inputSchema": {"type": "object"}, "_meta": {UNUSABLE: True}}
    return {**tidied, "inputSchema": schema}


def _object_schema(given: Any) -> dict[str, Any] | None:
    """Servers write "no parameters" in many ways: no schema, `{}`, or `null` or `[]` for its properties."""
    if not isinstance(given, dict):
        return {"type": "object"} if given in (None, True, []) else None
    schema = {key: value for key, value in given.items() if value is not None and (key, value) != ("properties", [])}
    kind, properties, required = schema.get("type", "object"), schema.get("properties", {}), schema.get("required", [])
    is_readable = (
        "object" in (kind if isinstance(kind, list) else [kind])
        and isinstance(schema.get("$schema", ""), str)
        and isinstance(properties, dict)
        and all(isinstance(value, dict | bool) for value in properties.values())
        and isinstance(required, list)
        and all(isinstance(name, str) for name in required)
    )
    return {**schema, "type": "object"} if is_readable else None
