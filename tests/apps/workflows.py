"""Workflows for the real server. Their effects are lines in files beside this one, which tests copy to a folder."""

import asyncio
import os
from pathlib import Path

from pydantic import BaseModel

from agentruntime import Agent, App, Context, FunctionModel, Schedule, ToolContext, tool, workflow

HERE = Path(__file__).parent


def record(name, line):
    with (HERE / name).open("a") as file:
        print(line, file=file)


async def shout(messages):
    record("questions", messages[-1].text)
    while (HERE / "hold").exists():
        await asyncio.sleep(0.02)
    return messages[-1].text.upper()


analyst = Agent("analyst", model=FunctionModel(shout))


class Brief(BaseModel):
    questions: list[str]
    pause_seconds: float = 0


class Review(BaseModel):
    ok: bool


@tool(approval=True)
def publish(body: str) -> str:
    record("published", body)
    return body


@tool(read_only=True)
async def dump() -> str:
    return "x" * 300_000


@workflow
async def dossier(ctx: Context, brief: Brief) -> dict:
    notes = await ctx.gather(*(ctx.ask(analyst, question) for question in brief.questions))
    size = len(await ctx.call(dump))
    ctx.state["stage"] = "sleeping"
    await ctx.sleep(brief.pause_seconds)
    ctx.state["stage"] = "in review"
    ctx.progress("researched")
    review = await ctx.event("review", Review)
    return {"ok": review.ok, "size": size, "body": await ctx.call(publish, " ".join(notes))}


@dossier.view
def stage(state):
    return state.get("stage")


@workflow
async def editor(ctx: Context, text: str) -> str:
    await ctx.detach(publish, text)
    return "started"


@editor.on_result
async def adopt(ctx: Context, result):
    ctx.state["adopted"] = [result.value, result.stale]


@editor.view
def adopted(state):
    return state.get("adopted")


@workflow(step_timeout=0.3)
async def runaway(ctx: Context, text: str) -> str:
    while text == "spin":
        pass
    return text


@runaway.view
def spinning(state):
    record("spins", "began")
    while True:
        pass


@tool(read_only=True)
async def square(number: int) -> int:
    return number * number


@workflow
async def squares(ctx: Context, count: int) -> list[int]:
    """Its process dies once, halfway, so that another has to ask for the journal from the start."""
    found = []
    for number in range(count):
        found.append(await ctx.call(square, number))
        if number == count // 2 and not (died := HERE / f"died-{count}").exists():
            died.touch()
            os._exit(1)
    return found


@squares.view
def survivor(state):
    if not (died := HERE / "view-died").exists():
        died.touch()
        os._exit(1)
    return "here"


async def beat(ctx: ToolContext) -> str:
    record("beats", f"{ctx.context['tick']} {ctx.session_id}")
    return "Say it."


heartbeat = Agent("heartbeat", model=analyst.model, instructions=beat)
every_second = Schedule(heartbeat, cron="* * * * * *", input="beat", missed="all", overlap="allow")
app = App(workflows=[dossier, editor, runaway, squares], schedules=[every_second] if os.getenv("BEAT") else [])
