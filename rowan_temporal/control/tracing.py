"""OpenTelemetry spans, in the GenAI conventions. They are made by clients and activities, so replay repeats none."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..domain.messages import Part, TextPart, ToolCallPart, ToolResultPart
from ..domain.runs import RunRecord
from ..domain.values import as_text, digest

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Span:
    def __init__(self, span: Any = None) -> None:
        self._span = span

    def set(self, attributes: dict[str, Any]) -> None:
        if self._span:
            self._span.set_attributes({name: value for name, value in attributes.items() if value is not None})

    def content(self, name: str, value: Callable[[], Any]) -> None:
        if self._span and os.environ.get(CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event"):
            self._span.set_attribute(name, as_text(value()))

    def fail(self, kind: str) -> None:
        if self._span:
            from opentelemetry.trace import StatusCode

            self._span.set_attribute("error.type", kind)
            self._span.set_status(StatusCode.ERROR)


def shown(role: str, parts: Sequence[Part]) -> dict[str, Any]:
    """A message in the conventions' form, without images or thinking."""

    def one(part: Part) -> dict[str, Any] | None:
        match part:
            case TextPart():
                return {"type": "text", "content": part.text}
            case ToolCallPart():
                return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.args}
            case ToolResultPart():
                return {"type": "tool_call_response", "id": part.tool_call_id, "response": part.content}
        return None

    return {"role": role, "parts": list(filter(None, map(one, parts)))}


_OFF = contextlib.nullcontext(Span())


def _is_on() -> bool:
    """Only a program that has set up a tracer provider pays for tracing."""
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


@contextlib.contextmanager
def run_span(run: RunRecord) -> Iterator[None]:
    """The parent of a Run's spans, under the caller's. It covers admission, since a Run outlives any process."""
    if not _is_on():
        yield
        return
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    with _span(run, "invoke_agent", "", joined=bool(run.trace)):
        TraceContextTextMapPropagator().inject(run.trace)
        yield


def step_span(run: RunRecord, operation: str, subject: str) -> contextlib.AbstractContextManager[Span]:
    return _span(run, operation, subject, joined=True) if _is_on() else _OFF


@contextlib.contextmanager
def _span(run: RunRecord, operation: str, subject: str, *, joined: bool) -> Iterator[Span]:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    # A Run that an untraced client started still gets one trace.
    carrier = run.trace or {"traceparent": f"00-{digest(run.id):0>32}-{digest(run.id)[:16]}-01"}
    with trace.get_tracer("rowan_temporal").start_as_current_span(
        f"{operation} {subject}".strip(),
        context=TraceContextTextMapPropagator().extract(carrier) if joined else None,
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={
            "gen_ai.operation.name": operation,
            "gen_ai.agent.id": run.agent_id,
            "gen_ai.conversation.id": run.agent_id,
            "rowan.run.id": run.id,
        },
        record_exception=False,  # An exception's text may be content.
        set_status_on_exception=False,
    ) as started:
        span = Span(started)
        try:
            yield span
        except Exception as error:
            span.fail(type(error).__name__)
            raise
