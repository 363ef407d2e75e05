"""The app whose Sessions are in the stored fixtures. Its steps must go on fitting their journals."""

from datetime import timedelta
from unittest.mock import patch

from agentruntime import Agent, App, ApprovalRule, Context, FunctionModel, ToolRequest, tool, workflow
from tests.support.effects import Effects

FOR_EVER = timedelta(days=365_000)
REPORT = "All is well. " * 25_000
effects = Effects.from_env()


async def obey(messages):
    """`TOOL ORDER` calls that tool. The reply is the start of its result."""
    last = messages[-1]
    name, _, order = last.text.partition(" ")
    return [ToolRequest(name, {"order": order})] if last.role == "user" else last.text[:40]


# The longest wait that an app may declare is ten years, and a fixture has to outlast that.
with patch("agentruntime.names.LONGEST", FOR_EVER):

    @tool(approval=ApprovalRule(expires=FOR_EVER))
    async def refund(order: str) -> str:
        effects.record("stored-refund", order)
        return f"refunded {order}"

    @tool
    async def ship(order: str) -> str:
        effects.record("stored-ship", order)
        raise ConnectionError

    @tool
    async def report(order: str) -> str:
        effects.record("stored-report", order)
        return REPORT

    @tool
    async def stamp(order: str) -> str:
        effects.record("stored-stamp", order)
        return f"stamped {order}"

    clerk = Agent("clerk", model=FunctionModel(obey), tools=[refund, ship, report, stamp], timeout=FOR_EVER)

    @workflow(timeout=FOR_EVER)
    async def sleeper(ctx: Context, seconds: int) -> list:
        before = await ctx.ask(clerk, "stamp before")
        # Two previews make the log long enough for a checkpoint.
        sizes = [len(await ctx.call(report, order)) for order in ("first", "second")]
        ctx.state["asleep"] = True
        await ctx.sleep(seconds)
        return [before, sizes, await ctx.event("note", str), await ctx.call(stamp, "after")]


@sleeper.view
def asleep(state):
    return state.get("asleep")


app = App(agents=[clerk], workflows=[sleeper])
