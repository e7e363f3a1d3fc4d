"""The `read` tool."""

import base64
import io
import os
from functools import partial
from typing import Annotated, Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from ..domain.callables import call
from ..domain.calls import Presentation, ToolError, ToolResult
from ..domain.messages import ImagePart
from ..domain.values import clean
from .context import ToolContext
from .decorator import tool
from .images import MAX_IMAGE_BYTES, image_type
from .paging import RESULT_SCHEME, page
from .workspace import Workspace, on_file, skill_location


def _present(args: dict[str, Any]) -> Presentation:
    return Presentation(title=f"Read {args.get('path')}", locations=[{"path": args.get("path")}])


@tool(read_only=True, quick=True, present=_present)
async def read(
    path: str,
    offset: Annotated[int | SkipJsonSchema[None], Field(description="First line, from 1")] = None,
    limit: Annotated[int | SkipJsonSchema[None], Field(description="Number of lines")] = None,
    *,
    ctx: ToolContext,
) -> str | ToolResult:
    """Read a file."""
    # Small models fill optional numbers with 0.
    offset, limit = offset or 1, limit or None
    if offset < 1 or (limit or 1) < 1:
        raise ToolError("offset and limit must not be negative.")
    pinned = await _pinned_text(path, ctx.workspace)
    reader = partial(_read_file, ctx.workspace) if pinned is None else partial(_page_text, pinned)
    content: str | ToolResult = await call(reader, path, offset, limit)
    return content


async def _pinned_text(path: str, workspace: Workspace) -> str | None:
    """Results and skills come from the store, so that every worker serves the same text."""
    if path.startswith(RESULT_SCHEME):
        return await workspace.stored_result(path.removeprefix(RESULT_SCHEME))
    return next((skill.content for skill in workspace.skills if skill_location(skill) == path), None)


def _page_text(text: str, path: str, offset: int, limit: int | None) -> str:
    return page(io.BytesIO(clean(text).encode()), path, offset, limit)


def _read_file(workspace: Workspace, path: str, offset: int, limit: int | None) -> str | ToolResult:
    with on_file("read", path), workspace.environment.read(path) as found:
        if isinstance(found, list):
            return _page_text("".join(f"{name}\n" for name in found), path, offset, limit)
        size = os.fstat(found.fileno()).st_size
        start = found.read(8192)
        found.seek(0)
        if mime_type := image_type(start):
            if size > MAX_IMAGE_BYTES:
                raise ToolError(f"{path} has {size:,} bytes. Shrink the image to {MAX_IMAGE_BYTES:,} or less.")
            image = ImagePart(data=base64.b64encode(found.read(size)).decode(), mime_type=mime_type)
            return ToolResult(content=f"{path} ({mime_type}, {size:,} bytes)", images=[image])
        if b"\0" in start:
            raise ToolError(f"{path} is a binary file, so none of its {size:,} bytes are shown.")
        return page(found, path, offset, limit)
