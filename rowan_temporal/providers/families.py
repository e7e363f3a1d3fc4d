"""What differs by model, whichever provider serves it. Each entry overrides fields of the provider's row."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..domain.config import Protocol
from .table import ProviderRow

_VERSION = re.compile(r"(?<!\d)(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?")


@dataclass(frozen=True)
class Family:
    """The models whose id matches a pattern, and the fields that hold for them."""

    pattern: str
    fields: Mapping[str, Any]
    since: tuple[int, int] | None = None
    """The first version that it holds for. A model's version is the first number from the pattern's match on."""
    protocol: Protocol | None = None
    provider: str | None = None

    def includes(self, provider: str, protocol: Protocol, model_id: str) -> bool:
        found = re.search(self.pattern, model_id, re.IGNORECASE)
        if not found or self.protocol not in (None, protocol) or self.provider not in (None, provider):
            return False
        if self.since is None:
            return True
        version = _VERSION.search(model_id, found.start())
        return version is not None and (int(version[1]), int(version[2] or 0)) >= self.since


_MESSAGES: Protocol = "anthropic-messages"

# A later entry overrides an earlier one.
FAMILIES = (
    Family(r"^(gpt-[34]|chatgpt-)", {"reasons": False}),
    Family(r"(^|[/:])(gpt-(4o|4\.1|[5-9])|o[1-9]\b)", {"output_with_tools": True}),
    Family(r"(^|/)(gpt-3|gpt-4($|-)|gpt-4o-2024-05|chatgpt-|o1-(mini|preview))", {"output_format": "none"}),
    Family(r"^grok-", {"output_with_tools": True}, since=(4, 0), provider="xai"),
    Family(r"(mi[sx]|minis|magis|codes|devs|pix|vox)tral", {"call_ids": "nine"}),
    Family(r"kimi|moonshot", {"call_ids": "numbered"}, protocol="openai-completions"),
    # Claude caches only when asked to.
    Family(r"^anthropic/", {"extra_body": {"cache_control": {"type": "ephemeral"}}}, provider="openrouter"),
    Family(r"", {"output_format": "anthropic"}, protocol=_MESSAGES),
    Family(r"claude-", {"default_max_tokens": 4096, "output_format": "none"}, since=(0, 0)),
    Family(r"claude-", {"default_max_tokens": 8192}, since=(3, 5)),
    Family(r"claude-", {"default_max_tokens": 32_000}, since=(3, 7)),
    Family(r"claude-", {"output_format": "anthropic"}, since=(4, 5)),
    # A gateway from another protocol may imitate structured output by forcing a tool call.
    Family(r"claude-", {"output_with_tools": True}, since=(4, 5), protocol=_MESSAGES),
    Family(r"claude-", {"thinking_control": "either"}, since=(4, 6)),
    Family(r"claude-", {"thinking_control": "effort"}, since=(4, 7)),
    Family(r"claude-", {"binds_thinking": True}, since=(5, 5)),
    Family(r"claude-(opus|sonnet)", {"thinking_off": "lowest"}, since=(5, 5)),
    Family(r"claude-sonnet", {"thinking_off": "between_tools"}, since=(5, 5), protocol=_MESSAGES),
    Family(r"claude-(fable|mythos)", {"thinking_off": "lowest", "thinking_control": "effort"}),
    Family(r"claude-(fable|mythos)", {"binds_thinking": True}, since=(5, 1)),
)


def row_for_model(row: ProviderRow, protocol: Protocol, model_id: str) -> ProviderRow:
    fields = _overrides(row.name, protocol, model_id)
    return row.model_copy(update=fields) if fields else row


@functools.lru_cache(1024)
def _overrides(provider: str, protocol: Protocol, model_id: str) -> Mapping[str, Any]:
    fields: dict[str, Any] = {}
    for family in FAMILIES:
        if family.includes(provider, protocol, model_id):
            fields |= family.fields
    return fields
