"""From a server's reply to a `ToolResult`."""

import contextlib

from mcp import types
from pydantic import ValidationError

from ...domain.calls import ToolResult
from ...domain.messages import ImagePart
from ..images import IMAGE_SIGNATURES, MAX_IMAGE_BYTES


def to_result(reply: types.CallToolResult) -> ToolResult:
    parts = [_part(block) for block in reply.content]
    text = "\n".join(part for part in parts if isinstance(part, str))
    # Servers repeat structured content as text, and the model should not pay for both.
    content = text if text or reply.structured_content is None else reply.structured_content
    images = [part for part in parts if isinstance(part, ImagePart)]
    return ToolResult(ok=not reply.is_error, content=content, images=images)


def _part(block: types.ContentBlock) -> str | ImagePart:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[Resource {block.name}: {block.uri}]"
    if not isinstance(block, types.EmbeddedResource):
        return _media(block.data, block.mime_type)
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return _media(block.resource.blob, block.resource.mime_type)


def _media(data: str, mime_type: str | None) -> str | ImagePart:
    """An image that providers refuse would break every later request of the conversation."""
    size = len(data) * 3 // 4
    if mime_type in IMAGE_SIGNATURES and size <= MAX_IMAGE_BYTES:
        with contextlib.suppress(ValidationError):
            return ImagePart(data="".join(data.split()), mime_type=mime_type)
    return f"[{mime_type or 'Binary'} content of about {size:,} bytes cannot be shown.]"
