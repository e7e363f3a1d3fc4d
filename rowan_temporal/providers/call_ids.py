"""The ids under which a request shows its tool calls. The runtime's own ids suit no server that checks them."""

import hashlib
import re
from typing import Literal

SERVER_ID = "call_id"
"""The key in a call's `opaque` fields that holds the id which its server gave it."""

_PRINTABLE = re.compile(r"[!-~]+")
_NINE = re.compile(r"[A-Za-z0-9]{9}")


def preferred_id(style: Literal["any", "nine", "numbered"], runtime_id: str, server_id: object) -> str | None:
    """The server's own id if it can take that back, else one made for it. `None` if that depends on its position."""
    if isinstance(server_id, str) and (_NINE if style == "nine" else _PRINTABLE).fullmatch(server_id):
        return server_id
    return None if style == "numbered" else _nine_characters(runtime_id)


class CallIds:
    """Gives the calls of one request distinct ids. Each depends only on earlier calls, so later requests repeat it."""

    def __init__(self, style: Literal["any", "nine", "numbered"]) -> None:
        self._style = style
        self._taken: set[str] = set()
        self._assigned: dict[str, str] = {}

    def assign(self, runtime_id: str, name: str, preferred: str | None) -> str:
        chosen, number = preferred, len(self._taken)
        while chosen is None or chosen in self._taken:  # Some servers start their numbering anew in every reply.
            numbered = self._style == "numbered"
            chosen = f"functions.{name}:{number}" if numbered else _nine_characters(f"{runtime_id} {number}")
            number += 1
        self._taken.add(chosen)
        self._assigned[runtime_id] = chosen
        return chosen

    def of(self, runtime_id: str) -> str:
        return self._assigned.get(runtime_id, runtime_id)


def _nine_characters(seed: str) -> str:
    """Mistral's form. Every other server takes it too, so it also suits a Mistral model under another name."""
    return "c" + hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:8]
