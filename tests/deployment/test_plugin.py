"""The runtime inside an existing Temporal application."""

import asyncio
import contextlib
import dataclasses
import os
import uuid
import zlib

import pytest
from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleOverlapPolicy,
    ScheduleSpec,
    WorkflowFailureError,
)
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec, WithSerializationContext
from temporalio.exceptions import CancelledError
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Replayer, Worker

from rowan_temporal import InvalidArgument, Phase, RowanPlugin, tool
from rowan_temporal.testing import Call, HttpError
from tests.deployment.host_workflows import Ask, JudgeTwice, Verdict
from tests.support import ask, call_states, histories, make_agent, until

WORKFLOWS = [Ask, JudgeTwice]


@dataclasses.dataclass
class Host:
    client: Client
    queue: str

    async def start(self, workflow, *args):
        return await self.client.start_workflow(workflow.run, args=args, id=uuid.uuid4().hex, task_queue=self.queue)

    async def execute(self, workflow, *args):
        return await (await self.start(workflow, *args)).result()


@contextlib.asynccontextmanager
async def hosting(runtime, client=None, *, same_queue=False, **options):
    """A Worker whose client, like a real host's, knows nothing of the store."""
    client = client or await Client.connect(runtime.temporal.service_client.config.target_host)
    queue = runtime.task_queue if same_queue else uuid.uuid4().hex
    async with Worker(client, task_queue=queue, workflows=WORKFLOWS, plugins=[RowanPlugin(runtime)], **options):
        yield Host(client, queue)


async def runs_in(runtime, *states):
    async def found():
        return (await runtime.list_runs(states=states)).items

    return await until(found)


async def pause(ctx):
    return await ctx.interaction.ask(prompt="Go on?", id="go")


async def pausing_agent(runtime, model):
    return await make_agent(runtime, model, phases=[Phase(name="pause", run=pause)], entry="pause")


@pytest.mark.parametrize(("own_worker", "same_queue"), [(False, True), (False, False), (True, False)])
async def test_a_sandboxed_workflow_runs_an_agent_with_its_tools(open_runtime, model, own_worker, same_queue):
    runtime = await open_runtime(worker=own_worker)
    agent = await make_agent(runtime, model, tools=[tool(name="add")(lambda a, b: a + b)])
    model.add(Call("add", a=20, b=22), lambda request: request.last, HttpError(400))
    async with hosting(runtime, same_queue=same_queue) as host:
        assert await host.execute(Ask, agent, "add", 1) == len("42")
        assert await host.execute(Ask, agent, "again", 1) == "failed"
        assert (await runtime.health()).serving
    await runtime.close()
    assert (await (await open_runtime(worker=False)).health()).workers == 0


async def test_a_worker_may_not_share_a_task_queue_with_the_runtimes_own(runtime):
    with pytest.raises(InvalidArgument, match="worker=False"):
        Worker(runtime.temporal, task_queue=runtime.task_queue, plugins=[RowanPlugin(runtime)])


async def test_a_tool_outlives_the_hosts_worker_and_the_next_one_takes_its_result(open_runtime, model):
    began, release = asyncio.Event(), asyncio.Event()

    @tool(quick=False)
    async def pay():
        began.set()
        await release.wait()

    first = await open_runtime(worker=False)
    model.add(Call("pay"), "paid")
    async with hosting(first, same_queue=True) as host:
        handle = await host.start(Ask, await make_agent(first, model, tools=[pay]), "pay", 1)
        await began.wait()
    closing = asyncio.create_task(first.close())
    release.set()
    await closing

    second = await open_runtime(worker=False)
    async with hosting(second, same_queue=True):
        assert await handle.result() == len("paid")
    (run,) = await runs_in(second, "completed")
    assert await call_states(second.run(run.id)) == [("pay", "pending", "running", "completed")]


async def test_a_refused_request_raises_its_code_in_the_workflow(runtime, model):
    agent = await make_agent(runtime, model)
    async with hosting(runtime) as host:
        assert await host.execute(Ask, "agent_nobody", "hello", 1) == "agent_not_found"
        for request in [(agent, " ", 1), (agent, "x", 2_000_000), (7, "hello", 1)]:
            assert await host.execute(Ask, *request) == "invalid_argument"
    assert (await runtime.list_runs()).items == []


async def test_a_queued_run_is_awaited_and_cancelling_the_workflow_cancels_only_its_own(runtime, model):
    agent = await pausing_agent(runtime, model)
    async with hosting(runtime) as host:
        first = await host.start(Ask, agent, "first", 1)
        (waiting,) = await runs_in(runtime, "input_required")
        second = await host.start(Ask, agent, "second", 1)
        (queued,) = await runs_in(runtime, "queued")

        await first.cancel()
        with pytest.raises(WorkflowFailureError) as failure:
            await first.result()
        assert isinstance(failure.value.cause, CancelledError)
        assert "workflow that started it" in (await runtime.run(waiting.id).wait()).reason

        await runtime.run(queued.id).wait()
        await runtime.run(queued.id).respond_interaction("go", "yes")
        assert await second.result() == len("yes")


async def test_a_run_cancelled_by_a_thin_client_ends_the_wait(open_runtime, model):
    runtime, thin = await open_runtime(), await open_runtime(worker=False)
    agent = await pausing_agent(runtime, model)
    await ask(runtime, agent)
    async with hosting(runtime) as host:
        handle = await host.start(Ask, agent, "behind", 1)
        await thin.run((await runs_in(runtime, "queued"))[0].id).cancel()
        assert await handle.result() == "cancelled"


async def test_a_worker_that_takes_no_activities_starts_its_runs_through_another(temporal_server, runtime, model):
    agent = await make_agent(runtime, model)
    model.add('{"safe": false}')
    client = await Client.connect(temporal_server.address, data_converter=pydantic_data_converter)
    async with hosting(runtime, client, no_remote_activities=True) as host:
        assert await host.execute(JudgeTwice, agent, runtime.task_queue) == [Verdict(safe=False)] * 2


async def test_a_schedule_starts_a_new_run_each_time(runtime, model):
    agent = await make_agent(runtime, model)
    model.add("Monday", "Tuesday")
    async with hosting(runtime) as host:
        action = ScheduleActionStartWorkflow(Ask.run, args=[agent, "Report.", 1], id=agent, task_queue=host.queue)
        schedule = await host.client.create_schedule(agent, Schedule(action, ScheduleSpec()))
        for count, day in enumerate(("Monday", "Tuesday"), 1):

            async def started(count=count):
                actions = (await schedule.describe()).info.recent_actions
                return len(actions) == count and actions[-1].action

            await schedule.trigger(overlap=ScheduleOverlapPolicy.ALLOW_ALL)
            execution = await until(started)
            assert await host.client.get_workflow_handle(execution.workflow_id).result() == len(day)
        await schedule.delete()
    assert len((await runtime.list_runs(states=["completed"])).items) == 2


class Zip(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"zip"}, data=zlib.compress(p.SerializeToString())) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(payload.data)) for payload in payloads]


@dataclasses.dataclass(frozen=True)
class Sealed(Zip, WithSerializationContext):
    """Like a codec whose key depends on the context: it opens only what was sealed in the same kind."""

    kind: bytes = b""

    def with_context(self, context):
        return Sealed(type(context).__name__.encode())

    async def encode(self, payloads):
        return [
            Payload(metadata={**p.metadata, "kind": self.kind}, data=p.data) for p in await super().encode(payloads)
        ]

    async def decode(self, payloads):
        assert {payload.metadata["kind"] for payload in payloads} <= {self.kind} - {b""}
        return await super().decode(payloads)


async def test_a_codec_that_wants_a_context_gets_it(temporal_server, open_runtime, model):
    converter = dataclasses.replace(pydantic_data_converter, payload_codec=Sealed())
    runtime = await open_runtime(temporal=await Client.connect(temporal_server.address, data_converter=converter))
    model.add(Call("work"), "done")
    agent = await make_agent(runtime, model, tools=[tool(name="work", quick=True)(lambda: "ok")])
    assert (await asyncio.wait_for(ask(runtime, agent), 30))[1].outcome.message == "done"


class Spy(Interceptor):
    def __init__(self):
        self.seen = set()

    def intercept_activity(self, next):
        seen = self.seen

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                seen.add(activity.info().activity_type)
                return await super().execute_activity(input)

        return Inbound(next)


async def test_the_hosts_codec_converter_and_interceptor_apply_and_its_histories_replay(
    temporal_server, open_runtime, model
):
    async def echo(ctx):
        return (await ctx.call_tool("big", {"size": int(ctx.input)})).content

    converter, spy = dataclasses.replace(pydantic_data_converter, payload_codec=Zip()), Spy()
    client = await Client.connect(temporal_server.address, data_converter=converter)
    runtime = await open_runtime(temporal=client, worker=False)
    big = tool(name="big")(lambda size: os.urandom(size // 2).hex())
    echoing = await make_agent(runtime, model, tools=[big], phases=[Phase(name="echo", run=echo)], entry="echo")
    judging = await runtime.create_agent({"model": model.config()})
    model.add('{"safe": true}')
    async with hosting(runtime, client, same_queue=True, interceptors=[spy]) as host:
        assert await host.execute(JudgeTwice, judging, None) == [Verdict(safe=True)] * 2
        medium, large = [await host.start(Ask, echoing, str(size), 1) for size in (50_000, 5_000_000)]
        assert (await medium.result(), await large.result()) == (50_000, 5_000_000)
        runs = [runtime.run(run.id) for run in (await runtime.list_runs(agent_id=echoing)).items]
        recorded = [history for run in runs for history in await histories(runtime, run)]
    assert {"rowan.host.start", "rowan.begin", "rowan.model", "rowan.tool"} <= spy.seen

    recorded.append(await large.fetch_history())
    replayer = Replayer(workflows=WORKFLOWS, data_converter=converter, plugins=[RowanPlugin(runtime)])
    for history in recorded:
        assert sum(event.ByteSize() for event in history.events) < 30_000
        assert history.events[0].workflow_execution_started_event_attributes.input.payloads[0].metadata == {
            "encoding": b"zip"
        }
        await replayer.replay_workflow(history)

    await runtime.delete_agent(echoing)
    await replayer.replay_workflow(await medium.fetch_history())


async def test_a_replayer_notices_an_edited_phase(runtime, open_runtime, model):
    async def edited(ctx):
        return await ctx.interaction.ask(prompt="Something else?", id="go")

    run, _ = await ask(runtime, await pausing_agent(runtime, model))
    await run.respond_interaction("go", "yes")
    history = (await histories(runtime, run))[0]
    await Replayer(workflows=[], plugins=[RowanPlugin(runtime)]).replay_workflow(history)

    deployed = await open_runtime(worker=False)
    await deployed.load_phases(source_id="test", values=[Phase(name="pause", run=edited)])
    with pytest.raises(RuntimeError, match="changed"):
        await Replayer(workflows=[], plugins=[RowanPlugin(deployed)]).replay_workflow(history)
    assert not (await deployed.health()).serving
