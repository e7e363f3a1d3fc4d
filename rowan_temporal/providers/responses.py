"""OpenAI's Responses, with nothing stored on the server."""

from dataclasses import dataclass, field
from typing import Any

from ..domain.messages import ImagePart, Part, TextPart, ThinkingPart, ToolCallPart, ToolResultPart, Usage
from ..domain.values import as_text, dumps
from . import requests, tool_schemas
from .conversation import conversation
from .endpoints import Endpoint
from .errors import ServerError
from .output_schemas import native_output
from .replies import Block, OnDelta, Reader, Reply, argument_text, tokens
from .requests import ModelRequest, encode
from .stops import read_stop

_FEWEST_TOKENS = 16


def write(endpoint: Endpoint, request: ModelRequest) -> tuple[str, dict[str, str], bytes]:
    config = endpoint.config
    effort, limit = requests.effort(endpoint), requests.token_limit(request, config)
    plain = not endpoint.row.reasons and (effort is None or requests.wants_no_thinking(config))
    tools = [
        # Strict mode is the default here, and it makes every optional parameter required.
        {
            "type": "function",
            "name": t.name,
            "description": t.description,
            "parameters": tool_schemas.parameters(t),
            "strict": False,
        }
        for t in request.tools
    ]
    summarised = endpoint.row.thinking_summary and not requests.wants_no_thinking(config)
    reasoning = {"effort": effort, "summary": "auto"} if summarised else {"effort": effort}
    output = native_output(request, endpoint)
    fields = {
        "model": config.id,
        "stream": True,
        "store": False,
        "include": None if plain else ["reasoning.encrypted_content"],
        "prompt_cache_key": requests.cache_key(request) if endpoint.row.cache_key else None,
        "max_output_tokens": limit and max(limit, _FEWEST_TOKENS),
        "temperature": config.temperature,
        "reasoning": reasoning if effort and not plain else None,
        "tools": tools or None,
        "tool_choice": "none" if tools and not request.allow_tools else None,
        "text": {"format": {"type": "json_schema", **output.named_schema}} if output and output.schema else None,
        "instructions": request.system or None,
    }
    items = [wire.data for wire in conversation(request, endpoint, _items, result_images=True)]
    return "/responses", {}, requests.body(fields, config, "input", items)


def _items(role: str, parts: list[Part], endpoint: Endpoint) -> bytes:
    if isinstance(result := parts[0], ToolResultPart):
        text = as_text(result.content)
        output = _content([TextPart(text=text), *requests.attachments(result)]) if result.images else text
        return encode({"type": "function_call_output", "call_id": result.tool_call_id, "output": output})
    if role == "user":
        return encode({"type": "message", "role": "user", "content": _content(parts)})

    items: list[dict[str, Any]] = []
    phase: dict[str, Any] = {}
    for part in requests.without_last_thoughts(parts):
        match part:
            case ThinkingPart(opaque={"phase": label}) if part.text:
                items.append(_said(part.text) | {"phase": label})
            case ThinkingPart(opaque={"phase": label}):
                phase = {"phase": label}
            case ThinkingPart(opaque=dict(item)) if item.get("encrypted_content") or item.get("content"):
                # With an id, the server looks for an item that it never stored, or demands the next item's id too.
                items.append({name: value for name, value in item.items() if name not in ("id", "status")})
            case TextPart():
                items.append(_said(part.text) | phase)
                phase = {}
            case ToolCallPart():
                call = {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": dumps(part.args)}
                items.append(call | (part.opaque or {}))
    return encode(*items)


def _said(text: str) -> dict[str, Any]:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "content": content}


def _content(parts: list[Part]) -> list[dict[str, Any]]:
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, TextPart)
        else {"type": "input_image", "image_url": requests.data_url(part), "detail": "auto"}
        for part in parts
        if isinstance(part, ImagePart) or (isinstance(part, TextPart) and part.text)
    ]


@dataclass(eq=False, slots=True)
class _Item:
    block: Block
    streamed: bool = False
    done: bool = False


@dataclass(eq=False, slots=True)
class _Commentary:
    """A message that is held back: it is text if it leads to a call, and else thinking, since it is no answer."""

    text: Block
    pieces: list[str] = field(default_factory=list)


_DELTAS = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.function_call_arguments.delta": "function_call",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning.delta": "reasoning",
}


class ResponsesReader(Reader):
    protocol = "openai-responses"

    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._items: dict[str, list[_Item]] = {"message": [], "function_call": [], "reasoning": []}
        self._named: dict[tuple[str, Any], _Item] = {}
        self._commentary: dict[_Item, _Commentary] = {}
        self._written: int | None = None
        """The length of a reply whose server has no way of saying that it was cut off."""

    def whole(self, body: dict[str, Any]) -> None:
        if "output" in body:
            self._complete(body, "")

    def event(self, event: dict[str, Any], name: str) -> None:
        name = event.get("type") or name
        if kind := _DELTAS.get(name):
            item = self._find(kind, event, {})
            if delta := event.get("delta"):
                item.streamed = True
                if name == "response.refusal.delta":
                    self.refuse(delta)
                elif kind == "message":
                    self._say(item, delta)
                else:
                    self.add(item.block, delta)
        elif name in ("response.output_item.added", "response.output_item.done"):
            fields = event["item"]
            if fields.get("type") in self._items:
                item = self._find(fields["type"], event, fields, new=name.endswith("added"))
                self._describe(item, fields)
                if name.endswith("done"):
                    self._finish(item, fields)
        elif name == "response.function_call_arguments.done":
            self._set_arguments(self._find("function_call", event, {}).block, event.get("arguments"))
        elif name == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self.add(self._find("reasoning", event, {}).block, "\n\n")
        elif name in ("response.completed", "response.incomplete", "response.failed", "response.done"):
            self._complete(event.get("response") or {}, name.removeprefix("response."))

    def reply(self, token_limit: int | None) -> Reply:
        self._release_commentary(is_text=bool(self._items["function_call"]))
        if self.stop == "stop" and token_limit and (self._written or 0) >= token_limit:
            self.stop = "length"  # llama.cpp reports a reply that was cut off as completed.
        return super().reply(token_limit)

    def usage(self, reported: dict[str, Any]) -> Usage:
        return Usage(
            input_tokens=tokens(reported, "input_tokens"),
            output_tokens=tokens(reported, "output_tokens"),
            cache_read_tokens=tokens(reported, "input_tokens_details", "cached_tokens"),
            cache_write_tokens=tokens(reported, "input_tokens_details", "cache_write_tokens"),
        )

    def _find(self, kind: str, event: dict[str, Any], fields: dict[str, Any], new: bool = False) -> _Item:
        """An event names its item by id, by index, by call id or not at all, when it means the one still open."""
        ids = (event.get("item_id"), fields.get("id"), fields.get("call_id"), event.get("output_index"))
        names = [(kind, id) for id in ids if id is not None and id != ""]
        if not new:
            for name in names:
                if name in self._named:
                    return self._named[name]
            if self._items[kind] and not self._items[kind][-1].done:
                return self._items[kind][-1]
        elif (begun := self._named.get((kind, fields.get("call_id")))) and not (begun.done or begun.block.pieces):
            return begun  # The call's start was sent twice.
        if kind == "function_call":
            self._release_commentary(is_text=True)
        # A message's block holds its phase, for which a text part has no room.
        item = _Item(self.open("call" if kind == "function_call" else "thinking"))
        if not fields.get("call_id"):
            item.block.place = next(iter(names), None)
        self._items[kind].append(item)
        self.grow(len(str(names)))
        self._named |= dict.fromkeys(names, item)
        return item

    def _describe(self, item: _Item, fields: dict[str, Any]) -> None:
        if fields["type"] == "function_call":
            self.rename(item.block, fields.get("name"))
            self.identify(item.block, fields.get("call_id"))
        elif fields["type"] == "message" and fields.get("phase"):
            if fields["phase"] == "commentary" and not (item.block.opaque or item.streamed):
                self._commentary[item] = _Commentary(self.open("text"))
            self.keep(item.block, {"phase": fields["phase"]})

    def _finish(self, item: _Item, fields: dict[str, Any]) -> None:
        if item.done:
            return
        item.done = True
        if fields["type"] == "function_call":
            self._set_arguments(item.block, fields.get("arguments"))
        elif fields["type"] == "reasoning":
            self.keep(item.block, {name: value for name, value in fields.items() if value is not None})
            if not item.streamed:
                self.add(
                    item.block, "\n\n".join(p["text"] for p in fields.get("summary") or fields.get("content") or ())
                )
        elif not item.streamed:
            for part in fields.get("content") or ():
                if part.get("type") == "refusal":
                    self.refuse(part.get("refusal") or part.get("text"))
                else:
                    self._say(item, part.get("text"))

    def _say(self, item: _Item, text: str | None) -> None:
        if item not in self._commentary:
            self._release_commentary(is_text=False)
            self.say(text)
        elif text:
            self.grow(len(text))
            self._commentary[item].pieces.append(text)

    def _release_commentary(self, *, is_text: bool) -> None:
        for item, commentary in self._commentary.items():
            text = "".join(commentary.pieces)
            self.size -= len(text)
            self.add(commentary.text if is_text else item.block, text)
        self._commentary.clear()

    def _set_arguments(self, block: Block, arguments: Any) -> None:
        if (text := argument_text(arguments)) and text != (streamed := "".join(block.pieces)):
            self.size -= len(streamed)
            block.pieces, block.held = [], ""
            self.add(block, text)

    def _complete(self, response: dict[str, Any], status: str) -> None:
        statuses = (status, response.get("status"))
        if response.get("error") or "failed" in statuses or "cancelled" in statuses:
            raise ServerError(response.get("error") or "the response failed")
        # Some servers give an item, or its encrypted content, only here.
        seen = {kind: iter(list(items)) for kind, items in self._items.items()}
        for fields in response.get("output") or ():
            if (kind := fields.get("type")) in seen:
                item = next(seen[kind], None) or self._find(kind, {}, fields, new=True)
                kept, encrypted = item.block.opaque or {}, fields.get("encrypted_content")
                if not item.done:
                    self._describe(item, fields)
                    self._finish(item, fields)
                elif encrypted and not kept.get("encrypted_content") and kept.get("id") == fields.get("id"):
                    self.keep(item.block, {"encrypted_content": encrypted})
        self.count(response.get("usage"))
        if "incomplete_details" not in response:
            self._written = tokens(response, "usage", "output_tokens")
        self.reason = (response.get("incomplete_details") or {}).get("reason")
        if self.reason and read_stop(self.reason) == "refusal":
            self.stop = "refusal"
        elif "incomplete" in statuses:  # Whatever else the reason, the answer is unfinished.
            self.stop = "length"
        self.end()
