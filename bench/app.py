"""The Agents that the benchmarks run, with default settings."""

import asyncio
import os

from agentruntime import Agent, App, FunctionModel, OpenAIModel, ToolRequest, tool

MODEL_SECONDS = float(os.environ.get("MODEL_SECONDS", "0"))
FINDING, ANSWER = "f" * 500, "a" * 400


async def model(messages):
    if MODEL_SECONDS:
        await asyncio.sleep(MODEL_SECONDS)
    return [ToolRequest("lookup", {"key": str(len(messages))})] if messages[-1].role == "user" else ANSWER


@tool(read_only=True)
async def lookup(key: str) -> str:
    """Look a key up."""
    return FINDING + key


@tool(name="lookup")
def record(key: str) -> str:
    """Stands for a tool with an effect, so it is claimed before it runs, in a process of its own."""
    return FINDING + key


app = App(
    agents=[
        Agent("tool-turn", model=FunctionModel(model), tools=[lookup]),
        Agent("plain-tool", model=FunctionModel(model), tools=[record]),
        Agent("streamed", model=OpenAIModel("bench", base_url=os.environ.get("MODEL_URL", "http://127.0.0.1:1"))),
    ]
)
