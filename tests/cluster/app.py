"""An Input is `TOOL KEY`. Each tool says where it ran, and all but `echo` wait for the test's word."""

import os

import ray

from agentruntime import Agent, App, FunctionModel, ToolRequest, tool
from tests.support.effects import Effects

effects = Effects.from_env()


def here():
    return ray.get_runtime_context().get_node_id()


@tool(read_only=True)
async def echo(key: str) -> str:
    """Answers at once."""
    return key


@tool(read_only=True)
async def bulk(key: str) -> str:
    """Gives enough to go to object storage."""
    return key * 50_000


@tool
async def pay(key: str) -> str:
    """Must not run twice."""
    effects.record(key, here())
    await effects.hold_async(key)
    return "paid"


@tool(approval=True)
def refund(key: str) -> str:
    """The same, as a Ray task that needs approval."""
    effects.record(key, here())
    effects.hold(key)
    return "refunded"


@tool(read_only=True, num_gpus=1, num_cpus=1)
def render(key: str) -> str:
    """Needs a node with a GPU."""
    return f"{os.getpid()} {ray.get_gpu_ids()}"


async def model(messages):
    if messages[-1].role != "user":
        return messages[-1].text[:200]
    name, key = messages[-1].text.split()
    return [ToolRequest(name, {"key": key})]


clerk = Agent("clerk", model=FunctionModel(model), tools=[echo, bulk, pay, refund, render])
app = App(agents=[clerk, Agent("hosted", model="openai:echo")])
