"""LangGraph, with SQLite and no server. The tuned variant keeps messages in a `DeltaChannel`, which is in beta."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from langchain_core.messages import AnyMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from typing_extensions import TypedDict

from benchmarks.systems import Finished, RunAgent, Setting
from benchmarks.workloads import INSTRUCTIONS, TURN_LIMIT, work


def append(messages: list[AnyMessage], writes: list[list[AnyMessage]]) -> list[AnyMessage]:
    return [*messages, *(message for write in writes for message in write)]


class DeltaState(TypedDict):
    messages: Annotated[list[AnyMessage], DeltaChannel(append)]


@asynccontextmanager
async def serve(setting: Setting) -> AsyncIterator[RunAgent]:
    model = ChatOpenAI(model="bench", base_url=setting.model_url, api_key="unused").bind_tools([work])

    async def call_model(state: dict) -> dict:
        return {"messages": [await model.ainvoke([SystemMessage(INSTRUCTIONS), *state["messages"]])]}

    graph = StateGraph(DeltaState if setting.tuned else MessagesState)
    graph.add_node("model", call_model).add_node("tools", ToolNode([work]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")

    async with AsyncSqliteSaver.from_conn_string(str(setting.database)) as saver:
        agent = graph.compile(checkpointer=saver)

        async def run_agent(prompt: str) -> Finished:
            config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 2 * TURN_LIMIT}
            # "sync" stores each step before the next begins, as every other system here does.
            state = await agent.ainvoke({"messages": [("user", prompt)]}, config, durability="sync")
            return Finished(state["messages"][-1].text)

        yield run_agent
