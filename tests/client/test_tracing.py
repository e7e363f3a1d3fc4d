import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rowan_temporal import tool
from rowan_temporal.testing import Call
from tests.support import ask, load, make_agent


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public setter works only once a process.
    return exporter


@pytest.mark.parametrize("with_content", [False, True])
async def test_a_run_is_one_trace_under_its_callers_even_across_a_restart(
    open_runtime, model, spans, monkeypatch, with_content
):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", str(with_content))
    tools = [tool(name="pay")(lambda note: "PRIVATE")]
    model.add(Call("pay", note="PRIVATE"), "PRIVATE")
    first = await open_runtime()
    agent = await make_agent(first, model.config(id="m"), tools=tools, approve=["pay"])
    with trace.get_tracer("caller").start_as_current_span("request") as caller:
        run, waiting = await ask(first, agent, "PRIVATE")
    await first.close()
    second = await open_runtime(bootstrap=lambda runtime: load(runtime, tools=tools))
    await second.run(run.id).respond_interaction(waiting.interactions[0].id, True)
    await second.run(run.id).wait()

    root, *steps = [span for span in spans.get_finished_spans() if span.instrumentation_scope.name == "rowan_temporal"]
    assert [span.name for span in (root, *steps)] == ["invoke_agent", "chat m", "execute_tool pay", "chat m"]
    assert (root.parent, {span.parent.span_id for span in steps}) == (caller.context, {root.context.span_id})
    assert steps[0].attributes["gen_ai.usage.input_tokens"] > 0
    assert all(("PRIVATE" in span.to_json()) == with_content for span in steps)
