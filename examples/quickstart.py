"""A support agent with a free lookup, and a refund that needs your approval.

It runs on a real model if OPENAI_API_KEY or OPENAI_BASE_URL is set (OPENAI_MODEL names it), and else on a script.
"""

import asyncio
import os
import re

from agentruntime import Agent, App, FunctionModel, ToolContext, ToolError, ToolRequest, tool

ORDERS = {"A7": {"item": "Kettle", "cents": 4_500}, "B2": {"item": "Espresso machine", "cents": 32_000}}


@tool(read_only=True)
async def find_order(order_id: str) -> dict:
    """Look an order up."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@tool(approval=True)
def refund(order_id: str, ctx: ToolContext) -> str:
    """Refund an order in full."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return f"Refunded {ORDERS[order_id]['cents']} cents, with the reference {ctx.operation_id}."


async def scripted(messages):
    """Stands in for a model: it calls a tool when it sees an order's ID, and says that it is a script."""
    last = messages[-1]
    if last.role == "user" and (order := re.search(r"\b[A-Z]\d+\b", last.text.upper())):
        yield ToolRequest("refund" if "refund" in last.text.lower() else "find_order", {"order_id": order[0]})
        return
    if last.role == "tool":
        reply = f"The tool `{last.name}` says: {last.text}"
    else:
        reply = 'Try "Where is order A7?" or "Refund order B2".'
    for word in f"{reply}\n\n*I am a scripted model. Set `OPENAI_API_KEY` to use a real one.*".split(" "):
        yield word + " "
        await asyncio.sleep(0.03)


real = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
model = f"openai:{os.environ.get('OPENAI_MODEL', 'gpt-5-mini')}" if real else FunctionModel(scripted)
support = Agent(
    "support",
    description='Helps with orders. Try "Where is order A7?" or "Refund order B2".',
    model=model,
    instructions="You help a shop's customers.",
    tools=[find_order, refund],
)
app = App(agents=[support])
