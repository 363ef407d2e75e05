"""Providers, MCP and scripts on the real stack."""

from agentruntime.contract import PolicyRule
from agentruntime.executors.schemas import check_schema
from tests.ecosystem.collector import attributes
from tests.ecosystem.provider_server import Reply
from tests.support.conversations import children, connect, kinds
from tests.support.model_server import CallTool, Status


def test_a_fallback_provider_calls_an_mcp_tool(client, model_server, provider, collector):
    provider.script(Reply(("Ordering.",), ("shop_order", {"item": {"name": "tea"}})), Reply(("Done.",)))
    session = client.create_session("buyer").id
    reply = client.ask(session, model_server.script(Status(429)).key, wait=120)
    client.approve(reply.approvals[0].id)
    assert client.reply(session, reply.turn.id, wait=120).text == "Done."
    assert "ordered 1 tea" in str(provider.requests[1])
    asking = client.timeline(session, reply.turn.id).operations[0]
    assert [each.fallback for each in asking.attempts] == [None, "anthropic:claude-sonnet-5-5"]
    spans = [attributes(each) for each in collector.trace(reply.turn.id, 7) if each.name.startswith("chat claude")]
    assert [(each["gen_ai.provider.name"], each["agentruntime.fallback"]) for each in spans] == [("anthropic", 1)] * 2


def test_a_revision_shows_an_mcp_tools_schema_in_a_form_that_can_be_sent_back(server, client):
    session = client.create_session("buyer")
    with connect(server, server.admin_token) as admin:
        tools = admin.get_agent_revision(session.agent_id, session.agent_revision_id).tools
    [schema] = [each.input_schema for each in tools if each.name == "shop_order"]
    check_schema(schema)
    assert schema["properties"]["item"]["required"] == ["name"]


def test_a_script_survives_kill_9_while_it_waits_and_obeys_the_agents_policy(server, client, model_server, effects):
    code = """
found = await look(KEY)
try:
    await wire(KEY)
except PermissionError as error:
    print(error)
found["found"] == KEY, await pay(KEY)
"""
    script = model_server.script(
        lambda _: CallTool("run_script", {"input": f"KEY = {script.key!r}{code}"}), lambda request: request.results[0]
    )
    with connect(server, server.admin_token) as admin:
        admin.create_policy("coder", [PolicyRule("wire", "denied")])
    session = client.create_session("coder").id
    reply = client.ask(session, script.key, wait=120)
    assert (reply.status, effects.notes(script.key)) == ("waiting_for_approval", ["look"])
    server.kill()
    server.start()
    with connect(server) as client:
        client.approve(reply.approvals[0].id)
        ended = next(each for each in client.stream(session) if getattr(each, "kind", "") == "turn.succeeded")
        assert client.reply(session, ended.turn_id).text.splitlines() == [
            "A Policy forbids this tool, so the call did not run.",
            "(True, 'paid')",
        ]
        assert effects.notes(script.key) == ["look", "pay"]
        assert kinds(client, session).count("sandbox_operation.finalized") == 1
        assert len(children(client, session, reply.turn.id)) == 1
