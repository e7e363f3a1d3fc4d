"""`init`."""

import os
from pathlib import Path

from .exits import Exit
from .terminal import say, write
from .workspace import Workspace

TEMPLATE = Path(__file__).with_name("template")
NEXT_STEPS = """
Next, with a provider's key in its usual variable, such as OPENAI_API_KEY:
  export ROWAN_MODEL=openai/gpt-4o
  rowan run "Summarize this folder"
For a local server, also set ROWAN_BASE_URL. `rowan doctor` checks the set-up."""


async def init() -> Exit:
    """A file that exists is left as it is."""
    workspace = Workspace()
    workspace.ignore_store()
    for template in sorted(TEMPLATE.rglob("*.md")):
        path = workspace.folder / template.relative_to(TEMPLATE)
        exists = os.path.lexists(path)
        if not exists:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(template.read_bytes())
        write(f"{'Kept' if exists else 'Wrote'} {path.relative_to(workspace.root)}\n")
    say(NEXT_STEPS)
    return Exit.OK
