"""What enters and leaves a workflow: inputs, results, state and views."""

from datetime import date, timedelta

import pytest
from pydantic import BaseModel, Field, SecretStr

from agentruntime import (
    Agent,
    App,
    Conflict,
    Context,
    FunctionModel,
    InvalidInput,
    NotFound,
    ToolContext,
    tool,
    workflow,
)
from agentruntime.testing import LocalRuntime
from tests.workflows.cast import START, Order, Review, note


def test_inputs_results_and_answers_keep_their_types(start):
    @tool(read_only=True)
    def postpone(order: Order, days: int = 1) -> Order:
        return Order(id=order.id, due=order.due + timedelta(days))

    @tool(read_only=True)
    def raw() -> bytes:
        return b"\xff\x00"

    @workflow
    async def inner(ctx, order: Order) -> Order:
        return await ctx.call(postpone, order)

    judge = Agent("judge", model=FunctionModel(lambda messages: '```json\n{"ok": true}\n```'), output=Review)

    @workflow
    async def outer(ctx, due: date) -> Order:
        assert await ctx.ask(judge, "well?") == Review(ok=True)
        assert (await ctx.call(note, "123"), await ctx.call(raw)) == ("123", b"\xff\x00")
        order = await ctx.ask(inner, Order(id=ctx.context["id"], due=due))
        return await ctx.call(postpone, order, days=order.due.day)

    runtime = start(outer)
    assert runtime.ask(outer, " 2030-01-01\n", context={"id": "A7"}).output == {"id": "A7", "due": "2030-01-04"}
    with pytest.raises(InvalidInput, match="does not fit outer's input type"):
        runtime.ask(outer, "tomorrow")


def _circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("value", [object(), {1}, {1: 2}, [START], float("inf"), _circular(), "x" * 2**20], ids=type)
def test_state_that_cannot_be_stored_faults_the_turn_and_the_previous_state_stays(start, effects, value):
    @workflow
    async def keeper(ctx, text):
        ctx.state["last"] = text
        if text == "spoil":
            ctx.state["culprit"] = value
            await ctx.call(note, "never")

    @keeper.view
    def everything(state):
        return state

    runtime = start(keeper)
    reply = runtime.ask(keeper, "first\0")
    assert "ctx.state['culprit'] cannot be stored" in runtime.ask(reply, "spoil").turn.failure.message
    assert (runtime.view(reply, "everything"), effects) == ({"last": "first\ufffd"}, [])


def test_views_see_each_stored_state_and_cannot_change_it(start):
    @workflow
    async def staged(ctx):
        ctx.state["stages"] = ["begun"]
        await ctx.event("go")
        ctx.state["stages"].append("midway")
        await ctx.event("go")
        del ctx.state["stages"]

    @staged.view
    def stages(state):
        return state.get("stages")

    @staged.view
    def meddle(state):
        state["stages"].append("meddled")

    runtime = start(staged)
    reply = runtime.ask(staged, "go")
    with pytest.raises(Conflict, match="cannot change the state"):
        runtime.view(reply, "meddle")
    with pytest.raises(NotFound, match="stages, meddle"):
        runtime.view(reply, "stage")
    for expected in (["begun"], ["begun", "midway"]):
        assert runtime.view(reply, "stages") == expected
        runtime.signal(reply, "go")
    assert runtime.view(reply, "stages") is None


def test_a_long_result_reaches_the_code_whole(start):
    @tool(read_only=True)
    def dump(ctx: ToolContext) -> list[str]:
        ctx.artifact("an aside")
        return ["é" * 5_000_000, "end"]

    @workflow
    async def reader(ctx):
        first, last = await ctx.call(dump)
        return f"{len(first)} {last}"

    assert start(reader).ask(reader, "go").text == "5000000 end"


def test_a_childs_long_answer_reaches_the_code_whole():
    @workflow
    async def counter(ctx: Context, count: int) -> list[int]:
        return list(range(count))

    @workflow
    async def asker(ctx: Context) -> int:
        return len(await ctx.ask(counter, 200_000))

    with LocalRuntime(App(workflows=[asker])) as runtime:
        assert runtime.ask(asker, "go").text == "200000"


def test_a_settled_value_is_read_as_the_tools_result(start):
    @tool
    def place() -> Order:
        raise ConnectionError

    @workflow
    async def buyer(ctx):
        return (await ctx.call(place)).due.year

    runtime = start(buyer)
    for value, ending in (({"id": "A", "due": "2031-01-01"}, "succeeded"), ("done", "succeeded, but its result")):
        assert runtime.ask(buyer, "go").needs == "unknown"
        assert ending in runtime.settle(runtime.inbox()[0].id, "succeeded", value).explanation


class Query(BaseModel):
    tags: set[str] = Field(alias="Tags")
    password: SecretStr | None = None


def test_a_set_inside_a_model_is_recorded_in_the_same_order_by_every_process(start):
    @workflow
    async def search(ctx, query: Query):
        return {"queries": [query]}

    tags = sorted(map(str, range(50)))
    assert start(search).ask(search, {"Tags": tags}).output == {"queries": [{"Tags": tags, "password": None}]}


def test_a_secret_inside_a_model_is_refused_and_not_sent_as_its_mask(start, effects):
    @tool
    async def sign_in(query: Query, ctx: ToolContext) -> None:
        ctx.deps.append(query)

    @workflow
    async def search(ctx):
        await ctx.call(sign_in, Query(Tags=set(), password="hunter2"))

    assert "type SecretStr cannot be recorded" in start(search).ask(search, "go").explanation
    assert effects == []
