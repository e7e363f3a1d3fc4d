"""Anthropic's Messages."""

from typing import Any

from ..domain.messages import ImagePart, Part, TextPart, ThinkingPart, ToolCallPart, ToolResultPart, Usage
from ..domain.values import as_text
from . import requests, tool_schemas
from .call_ids import SERVER_ID
from .conversation import conversation
from .endpoints import Endpoint
from .errors import ServerError
from .output_schemas import native_output
from .replies import Block, OnDelta, Reader, argument_text, tokens
from .requests import ModelRequest, encode
from .stops import read_stop

_MARKER = {"cache_control": {"type": "ephemeral"}}
_MARKED_END = b"," + encode(_MARKER)[1:]
_SMALLEST_BUDGET = 1024


def write(endpoint: Endpoint, request: ModelRequest) -> tuple[str, dict[str, str], bytes]:
    config = endpoint.config
    limit = config.max_tokens or _default_limit(endpoint)
    limit = min(limit, request.max_tokens or limit)
    tools: list[dict[str, Any]] = [
        {"name": t.name, "description": t.description, "input_schema": tool_schemas.parameters(t)}
        for t in request.tools
    ]
    if tools:
        tools[-1] |= _MARKER
    thinking, effort = _thinking(endpoint, limit)
    output_config: dict[str, Any] = {"effort": effort} if effort else {}
    if (output := native_output(request, endpoint)) and output.schema:
        output_config["format"] = {"type": "json_schema", "schema": output.schema}
    fields = {
        "model": config.id,
        "stream": True,
        "max_tokens": limit,
        "temperature": config.temperature,
        "thinking": thinking,
        "output_config": output_config or None,
        "tools": tools or None,
        "tool_choice": {"type": "none"} if tools and not request.allow_tools else None,
        "system": [{"type": "text", "text": request.system, **_MARKER}] if request.system.strip() else None,
    }

    # Sampling parameters exist only in the older version of the API.
    samples = config.temperature is not None or not {"temperature", "top_p", "top_k"}.isdisjoint(config.extra_body)
    headers = {"anthropic-version": "2023-06-01" if samples else "2026-10-21"}
    if endpoint.key:
        headers["x-api-key"] = endpoint.key  # Servers that copy the older version read no bearer token.
    if "block_binding" in (thinking or ()):
        headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
    return "/v1/messages", headers, requests.body(fields, config, "messages", _messages(request, endpoint))


def _messages(request: ModelRequest, endpoint: Endpoint) -> list[bytes]:
    """The results of one reply are one user message."""
    items: list[bytes] = []
    ends: list[int] = []
    in_user = False
    for role, data in conversation(request, endpoint, _blocks, result_images=True):
        if role == "assistant":
            ends.append(len(items) - 1)
            items.append(data)
        else:
            items.append(data if in_user else b'{"role":"user","content":[' + data)
        in_user = role != "assistant"
    ends.append(len(items) - 1)
    # The server looks only 20 blocks back from a marker, so the previous request's marker stays too.
    for end in ends[-2:]:
        items[end] = items[end][:-1] + _MARKED_END
    for end in ends:
        items[end] += b"]}"
    return items


def _default_limit(endpoint: Endpoint) -> int:
    limit, window = endpoint.row.default_max_tokens, endpoint.config.context_window
    return min(limit, max(window // 4, 1)) if window else limit


def _thinking(endpoint: Endpoint, limit: int) -> tuple[dict[str, Any] | None, str | None]:
    """The `thinking` field, and the effort that goes with it."""
    config, row = endpoint.config, endpoint.row
    effort, budget = requests.effort(endpoint), requests.budget(config)
    if effort == "none":
        return {"type": row.thinking_off}, None
    by_effort = row.thinking_control == "effort" or (row.thinking_control == "either" and not budget)
    if row.binds_thinking or (effort and by_effort):
        thinking: dict[str, Any] = {"type": "adaptive"}
        if effort and not requests.wants_no_thinking(config):
            thinking["display"] = "summarized"
        if row.binds_thinking:  # A phase or a summary changes what led to earlier thinking.
            thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        return thinking, None if config.thinking is True else "low" if effort == "minimal" else effort
    if effort is None or limit <= _SMALLEST_BUDGET or requests.wants_no_thinking(config):
        return None, None
    budget = min(budget or requests.BUDGETS[effort], limit - _SMALLEST_BUDGET)
    return {"type": "enabled", "budget_tokens": max(budget, _SMALLEST_BUDGET)}, None


def _blocks(role: str, parts: list[Part], endpoint: Endpoint) -> bytes:
    blocks = [_block(part) for part in requests.without_last_thoughts(parts)]
    return encode({"role": role, "content": blocks}) if role == "assistant" else encode(*blocks)


def _block(part: Part) -> dict[str, Any]:
    match part:
        case TextPart():
            return {"type": "text", "text": part.text}
        case ImagePart():
            return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}
        case ThinkingPart(opaque={"data": data}):
            return {"type": "redacted_thinking", "data": data}
        case ThinkingPart():
            return {"type": "thinking", "thinking": part.text, **(part.opaque or {})}
        case ToolCallPart():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.args}
        case ToolResultPart():
            text = as_text(part.content)
            if not text.strip():  # Blank text is refused, and so is an error without content.
                text = "" if part.ok else "The call failed."
            parts = ([TextPart(text=text)] if text else []) + requests.attachments(part)
            content = [_block(each) for each in parts] if part.images else text
            return {
                "type": "tool_result",
                "tool_use_id": part.tool_call_id,
                "content": content,
                "is_error": not part.ok,
            }


class MessagesReader(Reader):
    protocol = "anthropic-messages"

    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._open: dict[Any, Block] = {}
        self._given: set[Block] = set()
        """Calls that began with their input, which any streamed input replaces."""

    def whole(self, body: dict[str, Any]) -> None:
        if isinstance(body.get("content"), list):
            for index, fields in enumerate(body["content"]):
                self._start(index, fields)
            self.event({"delta": body, "usage": body.get("usage")}, "message_delta")
            self.end()

    def event(self, event: dict[str, Any], name: str) -> None:
        match event.get("type") or name:
            case "content_block_delta":
                self._delta(event.get("index"), event.get("delta") or {})
            case "content_block_start":
                self._start(event.get("index"), event["content_block"])
            case "message_start":
                self.count((event.get("message") or {}).get("usage"))
            case "message_delta":
                self.count(event.get("usage"))
                self._finish(event.get("delta") or {})
            case "message_stop":
                self.end()

    def usage(self, reported: dict[str, Any]) -> Usage:
        fresh = tokens(reported, "input_tokens")
        read, written = tokens(reported, "cache_read_input_tokens"), tokens(reported, "cache_creation_input_tokens")
        return Usage(
            input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
            output_tokens=tokens(reported, "output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
        )

    def _finish(self, delta: dict[str, Any]) -> None:
        if reason := delta.get("stop_reason"):
            if reason == "model_context_window_exceeded" and not self.size:
                raise ServerError(reason)
            details = delta.get("stop_details") or {}
            self.stop = read_stop(reason)
            explanation = ": ".join(filter(None, (details.get("category"), details.get("explanation"))))
            self.reason = explanation if explanation and self.stop == "refusal" else reason

    def _start(self, index: Any, fields: dict[str, Any]) -> None:
        begun = self._open.pop(index, None)
        match fields.get("type"):
            case "text":
                self.say(fields.get("text"))
            case "thinking":
                block = self._open[index] = self.open("thinking")
                self.keep(block, {"signature": fields.get("signature") or ""})
                self.add(block, fields.get("thinking"))
            case "redacted_thinking":
                self.keep(self.open("thinking"), {"data": fields["data"]})
            case "tool_use":
                if begun and not begun.pieces and begun.opaque == {SERVER_ID: fields.get("id")}:
                    block = begun  # Its start was sent twice.
                else:
                    block = self.open("call")
                self._open[index], block.place = block, None if fields.get("id") else index
                self.rename(block, fields.get("name"))
                self.identify(block, fields.get("id"))
                if fields.get("input"):
                    self.add(block, argument_text(fields["input"]))
                    self._given.add(block)

    def _delta(self, index: Any, delta: dict[str, Any]) -> None:
        block = self._open.get(index)
        if "text" in delta:
            self.say(delta["text"])
        elif block is None:
            return  # A block of a server's own tool.
        elif block.kind == "thinking":
            self.add(block, delta.get("thinking"))
            if delta.get("signature"):
                self.keep(block, {"signature": delta["signature"]})
        elif delta.get("partial_json"):
            if block in self._given:
                self._given.remove(block)
                block.pieces.clear()
            self.add(block, delta["partial_json"])
