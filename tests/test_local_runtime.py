"""LocalRuntime, and through it the agent loop with the real executors."""

import asyncio
import importlib.util
import sqlite3
import sys
from datetime import timedelta

import pytest
from pydantic import BaseModel

from agentruntime import (
    Agent,
    App,
    ApprovalRule,
    Budget,
    Conflict,
    DefinitionError,
    FunctionModel,
    NotFound,
    NotSucceeded,
    OpenAIModel,
    ToolContext,
    ToolRequest,
    tool,
)
from agentruntime.testing import LocalRuntime
from tests.support.model_server import CallTool, ModelServer


def calling(name, **arguments):
    """A model that makes one call, and then repeats its result."""
    return lambda messages: messages[-1].text if messages[-1].role == "tool" else [ToolRequest(name, arguments)]


@tool(approval=ApprovalRule(when=lambda cents: cents > 100, by="supervisor"))
def refund(cents: int, ctx: ToolContext) -> str:
    ctx.deps.append(cents)
    return f"refunded {cents}"


support = Agent("support", model="openai:gpt-5", tools=[refund], budget=Budget(tokens=200_000, usd=2))
app = App(agents=[support])


def test_an_approval_outlives_a_restart_and_the_tool_runs_once():
    refunds = []
    with LocalRuntime(app, models=calling("refund", cents=500), deps=refunds) as runtime:
        reply = runtime.ask("support", "Refund me")
        assert (reply.status, reply.needs, refunds) == ("waiting_for_approval", "approval", [])
        with pytest.raises(NotSucceeded, match="waiting for an approval"):
            _ = reply.text
        runtime.restart()
        assert runtime.approve(reply.approvals[0]).text == "refunded 500"
        with pytest.raises(Conflict):
            runtime.approve(reply.approvals[0].id)
        assert refunds == [500]
        assert [message.role for message in runtime.messages(reply)] == ["user", "assistant", "tool", "assistant"]
        assert runtime.events(reply)[-1].kind == "turn.succeeded"


def test_a_denied_or_expired_call_does_not_run():
    refunds = []
    runtime = LocalRuntime(app, models={"support": calling("refund", cents=500)}, deps=refunds)
    assert "denied" in runtime.deny(runtime.ask(support, "Refund me").approvals[0]).text
    reply = runtime.ask(support, "Refund me")
    runtime.advance(timedelta(hours=23))
    assert not runtime.reply(reply).done
    runtime.advance(timedelta(hours=1))
    assert "in time" in runtime.reply(reply).text
    assert refunds == []


def test_a_stand_in_is_not_charged_as_an_unreported_provider_call():
    runtime = LocalRuntime(app, models={"openai:gpt-5": lambda messages: str(len(messages))})
    session = runtime.create_session("support")
    assert [runtime.ask(session.id, "Hi").text for _ in range(30)][-1] == "59"


def test_a_misspelt_name_is_refused():
    with pytest.raises(DefinitionError, match="suport"):
        LocalRuntime(app, models={"suport": lambda messages: "hi"})
    with pytest.raises(NotFound, match="it has support"):
        LocalRuntime(app).ask("suport", "Hi")


def test_an_unknown_outcome_waits_for_a_finding_and_on_event_hears_of_it():
    @tool
    def wire() -> str:
        raise ConnectionError

    heard = []
    agent = Agent("bank", model=FunctionModel(calling("wire")), tools=[wire])
    runtime = LocalRuntime(App(agents=[agent], on_event=heard.append))
    reply = runtime.ask(agent, "Pay")
    assert (reply.status, reply.needs) == ("running", "unknown")
    assert heard == runtime.inbox()
    assert runtime.settle(heard[0].id, "succeeded", "it went").text == "it went"
    assert runtime.inbox() == []


def test_a_retry_needs_no_move_of_the_clock():
    seen = []

    @tool(idempotent_for=timedelta(hours=1))
    async def flaky(ctx: ToolContext) -> str:
        seen.append(ctx.operation_id)
        if len(seen) < 3:
            raise ConnectionError
        return "at last"

    agent = Agent("patient", model=FunctionModel(calling("flaky")), tools=[flaky])
    assert LocalRuntime(App(agents=[agent])).ask(agent, "Go").text == "at last"
    assert len(seen) == 3 and len(set(seen)) == 1


def test_a_child_sessions_approval_is_seen_and_cancelled_from_the_root():
    boss = Agent("boss", model=FunctionModel(calling("support", input="Refund them")), tools=[support.as_tool()])
    refunds = []
    runtime = LocalRuntime(App(agents=[boss]), models={"support": calling("refund", cents=900)}, deps=refunds)
    reply = runtime.ask(boss, "Go")
    assert reply.status == "waiting_for_approval" and reply.approvals[0].session_id != reply.session_id
    runtime.restart()
    assert runtime.approve(reply.approvals[0]).text == "refunded 900"
    assert runtime.cancel(runtime.ask(boss, "Again")).status == "cancelled"
    assert (runtime.inbox(), refunds) == ([], [900])


def test_plain_tools_share_the_tests_thread_and_the_lifespan_ends():
    ended = []

    def lifespan():
        yield sqlite3.connect(":memory:")
        ended.append(True)

    @tool(read_only=True)
    def query(ctx: ToolContext) -> int:
        return ctx.deps.execute("select 6").fetchone()[0] * asyncio.run(asyncio.sleep(0, 7))

    agent = Agent("reader", model=FunctionModel(calling("query")), tools=[query])
    with LocalRuntime(App(agents=[agent], lifespan=lifespan)) as runtime:
        assert runtime.ask(agent, "Go").text == "42"
    assert ended == [True]


async def test_it_works_inside_an_async_test():
    assert LocalRuntime(app, models=lambda messages: "hello").ask(support, "Hi").text == "hello"


class Verdict(BaseModel):
    score: int


def test_typed_output_is_repaired_within_a_bound():
    replies = iter(["seven", '{"score": "high"}', '```json\n{"score": 7}\n```', *["no"] * 3])
    judge = Agent("judge", model=FunctionModel(lambda messages: next(replies)), output=Verdict)
    runtime = LocalRuntime(App(agents=[judge]))
    reply = runtime.ask(judge, "Rate it")
    assert reply.output == {"score": 7}
    assert "score: Input should be a valid integer" in runtime.messages(reply)[4].text
    assert "did not fit the Agent's output type" in runtime.ask(judge, "Rate it").explanation
    assert next(replies, None) is None


def test_replay_says_when_an_agents_recorded_call_would_be_treated_otherwise():
    runtime = LocalRuntime(app, models=calling("refund", cents=50), deps=[])
    reply = runtime.ask(support, "Refund me")
    assert runtime.replay(reply).difference is None

    @tool(name="refund")
    def in_dollars(dollars: int) -> str: ...

    changed = App(agents=[Agent("support", model="openai:gpt-5", tools=[in_dollars])])
    assert "call 1 (refund) would now be refused" in runtime.replay(reply, changed).difference


def test_dynamic_instructions_are_worked_out_once_for_each_turn_and_recorded():
    plans = []

    async def instructions(ctx):
        plans.append(ctx.context["plan"])
        return f"{ctx.principal} is on {plans[-1]}, lookup {len(plans)}"

    with ModelServer() as server:
        script = server.script(CallTool("refund", {"cents": 500}), "done")
        model = OpenAIModel(script.key, base_url=server.url)
        agent = Agent("tiered", model=model, instructions=instructions, tools=[refund])
        with LocalRuntime(App(agents=[agent]), deps=[]) as runtime:
            reply = runtime.ask(agent, "Refund me", context={"plan": "gold"})
            runtime.restart()
            assert runtime.approve(reply.approvals[0]).text == "done"
            runtime.ask(reply, "Thanks", context={"plan": "free"})
            assert "instructions raised TypeError" in runtime.ask(reply, "No context").explanation
    assert [request.body["messages"][0]["content"] for request in script.requests] == [
        "developer is on gold, lookup 1",
        "developer is on gold, lookup 1",
        "developer is on free, lookup 2",
    ]


LATE_NAMES = """
def lifespan(app: OnlyForTheChecker):
    yield

@workflow
async def echo(ctx: Context, brief: Brief) -> str:
    return await ctx.call(repeat, brief)

@echo.view
def stage(state: OnlyForTheChecker): ...

@tool(read_only=True)
def repeat(brief: Brief) -> str:
    return brief.text

class Brief(BaseModel):
    text: str

app = App(workflows=[echo], lifespan=lifespan)
"""


def test_annotations_may_name_what_comes_later_or_only_a_type_checker_knows(tmp_path):
    deferring = "from __future__ import annotations\n" * (sys.version_info < (3, 14))
    imports = "from agentruntime import *\nfrom pydantic import BaseModel\n"
    (path := tmp_path / "late.py").write_text(deferring + imports + LATE_NAMES)
    module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("late", path))
    spec.loader.exec_module(module)
    with LocalRuntime(module.app) as runtime:
        assert runtime.ask(module.echo, {"text": "again"}).text == "again"
