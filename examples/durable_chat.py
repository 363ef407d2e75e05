"""A support agent whose large refunds need a supervisor, and which pays each once even if it is killed half-way.

A SQLite file plays the bank. It moves the money at once and is slow to say so, which leaves time for a kill -9.
"""

import json
import os
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from stand_in import model_or

from agentruntime import Agent, App, ApprovalRule, Budget, ToolContext, ToolError, ToolRequest, tool

BANK = Path(os.environ.get("BANK") or Path(__file__).with_name("bank.sqlite3"))
BANK_SECONDS = float(os.environ.get("BANK_SECONDS", "10"))
ORDERS = {"A7": {"item": "Kettle", "cents": 4_500}, "B2": {"item": "Espresso machine", "cents": 32_000}}


def bank(statement, *values):
    with closing(sqlite3.connect(BANK)) as connection, connection:
        connection.execute("create table if not exists refunds (reference primary key, order_id unique, cents)")
        return connection.execute(statement, values).fetchall()


@tool(read_only=True)
def find_order(order_id: str) -> dict:
    """Look an order up."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    [(refunded,)] = bank("select total(cents) from refunds where order_id = ?", order_id)
    return {"order_id": order_id, **ORDERS[order_id], "refunded_cents": int(refunded)}


@tool(approval=ApprovalRule(when=lambda cents: cents > 10_000, by="supervisor"))
def refund(order_id: str, cents: int, ctx: ToolContext) -> str:
    """Refund some or all of an order. An order can be refunded only once."""
    if not 0 < cents <= find_order(order_id)["cents"]:
        raise ToolError("A refund is at least a cent, and at most the order's price.")
    if not bank("insert or ignore into refunds values (?, ?, ?) returning 1", ctx.operation_id, order_id, cents):
        raise ToolError(f"Order {order_id} has been refunded already.")
    time.sleep(BANK_SECONDS)
    return f"Refunded ${cents / 100:.2f}."


@refund.reconciler
def find_refund(ctx: ToolContext) -> str:
    # Taking the reference first means that a payment still on its way can no longer land after we say it did not.
    bank("insert or ignore into refunds values (?, null, 0)", ctx.operation_id)
    [(cents,)] = bank("select cents from refunds where reference = ?", ctx.operation_id)
    if not cents:
        raise ToolError("The bank never got this refund.")
    return f"The bank confirms that it refunded ${cents / 100:.2f}."


def script(messages):
    last = messages[-1]
    if last.role == "user":
        if order := re.search(r"\b[A-Z]\d+\b", last.text.upper()):
            return ToolRequest("find_order", {"order_id": order[0]})
        return 'I am a script that stands in for a model. Try "Where is order A7?" or "Refund order B2".'
    if last.failed or last.name == "refund":
        return last.text
    order = json.loads(last.text)
    if "refund" in next(each for each in reversed(messages) if each.role == "user").text.lower():
        return ToolRequest("refund", {"order_id": order["order_id"], "cents": order["cents"]})
    return (
        f"Here is order **{order['order_id']}**:\n\n| Item | Paid | Refunded |\n|---|---|---|\n"
        f"| {order['item']} | ${order['cents'] / 100:.2f} | ${order['refunded_cents'] / 100:.2f} |"
    )


support = Agent(
    "support",
    description="Looks orders up and refunds them. Over $100, a supervisor decides. Try “Refund order B2”.",
    model=model_or(script),
    instructions="You help a shop's customers. Look an order up before you refund it.",
    tools=[find_order, refund],
    budget=Budget(tokens=200_000),
)
app = App(agents=[support])
