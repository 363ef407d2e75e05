"""A thread for each conversation, checkpointed in Postgres before each next node."""

import os
from contextlib import asynccontextmanager
from operator import add
from typing import Annotated, TypedDict

from fastapi import FastAPI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, StateGraph
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from bench.peers import steps


class Conversation(TypedDict):
    messages: Annotated[list, add]


async def think(state: Conversation):
    return {"messages": [await steps.think(state["messages"])]}


def find_plainly(state: Conversation):
    return {"messages": [steps.find_plainly(state["messages"][-1]["key"])]}


async def find_at_once(state: Conversation):
    return find_plainly(state)


async def after_thinking(state: Conversation):
    return "find" if "key" in state["messages"][-1] else END


builder = StateGraph(Conversation)
builder.add_node("think", think)
builder.add_node("find", find_plainly if steps.find is steps.find_plainly else find_at_once)
builder.set_entry_point("think")
builder.add_conditional_edges("think", after_thinking)
builder.add_edge("find", "think")


@asynccontextmanager
async def compiled(app):
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(os.environ["DATABASE_URL"], kwargs=settings, max_size=16, open=False) as connections:
        checkpointer = AsyncPostgresSaver(connections)
        await checkpointer.setup()
        app.state.agent = builder.compile(checkpointer)
        yield


app = FastAPI(lifespan=compiled)


@app.post("/conversations/{name}/ask")
async def ask(name: str, question: dict) -> dict:
    update = {"messages": [{"role": "user", "content": question["text"]}]}
    final = await app.state.agent.ainvoke(update, {"configurable": {"thread_id": name}}, durability="sync")
    return {"text": final["messages"][-1]["content"]}
