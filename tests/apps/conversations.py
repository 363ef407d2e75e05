"""Agents on the scripted model server, for streams, artifacts, long Sessions and budgets."""

import os
import random

from agentruntime import Agent, App, Artifact, Budget, FunctionModel, OpenAIModel, Price, ToolContext, tool
from tests.support.effects import Effects

effects = Effects.from_env()
scripted = OpenAIModel("scripted", max_output_tokens=1000)
priced = OpenAIModel("priced", max_output_tokens=1000, price=Price(input=10, output=100))


@tool(read_only=True)
async def pause(key: str, ctx: ToolContext) -> str:
    """Wait for the test."""
    effects.record(key, ctx.context)
    await effects.hold_async(key)
    return "waited"


@tool(approval=True)
async def pay(key: str, ctx: ToolContext) -> str:
    """Pay."""
    effects.record(key, ctx.context)
    return "paid"


@tool
async def dump(key: str, size: int) -> str:
    """Return that many bytes, once the test lets it."""
    effects.record(key)
    await effects.hold_async(key)
    return random.Random(key).randbytes(size // 2).hex()


@tool(read_only=True)
def draw(ctx: ToolContext) -> Artifact:
    """Make a picture, and notes on it."""
    ctx.artifact("a,b\n" * 100_000, "text/csv")
    return Artifact(b"\x89PNG drawn", "image/png")


async def recite(messages):
    """Streams as many pieces as it is asked for, each of the size that it is asked for."""
    count, size = map(int, messages[-1].text.split()[:2])
    for index in range(count):
        yield f"{index:<{size}}"


helper = Agent("helper", model=scripted, tools=[pause, pay, dump])
middle = Agent("middle", model=scripted, tools=[helper.as_tool()])
share = helper.as_tool(name="share", budget=Budget(tokens=10_000))

app = App(
    agents=[
        Agent("talker", model=scripted, tools=[pause, pay, dump, draw]),
        Agent("reciter", model=FunctionModel(recite, context_window=10**9)),
        Agent("forgetful", model=OpenAIModel("forgetful", context_window=4000), tools=[dump]),
        Agent("boss", model=scripted, tools=[middle.as_tool(), helper.as_tool(), share]),
        Agent("thrifty", model=priced, tools=[pause], budget=Budget(tokens=50_000, usd=1, steps=10, seconds=3600)),
        Agent("strict", model=scripted, tools=[pause], budget=Budget(steps=1, on_exhausted="fail")),
    ],
    models={"scripted": scripted},
    budget=Budget(tokens=1_000_000) if "CAPPED" in os.environ else None,
)
