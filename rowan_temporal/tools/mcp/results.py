"""From a server's reply to a `ToolResult`."""

import base64
import json
from typing import Any

from mcp import types

from ...domain.calls import ToolResult
from ...domain.messages import ImagePart
from ...domain.values import dumps
from ..images import IMAGE_SIGNATURES, MAX_IMAGE_BYTES, image_type


def to_result(reply: types.CallToolResult) -> ToolResult:
    parts = [_part(block) for block in reply.content]
    texts = [part for part in parts if isinstance(part, str)]
    images = [part for part in parts if isinstance(part, ImagePart)]
    return ToolResult(ok=not reply.is_error, content=_content(texts, reply.structured_content), images=images)


def _content(texts: list[str], structured: Any) -> Any:
    text = "\n".join(texts)
    if structured is None:
        return text
    if not text:
        return structured
    return text if _repeats(texts, structured) else f"{text}\n{dumps(structured)}"


def _repeats(texts: list[str], structured: Any) -> bool:
    """Servers often repeat structured content as text, and the model should not pay for both."""
    values = list(map(_parsed, texts))
    if structured in values:
        return True
    # The SDKs wrap what is not an object under one key, and give each item of a list its own block of text.
    is_wrapped = isinstance(structured, dict) and structured.keys() in ({"result"}, {"content"})
    return is_wrapped and next(iter(structured.values())) in (*texts, *values, texts, values)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: types.ContentBlock) -> str | ImagePart:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[Resource {block.name}: {block.uri}] {block.description or ''}".rstrip()
    if not isinstance(block, types.EmbeddedResource):
        return _media(block.data, block.mime_type)
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return _media(block.resource.blob, block.resource.mime_type)


def _media(encoded: str, label: str | None) -> str | ImagePart:
    """Providers refuse an image whose label is wrong, so its bytes decide."""
    try:
        data = base64.b64decode("".join(encoded.split()) + "==")  # Some servers leave out the padding.
    except ValueError:
        data = b""
    mime_type = image_type(data) or label
    if mime_type in IMAGE_SIGNATURES and 0 < len(data) <= MAX_IMAGE_BYTES:
        return ImagePart(data=base64.b64encode(data).decode(), mime_type=mime_type)
    if data and mime_type and mime_type.startswith(("text/", "application/json")):
        return data.decode(errors="backslashreplace")
    return f"[{mime_type or 'Binary'} content of about {len(encoded) * 3 // 4:,} bytes cannot be shown.]"
