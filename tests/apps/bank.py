"""Tools of every declaration, on the scripted model server. Each call is told `how` to behave, and counts by `key`."""

import asyncio
import os
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from typing import Literal

import msgspec
from pydantic import BaseModel, SecretStr

from agentruntime import (
    Agent,
    App,
    ApprovalRule,
    FunctionModel,
    OpenAIModel,
    ToolContext,
    ToolError,
    ToolRequest,
    tool,
    workflow,
)
from tests.support.effects import Effects

effects = Effects.from_env()
HOUR = timedelta(hours=1)
How = Literal["return", "hold", "hold_first", "wait_first", "outlast", "block", "raise", "raise_first", "refuse"]


async def act(key: str, ctx: ToolContext, how: How = "return") -> str:
    """Do something that can be counted."""
    first = effects.record(f"{key}.began") == 1
    if how == "refuse":
        raise ToolError("The account is closed.")
    if how == "wait_first" and first:
        await effects.hold_async(key)
    effects.record(key, ctx.operation_id)
    if how == "raise" or (how == "raise_first" and first):
        raise RuntimeError(f"private {key}")
    if how == "hold" or (how == "hold_first" and first):
        await effects.hold_async(key)
    if how == "block":
        effects.hold(key)
    while how == "outlast" and not effects.is_released(key):
        with suppress(asyncio.CancelledError):
            await effects.hold_async(key)
    return "done"


def act_plainly(key: str, ctx: ToolContext, how: Literal["return", "hold", "die_first"] = "return") -> str:
    """Do something that can be counted, in a process of its own."""
    effects.record(f"{key}.process", os.getpid())
    if effects.record(key, ctx.operation_id) == 1 and how == "die_first":
        os._exit(1)
    if how == "hold":
        effects.hold(key)
    return "done"


async def find(key: str, ctx: ToolContext) -> str:
    effects.record(f"{key}.asked")
    if ctx.operation_id not in effects.notes(key):
        raise ToolError("It never happened.")
    return "found"


async def shrug(key: str) -> str:
    effects.record(f"{key}.asked")
    raise ConnectionError


def with_reconciler(reconciler, **options):
    declared = tool(act, **options)
    declared.reconciler(reconciler)
    return declared


def retry_classes(suffix, **options):
    return [
        tool(act, name=f"once{suffix}", **options),
        tool(act, name=f"read{suffix}", read_only=True, max_attempts=2, **options),
        tool(act, name=f"deduplicated{suffix}", idempotent_for=HOUR, max_attempts=2, **options),
        with_reconciler(find, name=f"reconciled{suffix}", max_attempts=2, **options),
        with_reconciler(shrug, name=f"unsure{suffix}", max_attempts=2, **options),
    ]


supervised = ApprovalRule(
    when=lambda cents: cents > 100,
    by="supervisor",
    summary=lambda cents: f"Pay {cents} cents",
    verb="write",
    target="network-request",
    expires=HOUR,
)


@tool(approval=supervised)
async def pay(key: str, cents: int) -> str:
    effects.record(key, cents)
    return "paid"


@tool(approval=True)
async def sign_in(user: str, password: str, code: SecretStr, note: str = "") -> str:
    return code.get_secret_value()


@tool(approval=ApprovalRule(when=lambda key: 1 / 0))
async def misruled(key: str) -> None:
    effects.record(key)


class Line(BaseModel):
    item: str
    count: int = 1


@tool(read_only=True)
async def total(lines: list[Line], note: str = "") -> dict:
    """Add an order up.

    Args:
        lines: What was ordered.
    """
    return {"count": sum(line.count for line in lines), "note": note}


@tool(read_only=True)
async def garble(fail: bool = False) -> str:
    if fail:
        raise ToolError("e\0\ud800")
    return "t\0\ud800"


@tool(read_only=True)
async def ping() -> str:
    return "pong"


def described(ctx):
    fields = ("operation_id", "tenant", "principal", "session_id", "context", "deps")
    return {name: getattr(ctx, name) for name in fields} | {"here": [os.getpid(), threading.get_ident()]}


@tool(read_only=True)
async def whoami(ctx: ToolContext) -> dict:
    return described(ctx)


@tool(read_only=True)
def whoami_plainly(ctx: ToolContext) -> dict:
    return described(ctx)


TOOLS = [
    *retry_classes(""),
    *retry_classes("_hasty", timeout=1),
    tool(act, name="forgetful", idempotent_for=timedelta(seconds=3)),
    tool(act_plainly, name="plain"),
    tool(act_plainly, name="plain_hasty", timeout=2),
    tool(act_plainly, name="plain_read", read_only=True),
    tool(act, name="guarded", approval=True),
    tool(act, name="fleeting", approval=ApprovalRule(expires=timedelta(seconds=1))),
    tool(act, name="twice", approval=ApprovalRule(maximum_uses=2)),
    *(pay, sign_in, misruled, total, garble, ping, whoami, whoami_plainly),
]


@contextmanager
def plain_lifespan():
    effects.record(f"lifespan.{os.getpid()}", "entered")
    yield [os.getpid(), threading.get_ident()]
    effects.record(f"lifespan.{os.getpid()}", "left")


@asynccontextmanager
async def async_lifespan(app):
    with plain_lifespan() as deps:
        yield deps


async def on_event(item):
    effects.record(f"told.{item.session_id}", msgspec.to_builtins(item))
    if item.principal == "unlucky" and effects.count(f"told.{item.session_id}") == 1:
        raise SystemExit


def parrot(messages):
    return [ToolRequest("ping", {})] if messages[-1].role == "user" else f"{messages[0].text} {messages[-1].text}"


@workflow
async def tally(ctx, text: str) -> str:
    return await ctx.event("add", str)


@tally.view
def kept(state):
    return dict(state)


model = OpenAIModel("scripted", max_attempts=3)
app = App(
    agents=[
        Agent("bank", model=model, tools=TOOLS),
        Agent("brief", model=model, tools=[ping], max_steps=3),
        Agent("personal", model=model, instructions=lambda ctx: f"You serve {ctx.principal}."),
        Agent("typed", model=model, output=Line),
        Agent("parrot", model=FunctionModel(parrot), tools=[ping]),
    ],
    workflows=[tally],
    models={"balanced": model},
    tools=[ping, total],
    lifespan=plain_lifespan if os.environ.get("PLAIN_LIFESPAN") else async_lifespan,
    on_event=on_event,
)
