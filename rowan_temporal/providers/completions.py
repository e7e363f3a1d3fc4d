"""OpenAI's Chat Completions, as the many servers that speak it bend it."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ..domain.messages import ImagePart, Part, TextPart, ThinkingPart, ToolCallPart, ToolResultPart, Usage
from ..domain.values import as_text, dumps
from . import requests, tool_schemas
from .conversation import conversation
from .endpoints import Endpoint
from .output_schemas import native_output
from .replies import Block, OnDelta, Reader, Reply, argument_text, loads, tokens
from .requests import ModelRequest, encode
from .stops import announces_call, read_stop

_CALL_FIELDS = {"index", "id", "type", "function"}


def write(endpoint: Endpoint, request: ModelRequest) -> tuple[str, dict[str, str], bytes]:
    config, row = endpoint.config, endpoint.row
    tools = [
        {
            "type": "function",
            "function": {"name": t.name, "description": t.description, "parameters": tool_schemas.parameters(t)},
        }
        for t in request.tools
    ]
    fields = {
        "model": config.id,
        "stream": True,
        "stream_options": {"include_usage": True} if row.stream_usage else None,
        "prompt_cache_key": requests.cache_key(request) if row.cache_key else None,
        row.max_tokens_field: requests.token_limit(request, config),
        "temperature": config.temperature,
        **_thinking(endpoint),
        "tools": tools or None,
        "tool_choice": "none" if tools and not request.allow_tools else None,
        "response_format": _response_format(request, endpoint),
        **row.extra_body,
    }
    items = [encode({"role": "system", "content": request.system})] if request.system.strip() else []
    items += [wire.data for wire in conversation(request, endpoint, _message, result_images=False)]
    return "/chat/completions", {}, requests.body(fields, config, "messages", items)


def _response_format(request: ModelRequest, endpoint: Endpoint) -> dict[str, Any] | None:
    output = native_output(request, endpoint)
    if output is None:
        return None
    return {"type": "json_schema", "json_schema": output.named_schema} if output.schema else {"type": "json_object"}


def _thinking(endpoint: Endpoint) -> dict[str, Any]:
    effort, budget = requests.effort(endpoint), requests.budget(endpoint.config)
    if effort is None:
        return {}
    match endpoint.row.thinking_field:
        case "reasoning":
            return {"reasoning": {"max_tokens": budget} if budget else {"effort": effort}}
        case "thinking" if effort == "none":
            return {"thinking": {"type": "disabled"}}
        case "thinking":
            return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}
    return {"reasoning_effort": effort}


def _message(role: str, parts: list[Part], endpoint: Endpoint) -> bytes:
    if isinstance(result := parts[0], ToolResultPart):
        return encode({"role": "tool", "tool_call_id": result.tool_call_id, "content": as_text(result.content)})
    if role == "user":
        return _user(parts)

    text = "".join(part.text for part in parts if isinstance(part, TextPart))
    message: dict[str, Any] = {"role": "assistant", "content": text or None}
    calls = [
        {
            "id": part.id,
            "type": "function",
            "function": {"name": part.name, "arguments": dumps(part.args)},
            **(endpoint.row.foreign_call if part.opaque is None else part.opaque),
        }
        for part in parts
        if isinstance(part, ToolCallPart)
    ]
    if calls:
        message |= {"tool_calls": calls, **endpoint.row.calling_message}
    for part in parts:
        if isinstance(part, ThinkingPart) and part.opaque:
            fields = dict(part.opaque)
            if name := fields.pop("field", None):
                fields[name] = part.text
            message |= fields
    return encode(message)


def _user(parts: list[Part]) -> bytes:
    texts = [part.text for part in parts if isinstance(part, TextPart)]
    if len(texts) == len(parts):  # Servers for text models may not take a list.
        return encode({"role": "user", "content": "\n\n".join(texts)})
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, TextPart)
        else {"type": "image_url", "image_url": {"url": requests.data_url(part)}}
        for part in parts
        if isinstance(part, TextPart | ImagePart)
    ]
    return encode({"role": "user", "content": content})


class CompletionsReader(Reader):
    protocol = "openai-completions"

    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._thinking: Block | None = None
        self._details: list[dict[str, Any]] = []
        self._by_index: dict[int, Block] = {}
        self._ids: dict[Block, Any] = {}

    def whole(self, body: dict[str, Any]) -> None:
        if body.get("choices"):
            self.event(body, "")
            self.end()

    def event(self, event: dict[str, Any], name: str) -> None:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self.count(usage)
        for choice in event.get("choices") or ():
            if choice.get("index") and len(event["choices"]) > 1:
                continue
            if delta := choice.get("delta") or (None if self.size else choice.get("message")):
                if len(delta) == 1 and type(text := delta.get("content")) is str:
                    self.say(text)
                else:
                    self._delta(delta)
            if choice.get("finish_reason") or choice.get("native_finish_reason"):
                self._finish(choice)
                self.fingerprint = str(event.get("system_fingerprint"))

    def _finish(self, choice: dict[str, Any]) -> None:
        # OpenRouter may say "stop" or "error" where its upstream's own word tells more.
        words = dict.fromkeys(filter(None, (choice.get("finish_reason"), choice.get("native_finish_reason"))))
        reason = ": ".join(words)
        stop = read_stop(reason, choice.get("error"))
        if self.stop is None or (self.stop == "stop" and (stop != "stop" or announces_call(reason))):
            verdicts = choice.get("content_filter_results") or {}  # Azure names the categories.
            categories = [
                name for name in verdicts if isinstance(verdicts[name], dict) and verdicts[name].get("filtered")
            ]
            self.stop, self.reason = stop, ": ".join([reason, *categories])

    def reply(self, token_limit: int | None) -> Reply:
        if self._details:
            thought = self._thought()
            thought.opaque = {**(thought.opaque or {}), "reasoning_details": list(_joined(self._details))}
        return super().reply(token_limit)

    def usage(self, reported: dict[str, Any]) -> Usage:
        prompt, output = tokens(reported, "prompt_tokens"), tokens(reported, "completion_tokens")
        if prompt is not None and output is not None:  # Gemini counts thinking only in the total.
            output = max(output, (tokens(reported, "total_tokens") or 0) - prompt)
        cached = tokens(reported, "prompt_tokens_details", "cached_tokens")
        return Usage(
            input_tokens=prompt,
            output_tokens=output,
            cache_read_tokens=tokens(reported, "prompt_cache_hit_tokens") if cached is None else cached,
            cache_write_tokens=tokens(reported, "prompt_tokens_details", "cache_write_tokens"),
        )

    def _delta(self, delta: dict[str, Any]) -> None:
        for name in ("reasoning_content", "reasoning"):
            if delta.get(name):
                thought = self._thought()
                self.add(thought, delta[name])
                thought.opaque = {"field": name, **(thought.opaque or {})}
                break
        for detail in delta.get("reasoning_details") or ():
            self._thought()
            self.grow(len(dumps(detail)))
            self._details.append(detail)
        if delta.get("extra_content"):
            self.keep(self._thought(), {"extra_content": delta["extra_content"]})
        content = delta.get("content")
        if isinstance(content, list):
            for part in content:
                self.say(part.get("text"))
                for piece in part.get("thinking") or ():
                    self.add(self._thought(), piece.get("text"))
        else:
            self.say(content)
        if delta.get("refusal"):
            self.refuse(delta["refusal"])
        for call in delta.get("tool_calls") or ():
            self._call(call)

    def _thought(self) -> Block:
        self._thinking = self._thinking or self.open("thinking")
        return self._thinking

    def _call(self, call: dict[str, Any]) -> None:
        function = call.get("function") or {}
        index, id, name = call.get("index"), call.get("id"), function.get("name")
        arguments = argument_text(function.get("arguments"))
        if index is not None:
            block = self._by_index.get(index)
        else:
            known = (block for block in reversed(self._ids) if id and self._ids[block] == id)
            block = next(known, None) or next(reversed(self._ids), None)
        if block is None or (name and block.name and self._is_another(block, index, id, name, arguments)):
            if not (name or arguments or id):
                return
            block = self.open("call")
            self._ids[block], block.place = id, index
            if index is not None:
                self._by_index[index] = block
        self.rename(block, name)
        self.identify(block, id)
        self.add(block, arguments)
        if extra := {key: value for key, value in call.items() if key not in _CALL_FIELDS and value}:
            self.keep(block, extra)

    def _is_another(self, block: Block, index: int | None, id: Any, name: str, arguments: str) -> bool:
        """Some servers give every call one index, or none; others repeat the name, or a fresh id, on each piece."""
        if name != block.name:
            return True
        same_id = id == self._ids[block] if id else index is not None
        if not block.pieces:
            return not same_id and (index is None or not arguments)
        if same_id and not arguments:
            return False
        if arguments.lstrip()[:1] not in ("", "{") or not block.pieces[-1].rstrip().endswith("}"):
            return not same_id and index is None and bool(id)
        self.grow(len(text := "".join(block.pieces)))  # Charged, so that no stream can cause this without end.
        try:
            loads(text)
        except ValueError:
            return not same_id and bool(id)
        return True


def _joined(details: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """OpenRouter streams each signed block of reasoning in pieces, and wants it back whole."""
    for (kind, _), pieces in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        if kind not in ("reasoning.text", "reasoning.summary"):
            yield from pieces
            continue
        name = kind.removeprefix("reasoning.")
        fields: dict[str, Any] = {}
        texts = []
        for piece in pieces:
            texts.append(piece.get(name) or "")
            fields |= {key: value for key, value in piece.items() if value not in (None, "")}
            if piece.get("signature"):
                yield {**fields, name: "".join(texts)}
                fields, texts = {}, []
        if any(texts):
            yield {**fields, name: "".join(texts)}
