"""Tool calls, usage and states, as lines of text."""

from typing import Any

from rich.text import Text

from ..domain.calls import ToolCall
from ..domain.messages import Usage
from ..domain.values import as_text
from .terminal import styled

STATE_STYLES = {
    "completed": "green",
    "failed": "red",
    "indeterminate": "red",
    "cancelled": "yellow",
    "input_required": "yellow",
}
DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
GUTTER = "  │ "
RESULT_LINES = 8
DIFF_LINES = 40
WIDTH = 200


def brief(value: Any, width: int = 100) -> str:
    text = " ".join(as_text(value)[: 10 * width].split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def block(text: str, *, lines: int | None = None, diff: bool = False) -> Text:
    """Behind a gutter, so that it cannot pass for the command's own words."""
    rows = text.removesuffix("\n").split("\n")
    if lines is not None:
        more = [f"… {len(rows) - lines:,} more lines"] if len(rows) > lines else []
        rows = [row if len(row) <= WIDTH else f"{row[:WIDTH]}…" for row in rows[:lines]] + more
    shown = (styled(row, DIFF_STYLES.get(row[:1], "") if diff else "") for row in rows)
    return Text("\n").join(Text.assemble((GUTTER, "dim"), row) for row in shown)


def call_title(call: ToolCall) -> str:
    only = next(iter(call.args.values())) if len(call.args) == 1 else call.args or ""
    return brief(f"{call.name} {as_text(call.args.get('path') or call.args.get('command') or only)}")


def call_ending(call: ToolCall, *, full: bool = False, seen: bool = False) -> Text:
    """A finished call, with its diff or result. A diff that was `seen` in an approval is not repeated."""
    done, style = call.state == "completed", STATE_STYLES.get(call.state, "")
    head = styled(f"✓ {call_title(call)}" if done else f"✗ {call_title(call)} ({call.state})", style)
    presented = call.presentation.content if call.presentation and done else None
    diff = isinstance(presented, str) and presented.startswith("--- ")
    content = presented if presented and not (diff and seen) else call.result and call.result.content
    if content in (None, ""):
        return head
    limit = None if full else DIFF_LINES if diff else RESULT_LINES
    return Text("\n").join([head, block(as_text(content), lines=limit, diff=diff)])


def spending(usage: Usage) -> str:
    """What is unknown is left out."""
    parts = []
    if usage.total_tokens is not None:
        parts.append(f"{usage.input_tokens or 0:,} tokens in, {usage.output_tokens or 0:,} out")
    if usage.cost is not None:
        parts.append(f"${usage.cost:.4f}")
    return " · ".join(parts)
