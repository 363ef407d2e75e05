"""The app behind the console's tests. Files in GATES hold its model and tools until a test lets them go on."""

import asyncio
import os
from pathlib import Path

from agentruntime import (
    Agent,
    App,
    ApprovalRule,
    Budget,
    FunctionModel,
    Price,
    ToolContext,
    ToolRequest,
    tool,
    workflow,
)


async def gate(name):
    while not Path(os.environ["GATES"], name).exists():
        await asyncio.sleep(0.02)


@tool(read_only=True)
async def keep(text: str, ctx: ToolContext) -> str:
    """Keep the text as a web page."""
    ctx.artifact(text, "text/html")
    return text


@tool(approval=True)
async def refund(text: str) -> str:
    """Refund an order."""
    return f"refunded {text}"


@tool(approval=ApprovalRule(by="supervisor"))
async def discount(text: str) -> str:
    """Give a discount."""
    return f"discounted {text}"


@tool
async def wire(text: str) -> str:
    """Send money, and lose the bank's answer."""
    raise ConnectionResetError


async def model(messages):
    """`/TOOL TEXT` calls a tool, `/hold GATE` stops in mid-reply, `/fail` fails, and anything else is said back."""
    last = messages[-1]
    command, _, text = last.text.partition(" ")
    if last.role == "tool":
        yield f"The tool said: {last.text}"
    elif command == "/hold":
        yield "Café ☕ **first half**, "
        await gate(text)
        yield "second half."
    elif command == "/fail":
        raise ValueError
    elif command.startswith("/"):
        yield ToolRequest(command[1:], {"text": text})
    else:
        yield f"Heard: {last.text}"


priced = FunctionModel(model, price=Price(2, 8), max_attempts=1)
helper = Agent("helper", model=priced)
desk = Agent("desk", model=priced, tools=[keep, refund, discount, wire], budget=Budget(tokens=500_000))
governed = Agent("governed", model=priced, tools=[keep])


@workflow
async def relay(ctx, text: str) -> str:
    ctx.progress("Asking the helper.")
    answer = await ctx.ask(helper, text)
    return f"{answer} / {await ctx.event('review', str)}"


app = App(agents=[desk, governed], workflows=[relay])
