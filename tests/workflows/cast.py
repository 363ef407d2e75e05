"""Tools, Agents and workflows that several tests use."""

from datetime import UTC, date, datetime, timedelta

from pydantic import BaseModel

from agentruntime import (
    Agent,
    Budget,
    Context,
    FunctionModel,
    ToolContext,
    ToolError,
    tool,
    workflow,
)

START = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


class Review(BaseModel):
    ok: bool


class Order(BaseModel):
    id: str
    due: date


@tool
async def note(text: str, ctx: ToolContext) -> str:
    ctx.deps.append(text)
    if text.startswith("bad"):
        raise ToolError(f"{text} was refused")
    return text


@tool(approval=True)
def publish(body: str, ctx: ToolContext) -> str:
    ctx.deps.append(body)
    return f"published {body}"


researcher = Agent("researcher", model=FunctionModel(lambda messages: messages[-1].text.upper()))


@workflow
async def dossier(ctx: Context, text: str) -> str:
    notes = await ctx.gather(*(ctx.ask(researcher, q, budget=Budget(tokens=20_000)) for q in text.splitlines()))
    await ctx.sleep(timedelta(hours=1))
    verdict = await ctx.event("review", Review)
    assert verdict == Review(ok=True)
    ctx.state["runs"] = ctx.state.get("runs", 0) + 1
    return await ctx.call(publish, body="\n".join(notes))


@dossier.view
def runs(state):
    return state.get("runs", 0)
