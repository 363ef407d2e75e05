"""Agents that ask for more than there is: slots, actors, time, memory and a provider's patience."""

import os

from agentruntime import Agent, App, FunctionModel, OpenAIModel, ToolRequest, tool
from tests.support.effects import Effects

effects = Effects.from_env()
DEPTH, WIDTH = 3, 3


async def count_leaves(messages):
    if messages[-1].role == "user":
        return [ToolRequest("below", {"input": "count"})] * WIDTH
    return str(sum(int(message.text) for message in messages[-WIDTH:]))


async def leaf(messages):
    return "1"


tree = Agent("level-0", model=FunctionModel(leaf))
for level in range(1, DEPTH + 1):
    tree = Agent(f"level-{level}", model=FunctionModel(count_leaves), tools=[tree.as_tool(name="below")])


@tool(timeout=1)
def spin(key: str) -> str:
    """Never end, and never let go of the interpreter."""
    effects.record(key, os.getpid())
    return str(sum(range(10**18)))


@tool(read_only=True, memory=64 * 2**20)
def hoard(key: str) -> str:
    """Take memory until it is refused, or far past its bound."""
    kept = []
    while len(kept) < 64:
        kept.append(b"x" * 2**24)
        effects.record(key)
    return "nothing stopped it"


@tool
def plain() -> str:
    """Be a good neighbour."""
    return "fine"


@tool
def fragile(key: str) -> str:
    """Take the process down, if the key says so."""
    effects.record(key)
    if key.endswith("fatal"):
        os._exit(1)
    return key


app = App(
    agents=[
        tree,
        Agent("talker", model=OpenAIModel("scripted"), tools=[spin, hoard, plain, fragile]),
        Agent("limited", model=OpenAIModel("limited")),
    ]
)
