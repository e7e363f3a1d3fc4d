"""Not a runtime, but the least that one of this design could cost on Temporal.

A model call is a regular activity and a tool call a local one. Nothing is stored, fenced, checked or streamed.
"""

import json
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

import aiohttp
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.service import GrpcCompression
from temporalio.worker import Worker

from benchmarks.systems import Finished, RunAgent, Setting
from benchmarks.workloads import work

TIMEOUT = timedelta(minutes=1)


@workflow.defn(sandboxed=False)
class Skeleton:
    @workflow.run
    async def run(self) -> str:
        while type(reply := await workflow.execute_activity("model", start_to_close_timeout=TIMEOUT)) is int:
            await workflow.execute_local_activity("tool", reply, start_to_close_timeout=TIMEOUT)
        return reply


@asynccontextmanager
async def serve(setting: Setting) -> AsyncIterator[RunAgent]:
    client, queue = await Client.connect(setting.temporal, grpc_compression=GrpcCompression.NONE), uuid.uuid4().hex
    conversations: dict[str, list[bytes]] = {}

    @activity.defn
    async def model() -> int | str:
        body = b'{"messages":[%b]}' % b",".join(conversations[activity.info().workflow_id])
        async with http.post(f"{setting.model_url}/chat/completions", data=body) as response:
            message = (await response.json())["choices"][0]["message"]
        return message["content"] or json.loads(message["tool_calls"][0]["function"]["arguments"])["n"]

    @activity.defn
    async def tool(n: int) -> None:
        say(activity.info().workflow_id, "tool", await work(n))

    def say(id: str, role: str, content: str) -> None:
        conversations.setdefault(id, []).append(json.dumps({"role": role, "content": content}).encode())

    async def run_agent(prompt: str) -> Finished:
        say(id := uuid.uuid4().hex, "user", prompt)
        answer = await client.execute_workflow(Skeleton.run, id=id, task_queue=queue, request_eager_start=True)
        del conversations[id]
        return Finished(answer, id)

    async with (
        aiohttp.ClientSession() as http,
        Worker(client, task_queue=queue, workflows=[Skeleton], activities=[model, tool]),
    ):
        yield run_agent
