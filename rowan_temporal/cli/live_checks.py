"""`doctor --live`: a few small calls to the user's own model, through the code that Runs use. None is retried."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from ..domain.conclusion import read_typed
from ..domain.messages import ImagePart, Message, Part, TextPart, ThinkingPart, ToolResultPart
from ..domain.resources import ToolSpec
from ..domain.schemas import misfit
from ..domain.values import new_id
from ..providers import Endpoint, ModelError, ModelRequest, Models, Reply, Turn, resolve_endpoint
from .checks import Check
from .choices import ModelChoice, in_options

MAX_TOKENS = 2048
"""Enough for a model that thinks before it answers, and it bounds the cost of one that never stops."""
TIMEOUT = 120
SMALL_WINDOW = 16_000

_READ = ToolSpec(
    name="read",
    description="Read a file.",
    parameters={"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)
_CODE_WORD = "pineapple"
_RED_SQUARE = ImagePart(
    data="iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAAS0lEQVR42u3PQQkAAAgAsetfWiP4FgYrsKZeS0BAQEBAQEBAQEBA"
    "QEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEDgsqnc8OJg6Ln3AAAAAElFTkSuQmCC"
)
_CAPITAL = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "in_europe": {"type": "boolean"}},
    "required": ["city", "in_europe"],
    "additionalProperties": False,
}
_FIXES = {
    "transient": "A Run would wait and try again. Repeat this check later, or look at the provider's status page.",
    "malformed": "Check that the server speaks --protocol.",
    "filtered": "Check the content filter's settings for this key.",
}
"""The other kinds of error name their own fix, or have one that depends on the check."""


async def live_checks(choice: ModelChoice) -> AsyncIterator[Check]:
    endpoint = resolve_endpoint(replace(choice, timeout=choice.timeout or TIMEOUT).config())
    async with aclosing(Models()) as models:
        trial = _Trial(models, endpoint)
        text = await trial.text()
        yield text
        others = {
            "tool": trial.tool,
            "thinking": trial.thinking,
            "image": trial.image,
            "typed": trial.typed,
            "window": trial.window,
        }
        for name, check in others.items():
            yield Check(name, "note", "Not tried, as plain text failed.") if text.status == "fail" else await check()


class _Trial:
    """The checks of one model. Each holds a conversation of its own."""

    def __init__(self, models: Models, endpoint: Endpoint) -> None:
        self._models, self._endpoint = models, endpoint

    async def text(self) -> Check:
        try:
            reply, message = await self._ask([_user("Say hello.")])
        except ModelError as error:
            return Check("text", "fail", _explain(error, "Check --model, --protocol and --thinking."))
        if problem := _unfinished(reply, message):
            return Check("text", "fail", problem)
        if reply.usage.total_tokens is None:
            return Check("text", "note", "It answered, but reports no usage, so limits on tokens and cost cannot hold.")
        price = "has no known price, so max_cost cannot be used" if reply.usage.cost is None else "has a known price"
        return Check("text", "ok", f"It answered {_quoted(message)}. It reports usage, and {price}.")

    async def tool(self) -> Check:
        fix = "Choose a model that can call tools. llama.cpp needs --jinja, and vLLM --enable-auto-tool-choice."
        messages = [_user("Read the file notes.txt")]
        try:
            reply, message = await self._ask(messages, tools=[_READ])
            if not message.tool_calls:
                instead = _unfinished(reply, message) or f"It called no tool, and said {_quoted(message)}."
                return Check("tool", "fail", f"{instead} {fix}")
            call = message.tool_calls[0]
            if call.name != _READ.name or call.invalid or misfit(_READ.parameters, call.args):
                return Check("tool", "fail", f"Its call of {call.name} does not fit the tool that it was given. {fix}")
            fix = "The server refused the call's result. Try another --protocol, or another chat template."
            reply, message = await self._ask([*messages, message, *_results(message)], tools=[_READ])
        except ModelError as error:
            return Check("tool", "fail", _explain(error, fix))
        if not message.tool_calls and (problem := _unfinished(reply, message)):
            return Check("tool", "fail", f"After the call's result: {problem}")
        if _CODE_WORD not in message.text.lower():
            return Check("tool", "note", "It called the tool, but did not use the result. A larger model may.")
        return Check("tool", "ok", "It called the tool, and used the result.")

    async def thinking(self) -> Check:
        config = self._endpoint.config
        level = "low" if config.thinking is None else config.thinking
        endpoint = replace(self._endpoint, config=config.model_copy(update={"thinking": level}))
        messages = [_user("Is 391 a prime number? Answer yes or no.")]
        try:
            _, message = await self._ask(messages, endpoint=endpoint)
        except ModelError as error:
            detail = _explain(error, "Leave --thinking out, or give a level that it has.")
            is_optional = error.kind == "rejected" and config.thinking is None
            return Check("thinking", "note" if is_optional else "fail", detail)
        if not any(isinstance(part, ThinkingPart) for part in message.content):
            return Check("thinking", "note", f"It took --thinking {level}, and showed none. Not every model does.")
        try:
            await self._ask([*messages, message, _user("And 397?")], endpoint=endpoint)
        except ModelError as error:
            fix = "It refused its own thinking when that was sent back. Give --thinking off."
            return Check("thinking", "fail", _explain(error, fix))
        return Check("thinking", "ok", "It thought, and went on from there.")

    async def image(self) -> Check:
        fix = "If your Agents need images, choose a model with vision."
        try:
            _, message = await self._ask([_user("What colour is this image? Answer in one word.", _RED_SQUARE)])
        except ModelError as error:
            return Check("image", "note" if error.kind == "rejected" else "fail", _explain(error, fix))
        if not re.search(r"\bred\b", message.text, re.IGNORECASE):
            return Check("image", "note", f"It took a red square, but said {_quoted(message)}. {fix}")
        return Check("image", "ok", "It saw a red square.")

    async def typed(self) -> Check:
        fix = "For output_type, choose a model, a server or a --protocol that has structured output."
        prompt = f"What is the capital of France? Reply with only JSON that fits this schema: {json.dumps(_CAPITAL)}"
        messages = [_user(prompt)]
        try:
            reply, message = await self._ask(messages, schema=_CAPITAL)
        except ModelError as error:
            return Check("typed", "fail", _explain(error, fix))
        if problem := _unfinished(reply, message) or _not_typed(message):
            return Check("typed", "fail", f"{problem} {fix}")
        native = self._models.asks_for_native_output(self._endpoint, _request(messages, schema=_CAPITAL))
        how = "It was asked for as structured output." if native else "The schema goes only in the prompt."
        return Check("typed", "ok", f"Its answer fits the schema. {how}")

    async def window(self) -> Check:
        used = await self._models.context_window(self._endpoint)
        served = await self._models.served_window(self._endpoint)
        raising = "Start the server with a larger one, as with OLLAMA_CONTEXT_LENGTH or llama.cpp's -c."
        if served and used > served:
            return Check("window", "fail", f"--context-window is {used:,}, but the server has {served:,}. {raising}")
        if served and served < SMALL_WINDOW:
            return Check("window", "note", f"The server has only {served:,} tokens, so summaries come often. {raising}")
        source = "which the server confirms" if served else "which --context-window changes"
        return Check("window", "ok", f"Runs count on {used:,} tokens, {source}.")

    async def _ask(
        self,
        messages: list[Message],
        *,
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        endpoint: Endpoint | None = None,
    ) -> tuple[Reply, Message]:
        endpoint = endpoint or self._endpoint
        request = _request(messages, tools=tools, schema=schema)
        if endpoint.config.max_tokens:  # The user's own limit is one of the things to try.
            request = replace(request, max_tokens=None)
        try:
            async with asyncio.timeout(endpoint.config.timeout):
                reply = await self._models.stream(endpoint, request, lambda _channel, _text: None)
        except TimeoutError:
            late = f"No whole reply came within {endpoint.config.timeout:g} s. If it is only slow, raise --timeout."
            raise ModelError("transient", late) from None
        return reply, Message(id=new_id("msg"), role="assistant", content=reply.content, origin=endpoint.origin)


def _request(
    messages: list[Message], *, tools: Sequence[ToolSpec] = (), schema: dict[str, Any] | None = None
) -> ModelRequest:
    return ModelRequest(
        system="You are a helpful assistant.",
        tools=tools,
        turns=[Turn(message) for message in messages],
        cache_key="rowan-doctor",
        max_tokens=MAX_TOKENS,
        output_schema=schema,
    )


def _user(text: str, *others: Part) -> Message:
    return Message(id=new_id("msg"), role="user", content=[TextPart(text=text), *others])


def _results(message: Message) -> list[Message]:
    content = f"The code word is {_CODE_WORD}"
    parts = [ToolResultPart(tool_call_id=c.id, name=c.name, ok=True, content=content) for c in message.tool_calls]
    return [Message(id=new_id("msg"), role="tool", content=[part]) for part in parts]


def _explain(error: ModelError, fix: str) -> str:
    advice = fix if error.kind in ("rejected", "bad_call") else _FIXES.get(error.kind, "")
    return f"{in_options(str(error)).rstrip('. ')}. {advice}".rstrip()


def _unfinished(reply: Reply, message: Message) -> str | None:
    if reply.stop == "refusal":
        return f"It refused ({reply.reason or _quoted(message)}). {_FIXES['filtered']}"
    if reply.stop == "length":
        return "Its reply reached the token limit. Raise --max-tokens, or lower --thinking."
    return None if message.text.strip() else "Its reply was empty. Check --protocol, and the server's chat template."


def _not_typed(message: Message) -> str | None:
    problem = read_typed(message.text, _CAPITAL).problem
    return problem and f"Its answer {_quoted(message)} cannot be used: {problem}."


def _quoted(message: Message) -> str:
    text = " ".join(message.text.split())
    return f'"{text}"' if len(text) <= 60 else f'"{text[:60]}…"'
