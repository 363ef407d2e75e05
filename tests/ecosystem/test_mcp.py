"""Real MCP servers, made with the official SDK, over both transports."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from agentruntime import Agent, App, ApprovalRule, DefinitionError, MCPServer, Sandbox
from agentruntime.errors import SetupError
from agentruntime.executors.references import inlined
from agentruntime.executors.schemas import check_schema, schema_problem
from agentruntime.kernel import ids
from agentruntime.testing import LocalRuntime
from tests.ecosystem.stand_ins import call, obedient
from tests.support.manual import ROOT, run_example
from tests.support.services import free_port, is_listening, until

COMMAND = [sys.executable, Path(__file__).with_name("shop_server.py")]
PATIENT = {"connect_timeout": 90}


def app_with(server, *others):
    return App(agents=[Agent("buyer", model=obedient, tools=[server, *others])])


def status(runtime):
    return json.loads(runtime.ask("buyer", call("shop_status")).text)


@contextmanager
def http_server(port, **env):
    with subprocess.Popen([*COMMAND, str(port)], env=env) as process:
        try:
            until(lambda: is_listening(port), timeout=90)
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    with http_server(port := free_port()):
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="module", params=["stdio", "http"])
def shop(request, url):
    where = {"command": COMMAND, "env": {"TEST_SECRET": "given"}} if request.param == "stdio" else {"url": url}
    server = MCPServer("shop", **where, read_only=["status", "photo"], approval={"die": False}, **PATIENT)
    with LocalRuntime(app_with(server, Sandbox())) as runtime:
        runtime.transport = request.param
        yield runtime


def test_a_call_needs_approval_whatever_the_server_claims(shop):
    before = status(shop)["orders"]
    reply = shop.ask("buyer", call("shop_order", item={"name": "tea", "count": 2}))
    assert status(shop)["orders"] == before
    assert shop.inbox()[-1].summary == 'shop_order(item={"name": "tea", "count": 2})'
    assert shop.approve(reply.approvals[0]).text == "ordered 2 tea"
    assert status(shop)["orders"] == [*before, reply.approvals[0].tool_call_id]


def test_bad_arguments_never_reach_the_server(shop):
    reply = shop.ask("buyer", call("shop_order", item={"name": "a", "count": "two"}))
    assert '$.item.count: "two" is not of type' in reply.text


def test_an_error_result_leaves_a_call_unknown_since_its_effect_may_have_happened(shop):
    before = status(shop)["orders"]
    [approval] = shop.ask("buyer", call("shop_order", item={"name": "glass"})).approvals
    assert shop.approve(approval).needs == "unknown"
    assert status(shop)["orders"] == [*before, approval.tool_call_id]
    assert shop.settle(approval.tool_call_id, "succeeded", "It was ordered.").text == "It was ordered."


@pytest.mark.parametrize("trust", [{"definite_errors": True}, {"definite_errors": "order"}, {"read_only": ["order"]}])
def test_an_error_result_reaches_the_model_where_it_is_declared_harmless(url, trust):
    with LocalRuntime(app_with(MCPServer("shop", url=url, approval=False, **trust))) as runtime:
        assert "we have no unicorns" in runtime.ask("buyer", call("shop_order", item={"name": "unicorn"})).text


def test_a_pasted_url_and_header_work(url):
    server = MCPServer("shop", url=f"{url}/\n", headers={"Authorization": "Bearer pasted\r\n"}, read_only="status")
    with LocalRuntime(app_with(server)) as runtime:
        assert status(runtime)["secret"] is None


def test_an_image_becomes_an_artifact(shop):
    [image] = shop.messages(shop.ask("buyer", call("shop_photo")))[2].attachments
    assert shop.read_artifact(image.reference.id) == b"pixels"


def test_a_script_gets_structured_results(shop):
    script = call("run_script", input="(await shop_status())['pid']")
    assert shop.ask("buyer", script).text == str(status(shop)["pid"])


def test_a_server_that_dies_in_a_call_leaves_it_unknown_and_one_that_dies_idle_does_not(monkeypatch):
    monkeypatch.setenv("TEST_SECRET", "the runtime's own")
    server = MCPServer("shop", command=COMMAND, approval=False, **PATIENT)
    with LocalRuntime(app_with(server)) as runtime:
        first = status(runtime)
        assert first["secret"] is None
        psutil.Process(first["pid"]).kill()
        assert status(runtime)["pid"] != first["pid"]
        assert runtime.ask("buyer", call("shop_die")).status == "running"
        assert [(each.need, each.name) for each in runtime.inbox()] == [("unknown", "shop_die")]
        last = status(runtime)["pid"]
    assert not psutil.pid_exists(last)


def test_a_server_that_hangs_gives_an_unknown_or_a_failure_by_the_usual_rule(url):
    with LocalRuntime(app_with(MCPServer("shop", url=url, approval=False, timeout=0.2))) as runtime:
        runtime.ask("buyer", call("shop_hang"))
        assert [each.need for each in runtime.inbox()] == ["unknown"]
    with LocalRuntime(app_with(MCPServer("shop", url=url, read_only="hang", timeout=0.2))) as runtime:
        assert "TimeoutError" in runtime.ask("buyer", call("shop_hang")).text


def test_a_session_keeps_its_pinned_schemas_and_a_server_that_is_gone_is_a_definite_failure(url):
    def described(runtime, session):
        return runtime._host.definition(runtime._host.session(ids.key_of("sess", session.id))).tools["shop_order"]

    with LocalRuntime(app_with(MCPServer("shop", url=url))) as runtime:
        old = runtime.create_session("buyer")
        runtime.restart()
        assert runtime.create_session("buyer").agent_revision_id == old.agent_revision_id
        with http_server(port := free_port(), DESCRIPTION="Changed."):
            runtime.restart(app_with(MCPServer("shop", url=f"http://127.0.0.1:{port}/mcp", approval=False)))
            new = runtime.create_session("buyer")
            assert [described(runtime, each).description for each in (old, new)] == ["Order.", "Changed."]
            assert status(runtime)["orders"] == []
        assert "cannot be reached" in runtime.ask(new, call("shop_order", item={"name": "tea"})).text
        assert not runtime.inbox()


def test_an_approval_rule_sees_defaults_and_tools_can_be_chosen(url):
    rule = {"order": ApprovalRule(when=lambda rush: rush)}
    with LocalRuntime(app_with(MCPServer("shop", url=url, tools=["order"], approval=rule, prefix=""))) as runtime:
        assert runtime.ask("buyer", call("order", item={"name": "tea"})).text == "ordered 1 tea"
        assert runtime.ask("buyer", call("order", item={"name": "tea"}, rush=True)).approvals
        assert "The tools are: order." in runtime.ask("buyer", call("die")).text


def test_mistakes_are_refused_at_the_start(url, monkeypatch):
    with pytest.raises(DefinitionError, match="has no tool stats"):
        LocalRuntime(app_with(MCPServer("shop", url=url, read_only=["stats"])))
    with pytest.raises(DefinitionError, match="either a command or a url"):
        MCPServer("shop")
    with pytest.raises(SetupError, match=r"shop cannot be reached \(FileNotFoundError\)"):
        LocalRuntime(app_with(MCPServer("shop", command="./no-such-program")))
    with pytest.raises(SetupError, match=r"no answer in 0\.2 s"):
        LocalRuntime(app_with(MCPServer("shop", command="sh -c 'cat > /dev/null'", connect_timeout=0.2)))
    monkeypatch.setitem(sys.modules, "agentruntime.executors.mcp_client", None)
    with pytest.raises(SetupError, match=r"pip install 'agentruntime\[mcp\]'"):
        LocalRuntime(app_with(MCPServer("shop", url=url)))


def test_a_reference_in_a_schema_is_never_followed(tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "string"}')
    assert schema_problem(json.dumps({"$ref": (tmp_path / "schema.json").as_uri()}), "{}") == ""


def test_a_schema_is_shown_without_references_and_cut_where_it_recurs():
    tree = {"type": "object", "properties": {"$ref": {"const": {"$ref": "#"}}, "below": {"$ref": "#/definitions/a~1b"}}}
    properties = {"tree": {"$ref": "#/definitions/a~1b", "description": "A tree."}, "far": {"$ref": "other.json"}}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": properties}
    shown = inlined(schema | {"definitions": {"a/b": tree}})
    check_schema(shown)
    cut = tree | {"properties": tree["properties"] | {"below": {}}, "description": "A tree."}
    assert shown == {"type": "object", "properties": {"tree": cut, "far": {}}}


def test_references_that_double_at_each_level_stay_small():
    levels = {str(level): {"anyOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(30)}
    assert len(json.dumps(inlined({"$ref": "#/$defs/0", "$defs": levels}))) < 2**20


def test_the_documented_example(monkeypatch):
    monkeypatch.chdir(ROOT)
    with LocalRuntime(run_example("mcp.md", "MCP servers")["app"], models=obedient) as runtime:
        runtime.approve(runtime.ask("assistant", call("notes_add", note="Buy tea")).approvals[0])
        assert runtime.ask("assistant", call("notes_search", word="tea")).text == "Buy tea"
