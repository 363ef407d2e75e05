"""One app for every test here that needs a server. The model server's scripts decide what its model says."""

import os

from pydantic import BaseModel

from agentruntime import Agent, App, ApprovalRule, OpenAIModel, ToolContext, tool, workflow
from tests.support.effects import Effects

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


class Verdict(BaseModel):
    score: int


@workflow
async def shout(ctx, text: str) -> str:
    ctx.progress("Thinking")
    return text.upper()


clerk = Agent("clerk", model=model, tools=[pay])
support = Agent("support", model=model, instructions="Help.", tools=[look, pay, wire, clerk.as_tool()])
judge = Agent("judge", model=model, output=Verdict)
app = App(agents=[support, judge], workflows=[shout])
