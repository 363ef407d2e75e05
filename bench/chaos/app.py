"""An Agent with one tool of each kind. An Input is `TOOL KEY`, and effects are lines in a file outside the runtime."""

import asyncio
import os
import time
from datetime import timedelta
from pathlib import Path

from agentruntime import Agent, App, FunctionModel, ToolContext, ToolError, ToolRequest, tool

EFFECTS = Path(os.environ["CHAOS_EFFECTS"])
WORK_SECONDS = 0.02
"""Before and after each effect, so that faults land on both sides of it."""
ATTEMPTS = 20


def take_effect(key, ctx):
    with EFFECTS.open("ab", buffering=0) as file:
        file.write(f"{key} {ctx.operation_id}\n".encode())


async def work(key, ctx):
    await asyncio.sleep(WORK_SECONDS)
    take_effect(key, ctx)
    await asyncio.sleep(WORK_SECONDS)
    return f"done {key}"


@tool(read_only=True, max_attempts=ATTEMPTS)
async def read(key: str) -> str:
    """Has no effect."""
    return f"done {key}"


@tool(read_only=True, max_attempts=ATTEMPTS)
async def fetch(key: str) -> str:
    """Gives more than fits in the log, so that it goes to object storage."""
    return f"done {key} " + "x" * 400_000


@tool
async def pay(key: str, ctx: ToolContext) -> str:
    """Must never run twice."""
    return await work(key, ctx)


@tool
def wire(key: str, ctx: ToolContext) -> str:
    """The same, as a Ray task."""
    take_effect(key, ctx)
    time.sleep(WORK_SECONDS)
    return f"done {key}"


@tool(approval=True)
async def refund(key: str, ctx: ToolContext) -> str:
    """The same, once approved."""
    return await work(key, ctx)


@tool(idempotent_for=timedelta(hours=1), max_attempts=ATTEMPTS)
async def ship(key: str, ctx: ToolContext) -> str:
    """May be sent again, but only under the same Operation's ID."""
    return await work(key, ctx)


@tool(max_attempts=ATTEMPTS)
async def book(key: str, ctx: ToolContext) -> str:
    """Can be asked about."""
    return await work(key, ctx)


@book.reconciler
async def find_booking(key: str, ctx: ToolContext) -> str:
    if f"{key} " not in EFFECTS.read_text():
        raise ToolError("no such booking")
    return f"done {key}"


async def reply(messages):
    await asyncio.sleep(WORK_SECONDS)
    if messages[-1].role != "user":
        return messages[-1].text[:200]
    name, key = messages[-1].text.split()
    return [ToolRequest(name, {"input": f"pay {key}"} if name == "deputy" else {"key": key})]


model = FunctionModel(reply, max_attempts=ATTEMPTS)
deputy = Agent("deputy", model=model, tools=[pay])
app = App(agents=[Agent("clerk", model=model, tools=[read, fetch, pay, wire, refund, ship, book, deputy.as_tool()])])
