"""All output. Text passes through `safe`, and never through rich's markup."""

import json
import re
import sys
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

# C0 but for tab and newline, DEL, C1, bidirectional overrides and isolates, and lone surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError


sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
out = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def safe(text: str) -> str:
    """With control characters spelled out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def literal(text: str) -> str:
    """With every invisible character spelled out, for what a person is asked to approve."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def styled(text: str, style: str = "") -> Text:
    return Text(safe(text), style)


def say(text: str = "", style: str = "") -> None:
    err.print(styled(text, style))


def write(text: str) -> None:
    """A result, with its tabs and line breaks as they are."""
    print(safe(text), end="", flush=True)


def write_json(value: Any) -> None:
    print(json.dumps(to_jsonable_python(value)), flush=True)
