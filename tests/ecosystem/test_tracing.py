"""Traces, as the real OTLP exporter sends them from session actors, runners and tasks."""

import json
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from agentruntime import Agent, App, FunctionModel, tool, workflow
from agentruntime.actors import trace_export, tracing
from agentruntime.actors.trace_spans import TurnSpans
from agentruntime.errors import SetupError
from agentruntime.kernel import ids
from agentruntime.kernel.records import TurnEnded
from agentruntime.testing import LocalRuntime
from tests.ecosystem.collector import attributes
from tests.ecosystem.stand_ins import call, obedient
from tests.support.model_server import CallTool, Status


def outline(spans, parent=b""):
    below = sorted((each for each in spans if each.parent_span_id == parent), key=lambda each: each.name)
    return [(each.name, inner) if (inner := outline(spans, each.span_id)) else each.name for each in below]


def test_one_trace_covers_a_turn_its_tasks_and_its_children_with_no_content(client, collector, model_server):
    child = model_server.script(CallTool("stock", {"item": "private"}), "private answer")
    calls = [CallTool("crunch", {"password": "private"}), CallTool("clerk", {"input": child.key})]
    script = model_server.script(Status(503), [*calls, CallTool("pay", {"key": "private"})], "private reply")
    session = client.create_session("support").id
    reply = client.ask(session, f"private {script.key}")
    client.deny(reply.approvals[0].id)
    assert client.reply(session, reply.turn.id).text == "private reply"
    spans, chat = collector.trace(reply.turn.id, 14), "chat scripted"
    clerk = ("invoke_agent clerk", [chat, chat, ("execute_tool stock", ["query warehouse"])])
    tools = [("execute_tool clerk", [clerk]), ("execute_tool crunch", ["crunching"]), "execute_tool pay"]
    assert outline(spans) == [("invoke_agent support", ["approval pay", chat, chat, chat, *tools])]
    assert "private" not in str(spans)
    own = [attributes(each) for each in spans if attributes(each).get("gen_ai.conversation.id") == session]
    assert sorted(each["error.type"] for each in own if "error.type" in each) == ["denied", "failed_definite"]
    usage = [each.get("gen_ai.usage.input_tokens", 0) for each in own if each.get("gen_ai.operation.name") == "chat"]
    assert sum(usage) == sum(each.input_tokens for each in script.requests[1:])
    assert all(0 < each.start_time_unix_nano <= each.end_time_unix_nano for each in spans)
    later = client.ask(session, "Thanks")
    assert outline(collector.trace(later.turn.id, 2)) == [("invoke_agent support", [chat])]
    results = [each["content"] for each in script.requests[2].messages if each["role"] == "tool"]
    assert results[0] == "[]", "the plain tool's process imported a library that it has no use for"


def spans_of(target, text):
    """Those of one Turn, with content."""
    app = App(agents=[target]) if isinstance(target, Agent) else App(workflows=[target])
    with LocalRuntime(app) as runtime:
        key = ids.key_of("sess", runtime.ask(target, text).session_id)
        commits, revision = list(runtime._memory.log(key).commits()), runtime._memory.latest[target.name]
    [summary] = [each.summary for commit in commits for each in commit.records if isinstance(each, TurnEnded)]
    turn = TurnSpans(key, revision, summary, with_content=True)
    for commit in commits:
        turn.read(commit)
    return list(turn.spans())


def test_content_is_there_when_asked_for_with_secrets_masked():
    @tool(read_only=True)
    async def sign_in(user: str, password: str) -> str:
        return "welcome"

    spans = spans_of(Agent("door", model=obedient, tools=[sign_in]), call("sign_in", user="ann", password="hunter2"))
    whole, _, signing, _ = (each.attributes for each in spans)
    assert json.loads(whole["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "welcome"}]
    assert json.loads(signing["gen_ai.tool.call.arguments"]) == {"user": "ann", "password": "**********"}
    assert signing["gen_ai.tool.call.result"] == "welcome"


@pytest.mark.parametrize(
    ("size_bytes", "shown"), [(16384, "x" * 16384), (16385, "x" * 16381 + "…")], ids=["at", "past"]
)
def test_content_is_cut_past_16_kib(size_bytes, shown):
    whole, _ = spans_of(Agent("echo", model=FunctionModel(lambda messages: messages[-1].text)), "x" * size_bytes)
    for name in ("gen_ai.input.messages", "gen_ai.output.messages"):
        assert json.loads(whole.attributes[name])[0]["parts"][0]["content"] == shown


def test_a_trace_shows_the_first_2000_operations():
    @workflow
    async def naps(ctx):
        await ctx.gather(*(ctx.sleep(0) for _ in range(2001)))

    _, *operations = spans_of(naps, "go")
    assert len({each.attributes["agentruntime.operation.id"] for each in operations}) == 2000


async def test_traces_are_dropped_past_10000_waiting_turns(monkeypatch):
    exported = []

    async def export(self, session, *_):
        exported.append(session)

    monkeypatch.setattr(trace_export, "_pipeline", lambda variables: (Mock(), Mock()))
    monkeypatch.setattr(trace_export.TurnExporter, "_export", export)
    exporter = trace_export.TurnExporter(Mock(), Mock())
    for session in range(10_001):
        exporter.put(session, None, None, None)
    await exporter.flush()
    assert exported == list(range(10_000))


def test_the_standard_variables_turn_it_on_and_off(monkeypatch):
    monkeypatch.setattr(os, "environ", {"OTEL_SERVICE_NAME": "shop"})
    assert tracing.variables() == ()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = " http://127.0.0.1:4318\n"
    assert dict(tracing.variables())["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://127.0.0.1:4318"
    os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    with pytest.raises(SetupError, match="http/protobuf"):
        tracing.variables()
    os.environ["OTEL_SDK_DISABLED"] = "True"
    assert tracing.variables() == ()


def test_no_extra_is_imported_until_it_is_used():
    heavy = ["pydantic_ai", "mcp", "pydantic_monty", "ag_ui", "opentelemetry.exporter.otlp", "openai"]
    code = f"import sys, agentruntime.cluster.wiring; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
