"""One app for every test here that needs a server. The model server's scripts decide what its model says."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from opentelemetry import trace
from pydantic import BaseModel

from agentruntime import (
    Agent,
    App,
    ApprovalRule,
    HostedModel,
    MCPServer,
    OpenAIModel,
    Sandbox,
    ToolContext,
    tool,
    workflow,
)
from tests.support.effects import Effects
from tests.support.manual import run_example

effects = Effects.from_env()
model = OpenAIModel("scripted", base_url=os.environ["TEST_MODEL_URL"])


@tool(read_only=True)
async def look(key: str, ctx: ToolContext) -> dict:
    effects.record(key, "look")
    return {"found": key, "context": ctx.context}


@tool(approval=True)
async def pay(key: str) -> str:
    effects.record(key, "pay")
    return "paid"


@tool(approval=ApprovalRule(by="supervisor"))
async def wire(key: str) -> str:
    effects.record(key, "wire")
    return "wired"


@tool(read_only=True)
def crunch(password: str) -> list[str]:
    """Which heavy libraries the process of a plain tool has imported."""
    with trace.get_tracer("app").start_as_current_span("crunching"):
        return [name for name in ("pydantic_ai", "mcp", "ag_ui") if name in sys.modules]


class Verdict(BaseModel):
    score: int


@workflow
async def shout(ctx, text: str) -> str:
    ctx.progress("Thinking")
    return text.upper()


stock = run_example("tracing.md", "Your own spans")["stock"]
clerk = Agent("clerk", model=model, tools=[pay, stock])
support = Agent("support", model=model, instructions="Help.", tools=[look, pay, wire, crunch, clerk.as_tool()])
judge = Agent("judge", model=model, output=Verdict)
coder = Agent("coder", model=model, tools=[look, pay, wire, Sandbox()])
shop = MCPServer("shop", command=[sys.executable, Path(__file__).with_name("shop_server.py")], connect_timeout=90)
claude = HostedModel("anthropic:claude-sonnet-5-5", base_url=os.environ["TEST_PROVIDER_URL"], api_key="dummy")
buyer = Agent("buyer", model=replace(model, fallback=claude), tools=[shop])
app = App(agents=[support, judge, coder, buyer], workflows=[shout])
