"""The `write` and `edit` tools."""

import difflib
import os
from typing import Annotated, Any, BinaryIO

from pydantic import Field, WithJsonSchema

from ..domain.calls import Presentation, ToolError
from ..domain.records import Strict
from .context import ToolContext
from .decorator import tool
from .edits import apply_edits
from .workspace import on_file

MAX_EDIT_BYTES = 64 << 20
MAX_EDITS = 200
MAX_DIFF_CHARS = 8_000
MAX_DIFF_LINES = 200


class Edit(Strict):
    old_text: str
    new_text: str


# Inline, since small models and some servers cannot follow a $ref.
_EDIT_SCHEMA = {
    "type": "object",
    "properties": {"old_text": {"type": "string"}, "new_text": {"type": "string"}},
    "required": ["old_text", "new_text"],
}


def _present_write(args: dict[str, Any]) -> Presentation:
    return _presentation("Write", args, [{"new_text": args.get("content")}])


def _present_edit(args: dict[str, Any]) -> Presentation:
    edits = args.get("edits")
    return _presentation("Edit", args, [e for e in edits if isinstance(e, dict)] if isinstance(edits, list) else [])


@tool(quick=True, present=_present_write)
def write(path: str, content: str, ctx: ToolContext) -> str:
    """Create or overwrite a file."""
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Give a file's path; its folders are made as needed.")
    data = content.encode()
    with on_file("write", path):
        notes = ctx.workspace.environment.write(path, data)
    return " ".join([f"Wrote {len(data):,} bytes to {path}.", *notes])


@tool(quick=True, present=_present_edit)
def edit(
    path: str,
    edits: Annotated[list[Annotated[Edit, WithJsonSchema(_EDIT_SCHEMA)]], Field(min_length=1)],
    ctx: ToolContext,
) -> str:
    """Replace text in a file. Each old_text must occur exactly once."""
    if len(edits) > MAX_EDITS:
        raise ToolError(f"Send at most {MAX_EDITS} edits in one call. Nothing was changed.")

    def edited(file: BinaryIO) -> bytes:
        if os.fstat(file.fileno()).st_size > MAX_EDIT_BYTES:
            raise ToolError(f"{path} is over {MAX_EDIT_BYTES:,} bytes, too large for edit. Use a command.")
        return apply_edits(file.read(), [(change.old_text, change.new_text) for change in edits])

    with on_file("edit", path):
        notes = ctx.workspace.environment.write(path, edited)
    return " ".join([f"Made {len(edits)} edit{'s' * (len(edits) > 1)} to {path}.", *notes])


def _presentation(verb: str, args: dict[str, Any], edits: list[dict[str, Any]]) -> Presentation:
    """From the arguments alone, which may be invalid, so that it can be shown before the call is approved."""
    path = args.get("path")
    diff, partial = f"--- {path}\n+++ {path}\n", False
    for change in edits:
        texts = [str(change.get(key) or "") for key in ("old_text", "new_text")]
        # difflib takes quadratic time, so it gets no more than could be shown.
        old, new = (text[:MAX_DIFF_CHARS].splitlines() for text in texts)
        hunks = list(difflib.unified_diff(old[:MAX_DIFF_LINES], new[:MAX_DIFF_LINES], lineterm=""))[2:]
        diff += "".join(line + "\n" for line in hunks)
        partial = max(len(diff), *map(len, texts)) > MAX_DIFF_CHARS or max(len(old), len(new)) > MAX_DIFF_LINES
        if partial:
            break
    content = diff[:MAX_DIFF_CHARS] + ("\n[The rest is not shown.]" if partial else "")
    return Presentation(title=f"{verb} {path}", content=content, locations=[{"path": path}])
