"""A scripted reply as each protocol's server-sent events."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..domain.config import Protocol
from ..domain.values import new_id
from .model_calls import Call
from .steps import Drop, Item, Pause, Stop, Thinking

Content = str | Call | Thinking | Pause | Drop
Frames = Iterator[bytes | Pause | Drop]


def frames(protocol: Protocol, items: Sequence[Item], input_tokens: int) -> Frames:
    stop = None
    if items and isinstance(items[-1], Stop):
        stop, items = items[-1].reason, items[:-1]
    content = [item for item in items if not isinstance(item, Stop)]
    if len(content) < len(items):
        raise ValueError("Stop must be the last item of its reply.")
    size = sum(len(item) if isinstance(item, str) else len(repr(item)) for item in items)
    return _WRITERS[protocol](content, stop, input_tokens, size // 4 + 1)


def _data(value: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def _event(name: str, **fields: Any) -> bytes:
    return f"event: {name}\n".encode() + _data({"type": name, **fields})


def _halves(call: Call) -> tuple[str, str]:
    text = call.arguments
    return text[: len(text) // 2], text[len(text) // 2 :]


def _blocks(items: Sequence[Content]) -> list[list[Content]]:
    """Neighbouring strings, and any pauses among them, are one block."""
    blocks: list[list[Content]] = []
    for item in items:
        if blocks and isinstance(blocks[-1][0], str) and not isinstance(item, Call | Thinking):
            blocks[-1].append(item)
        else:
            blocks.append([item])
    return blocks


def _completions(items: Sequence[Content], stop: str | None, input_tokens: int, output_tokens: int) -> Frames:
    head = {"id": new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 0, "model": "scripted"}

    def chunk(finish: str | None = None, **delta: Any) -> bytes:
        return _data({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk(role="assistant")
    calls = 0
    for item in items:
        if isinstance(item, str):
            yield chunk(content=item)
        elif isinstance(item, Thinking):
            yield chunk(reasoning_content=item.text)
        elif isinstance(item, Call):
            first, second = _halves(item)
            function = {"name": item.name, "arguments": first}
            yield chunk(tool_calls=[{"index": calls, "id": new_id("call"), "type": "function", "function": function}])
            yield chunk(tool_calls=[{"index": calls, "function": {"arguments": second}}])
            calls += 1
        else:
            yield item
    yield chunk({"length": "length", "refusal": "content_filter", None: "tool_calls" if calls else "stop"}[stop])
    usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    yield _data({**head, "choices": [], "usage": {**usage, "total_tokens": input_tokens + output_tokens}})
    yield b"data: [DONE]\n\n"


def _responses(items: Sequence[Content], stop: str | None, input_tokens: int, output_tokens: int) -> Frames:
    response = {"id": new_id("resp"), "object": "response", "model": "scripted", "incomplete_details": None}
    yield _event("response.created", response={**response, "status": "in_progress", "output": []})
    output: list[dict[str, Any]] = []
    for block in _blocks(items):
        first = block[0]
        start: dict[str, Any]
        end: dict[str, Any]
        if isinstance(first, Pause | Drop):
            yield first
            continue
        if isinstance(first, Call):
            start = {"type": "function_call", "call_id": new_id("call"), "name": first.name, "arguments": ""}
            name, block, end = "function_call_arguments", [*_halves(first)], {"arguments": first.arguments}
        elif isinstance(first, Thinking):
            start = {"type": "reasoning", "summary": []}
            end = {"summary": [{"type": "summary_text", "text": first.text}], "encrypted_content": new_id("sealed")}
            name, block = "reasoning_summary_text", [first.text]
        else:
            start, name = {"type": "message", "role": "assistant", "content": []}, "output_text"
            end = {"content": [{"type": "output_text", "text": "".join(i for i in block if isinstance(i, str))}]}
        start["id"], index = new_id("item"), len(output)
        yield _event("response.output_item.added", output_index=index, item=start)
        for item in block:
            if isinstance(item, Pause | Drop):
                yield item
            else:
                yield _event(f"response.{name}.delta", output_index=index, item_id=start["id"], delta=item)
        output.append(start | end)
        yield _event("response.output_item.done", output_index=index, item=output[-1])
    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens, "total_tokens": input_tokens + output_tokens}
    ending: dict[str, Any] = {"status": "incomplete" if stop else "completed", "output": output, "usage": usage}
    if stop:
        ending["incomplete_details"] = {"reason": "max_output_tokens" if stop == "length" else "content_filter"}
    yield _event(f"response.{ending['status']}", response=response | ending)


def _messages(items: Sequence[Content], stop: str | None, input_tokens: int, output_tokens: int) -> Frames:
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": "scripted", "content": []}
    yield _event("message_start", message={**message, "usage": {"input_tokens": input_tokens, "output_tokens": 0}})
    index = 0
    for block in _blocks(items):
        first = block[0]
        start: dict[str, Any]
        deltas: list[Any]
        if isinstance(first, Pause | Drop):
            yield first
            continue
        if isinstance(first, Call):
            start = {"type": "tool_use", "id": new_id("toolu"), "name": first.name, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(first)]
        elif isinstance(first, Thinking):
            start = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [
                {"type": "thinking_delta", "thinking": first.text},
                {"type": "signature_delta", "signature": new_id("signed")},
            ]
        else:
            start = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": item} if isinstance(item, str) else item for item in block]
        yield _event("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta) if isinstance(delta, dict) else delta
        yield _event("content_block_stop", index=index)
        index += 1
    finished = "tool_use" if any(isinstance(item, Call) for item in items) else "end_turn"
    reason = {"length": "max_tokens", "refusal": "refusal", None: finished}[stop]
    yield _event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": output_tokens})
    yield _event("message_stop")


_WRITERS: dict[Protocol, Callable[[Sequence[Content], str | None, int, int], Frames]] = {
    "openai-completions": _completions,
    "openai-responses": _responses,
    "anthropic-messages": _messages,
}
