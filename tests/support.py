"""What the tests of the runtime share."""

import asyncio
import inspect
import uuid

import asyncpg
import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from rowan_temporal import PostgresStore

on_one_store = pytest.mark.parametrize("store", ["sqlite"], indirect=True)
PROTOCOLS = ["openai-completions", "openai-responses", "anthropic-messages"]
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
MODEL_WAITS = ("FIRST_PAUSE", "LONGEST_PAUSE", "SHORTEST_WAIT", "LONGEST_WAIT")
"""The settings of `asking` that a test divides in order to shorten the clock."""
VIEW = {"agents": ["test"], "tools": ["test"], "skills": ["test"], "phases": ["test"]}


async def load(runtime, *, tools=(), phases=(), skills=(), agents=()):
    for kind, values in {"tools": tools, "phases": phases, "skills": skills, "agents": agents}.items():
        await getattr(runtime, f"load_{kind}")(source_id="test", values=values)


async def make_agent(runtime, model, *, tools=(), phases=(), skills=(), agents=(), entry=None, **config):
    """Load these resources, and create an Agent that sees them. `model` is a ScriptedModel or a model config."""
    await load(runtime, tools=tools, phases=phases, skills=skills, agents=agents)
    if entry:
        config["definition"] = {"name": "assistant", "phases": {"entry_phase_id": entry}}
    model = model if isinstance(model, dict | list) else model.config()
    return await runtime.create_agent({"model": model, "resource_view": VIEW, **config})


async def ask(runtime, agent, text="go", **options):
    """Start a Run, and return it with its first boundary."""
    run = await runtime.start(agent, text, **options)
    return run, await run.wait()


async def until(condition, seconds=30):
    """Wait for a plain or async condition, and return its value."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)


async def blocked_on(run, containing=""):
    async def reason():
        text = (await run.snapshot()).blocked_on
        return text if text and containing in text else None

    return await until(reason)


async def events_of(run, kind=None):
    return [event async for event in run.observe() if kind in (None, event.kind)]


async def call_states(run):
    """By call, in order: its name and the states that it went through."""
    calls = {}
    for event in await events_of(run, "tool_state_changed"):
        if event.durability == "durable":
            calls.setdefault(event.tool_call.id, [event.tool_call.name]).append(event.tool_call.state)
    return [tuple(states) for states in calls.values()]


async def histories(runtime, run):
    """The Run's Temporal histories, oldest first, once its workflow has closed."""

    async def closed():
        described = await runtime.temporal.get_workflow_handle(run.id).describe()
        return described.close_time and described.status.name != "CONTINUED_AS_NEW"

    await until(closed)
    found, execution = [], None
    while not found or execution:
        found.insert(0, await runtime.temporal.get_workflow_handle(run.id, run_id=execution).fetch_history())
        execution = found[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found


async def reset_to_start(runtime, run):
    async def first_task():
        events = (await runtime.temporal.get_workflow_handle(run.id).fetch_history()).events
        return next((e for e in events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED), None)

    first = await until(first_task)
    await runtime.temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=runtime.temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run.id),
            workflow_task_finish_event_id=first.event_id,
            request_id=str(uuid.uuid4()),
        )
    )


def scheduled(history):
    """The types of a history's regular activities."""
    return [
        event.activity_task_scheduled_event_attributes.activity_type.name
        for event in history.events
        if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED
    ]


def location(store):
    """What ROWAN_STORE would be."""
    return store.secrets[0] if isinstance(store, PostgresStore) else str(store.path)


async def stored_bytes(store):
    if not isinstance(store, PostgresStore):
        return b"".join(path.read_bytes() for path in store.path.parent.rglob("*") if path.is_file())
    connection = await asyncpg.connect(location(store))
    tables = await connection.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    rows = [await connection.fetch(f"SELECT t::text FROM {name} t") for (name,) in tables]
    await connection.close()
    return "".join(row[0] for table in rows for row in table).encode()
