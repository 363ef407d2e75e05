"""What bench/workflows.py serves."""

import secrets
import time

from agentruntime import App, Context, tool, workflow


@tool(read_only=True)
async def increment(number: int) -> int:
    return number + 1


@tool(read_only=True)
async def page(number: int) -> str:
    return secrets.token_hex(15_000)


@tool(read_only=True)
async def clock() -> float:
    return time.time()


@workflow
async def chain(ctx: Context, steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await ctx.call(increment, number)
    return number


@workflow
async def crawl(ctx: Context, steps: int) -> int:
    """Each result is just small enough to stay in the journal."""
    return len([await ctx.call(page, number) for number in range(steps)])


@workflow
async def alarm(ctx: Context, seconds: float) -> list[float]:
    """How late the timer's firing was recorded, and how late the step after it ran."""
    due = (await ctx.now()).timestamp() + seconds
    await ctx.sleep(seconds)
    return [(await ctx.now()).timestamp() - due, await ctx.call(clock) - due]


@workflow
async def sleeper(ctx: Context) -> None:
    await ctx.sleep(30 * 86400)


app = App(workflows=[chain, crawl, alarm, sleeper])
