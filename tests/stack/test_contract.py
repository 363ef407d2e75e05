"""The wire contract. The transport checks each answer's envelope and shape, so these check behaviour."""

import json
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from msgspec.structs import replace

from agentruntime import AsyncClient, Conflict, InvalidInput, NotFound
from agentruntime.contract import PolicyRule, ToolDefinition
from tests.stack import wire
from tests.stack.bank import call, eventually
from tests.support.model_server import CallTool, Finish, Gate
from tests.support.services import unique_name

REQUEST_ID = "req_0123456789abcdef"
V2 = "agent-runtime.tool-input/v2"
RULES = [{"tool_name": "t", "decision": "denied"}]
AGENT = {"model_profile": "balanced", "instructions": "Help."}


def text(words):
    return {"parts": [{"kind": "text", "text": words}]}


def held(bank, **options):
    """A Turn in the middle of its model call, and the gate that lets it finish."""
    gate = Gate()
    run = bank.start([gate, "Done."], **options)
    gate.wait_reached()
    return run, gate


def test_all_21_operations_answer_and_refuse_as_published(bank):
    admin, _ = bank.tenant()
    bank.transport.validated.clear()

    def send(method, path, status, body=None, key=None):
        headers = {"X-Request-ID": REQUEST_ID, "Idempotency-Key": key or unique_name()}
        refused = admin.http.request(method, f"/v1/{path}", json=body, headers=headers | {"Authorization": "Bearer no"})
        assert refused.status_code == 401
        response = admin.http.request(method, f"/v1/{path}", json=body, headers=headers)
        assert response.status_code == status, response.text
        return response.json() if response.headers["Content-Type"] == "application/json" else response.text

    agent = send("POST", "admin/agents", 201, AGENT | {"name": "clerk"})
    revisions = f"admin/agents/{agent['id']}/revisions"
    revised = send("POST", revisions, 201, AGENT | {"tools": [{"name": "ping", "description": "Ping."}]})
    assert send("GET", f"{revisions}/{agent['revision_id']}", 200) == agent
    policy = send("POST", "admin/policies", 201, {"name": "clerk", "rules": RULES})
    rules = [{"tool_name": "ping", "decision": "requires_approval"}]
    send("POST", "admin/policies/clerk/revisions", 201, {"expected_revision": 1, "rules": rules})
    assert send("GET", "admin/policies/clerk/revisions/1", 200) == policy

    session = "sessions/" + send("POST", "sessions", 201, {"agent_revision_id": revised["revision_id"]})["id"]
    script = bank.models.script(CallTool("ping"), "Pinged.")
    turn = f"{session}/turns/" + send("POST", f"{session}/inputs", 202, text(script.key), "first")["turn"]["id"]
    queued = send("POST", f"{session}/inputs", 202, text("Next"))["turn"]["id"]
    [approval] = eventually(lambda: send("GET", "approvals", 200)["approvals"])
    assert send("GET", f"approvals/{approval['id']}", 200) == approval
    assert send("GET", session, 200)["active_turn"]["state"] == "waiting_for_approval"
    assert send("POST", f"{session}/turns/{queued}/cancel", 200, {})["state"] == "cancelled"
    assert send("POST", f"approvals/{approval['id']}/decide", 200, {"decision": "approved"})["state"] == "approved"
    output = eventually(lambda: send("GET", turn, 200).get("output"))
    assert send("GET", f"artifacts/{output['id']}", 200) == "Pinged."
    assert output in send("GET", f"{session}/artifacts", 200)["artifacts"]
    [tool_call] = send("GET", f"{turn}/tools", 200)["calls"]
    assert send("GET", f"artifacts/{tool_call['execution']['result']['id']}", 200) == "pong"
    assert send("GET", "idempotency", 200, key="first")["command"] == "admit_input"
    send("POST", f"{session}/close", 200, {})
    assert send("GET", f"{session}/events?limit=100", 200)["events"][-1]["kind"] == "session.completed"
    other = send("POST", "sessions", 201, {"agent_revision_id": agent["revision_id"]})["id"]
    assert send("POST", f"sessions/{other}/cancel", 200, {})["state"] == "cancelled"
    if wire.published():
        assert len(bank.transport.validated) == 21 * 2


def test_the_health_routes_and_the_docs_need_no_token(bank):
    for path in ("/healthz", "/readyz", "/docs", "/openapi.json"):
        assert bank.developer.http.get(path, headers={"Authorization": ""}).status_code == 200


@pytest.mark.parametrize("request_line", ["GET /v1/nothing", "PUT /v1/sessions", "GET /v1/sessions/"])
def test_an_unknown_route_gets_the_envelope_and_request_ids_may_repeat(bank, request_line):
    response = bank.developer.http.request(*request_line.split(), headers={"X-Request-ID": REQUEST_ID})
    assert (response.status_code, response.json()["request_id"]) == (404, REQUEST_ID)


MALFORMED = [
    b"",
    b"[]",
    b"null",
    b'{"parts":',
    b'{"parts":[]}',
    b'{"parts":[{"kind":"text","text":""}]}',
    b'{"parts":[{"kind":"text","text":7}]}',
    b'{"parts":[{"kind":"video","text":"private"}]}',
    b'{"parts":[{"kind":"text","text":"private","more":1}]}',
    b'{"parts":[{"kind":"text","text":"private"}],"more":1}',
    b'{"parts":[{"kind":"text","text":"private"}]} {}',
    b'{"parts":[{"kind":"text","text":"\xff"}]}',
    b'{"parts":[{"kind":"text","text":"private"}],"context":NaN}',
    b'{"parts":[{"kind":"text","text":"private"}],"context":1e999}',
    b'{"parts":[{"kind":"text","text":"private"}],"context":' + b"[" * 100 + b"]" * 100 + b"}",
    b"[" * 100_000,
    json.dumps(text("é" * 32_769)).encode(),
    json.dumps({"parts": text("private")["parts"] * 33}).encode(),
    b" " * (4 * 2**20 + 1),
]


def test_a_malformed_request_changes_nothing_and_leaves_its_key_free(bank):
    client, key = bank.person(), unique_name()
    session = client.create_session("bank").id
    before, path = client.inspect_session(session), f"/v1/sessions/{session}"
    refusals = [
        client.http.post(f"{path}/{route}", content=body, headers={"Idempotency-Key": key})
        for body in MALFORMED
        for route in ("inputs", "ask")
    ]
    for headers in ({"Idempotency-Key": "a b"}, {"Idempotency-Key": "k" * 129}, {"X-Request-ID": "mine"}):
        refusals.append(client.http.post(f"{path}/inputs", json=text("private"), headers=headers))
    for query in ("limit=0", "limit=1001", "limit=x", "limit=1&limit=1", "after=x", "more=1"):
        refusals.append(client.http.get(f"{path}/events?{query}"))
    refusals += [
        client.http.post(f"{path}/ask?wait=nan", json={"text": "private"}),
        client.http.post(f"{path}/close", json={"now": True}),
        client.http.post("/v1/sessions", json={}),
        client.http.get("/v1/sessions/sess_short"),
        client.http.get(f"{path}/turns/{session}"),
    ]
    for response in refusals:
        assert response.status_code == 400, (response.request.url, response.request.content[:100])
        assert "private" not in response.text
    assert client.inspect_session(session) == before and len(client.list_sessions().sessions) == 1
    assert client.send_input(session, "é" * 32_768, idempotency_key=key).turn.position == 1


def test_a_replay_gives_the_first_ids_with_the_current_state_and_no_event(bank):
    client, gate = bank.person(), Gate()
    script = bank.models.script([gate, "Done."])
    session = client.create_session("bank", idempotency_key="open")
    first = client.send_input(session.id, script.key, idempotency_key="say")
    gate.release()
    finished = client.reply(session.id, first.turn.id).turn
    client.close_session(session.id, idempotency_key="close")
    before = client.list_events(session.id)

    assert client.send_input(session.id, script.key, idempotency_key="say") == replace(first, turn=finished)
    assert client.ask(session.id, script.key, idempotency_key="say").text == "Done."
    again = client.create_session("bank", idempotency_key="open")
    assert (again.id, again.state) == (session.id, "completed")
    assert client.close_session(session.id, idempotency_key="close") == again
    assert client.list_events(session.id) == before and len(script.requests) == 1


def test_keys_span_a_principals_commands_and_sessions_and_a_tenants_admins(bank):
    admin, ada = bank.tenant()
    one, other = ada.create_session("bank").id, ada.create_session("bank").id
    ada.send_input(one, "Hello", idempotency_key="k")
    for reuse in (
        lambda: ada.send_input(one, "Goodbye", idempotency_key="k"),
        lambda: ada.send_input(other, "Hello", idempotency_key="k"),
        lambda: ada.close_session(other, idempotency_key="k"),
        lambda: ada.create_session("bank", idempotency_key="k"),
    ):
        with pytest.raises(Conflict):
            reuse()
    assert [event.kind for event in ada.list_events(other).events] == ["session.created"]
    assert admin.create_session("bank", idempotency_key="k").id not in (one, other)

    deputy = bank.client(admin.create_token("deputy", roles=["admin"]).token)
    created = admin.create_agent("clerk", **AGENT, idempotency_key="a")
    assert deputy.create_agent("clerk", **AGENT, idempotency_key="a") == created
    with pytest.raises(Conflict):
        deputy.create_policy("p", [PolicyRule("t", "denied")], idempotency_key="a")


def test_the_status_of_a_key_names_its_command(bank):
    admin, _ = bank.tenant()
    admin.create_agent("clerk", **AGENT, idempotency_key="register_agent_revision")
    admin.create_policy("p", [PolicyRule("t", "denied")], idempotency_key="register_policy_revision")
    session = admin.create_session("bank", idempotency_key="create_session").id
    admin.cancel_session(session, idempotency_key="cancel_session")
    run = bank.start([call("guarded"), call("guarded")], client=admin)
    queued = admin.send_input(run.session, "Next", idempotency_key="admit_input").turn.id
    admin.cancel_turn(run.session, queued, idempotency_key="cancel_turn")
    admin.deny(run.needs("approval").approvals[0].id, idempotency_key="decide_approval")
    admin.close_session(run.session, idempotency_key="close_session")
    subjects = {
        "register_agent_revision": (None, None),
        "register_policy_revision": (None, None),
        "create_session": (session, None),
        "cancel_session": (session, None),
        "admit_input": (run.session, queued),
        "cancel_turn": (run.session, queued),
        "decide_approval": (run.session, run.turn),
        "close_session": (run.session, None),
    }
    for key, subject in subjects.items():
        status = admin.idempotency_status(key)
        assert (status.operation_id, status.command, status.session_id, status.turn_id) == (key, key, *subject)
    with pytest.raises(NotFound):
        admin.idempotency_status("unused")


def test_concurrent_admission_is_atomic(bank):
    client = bank.person()

    def admit(session, key):
        try:
            return client.send_input(session, "Hello", idempotency_key=key).turn
        except Conflict:
            return None

    with ThreadPoolExecutor(16) as pool:
        [session] = set(pool.map(lambda _: client.create_session("bank", idempotency_key="open").id, range(16)))
        turns = list(pool.map(lambda index: admit(session, f"key-{index // 4}"), range(32)))
        rivals = [client.create_session("bank").id for _ in range(8)]
        admitted = list(pool.map(lambda rival: admit(rival, "shared"), rivals))
    assert sorted(position for _, position in {(turn.id, turn.position) for turn in turns}) == list(range(1, 9))
    assert sum(map(bool, admitted)) == sum(len(client.list_turns(rival).turns) for rival in rivals) == 1
    assert len(client.list_sessions().sessions) == 9


def test_turns_queue_drain_and_complete_a_closing_session(bank):
    run, gate = held(bank)
    client, session = run.client, run.session
    second, third = (client.send_input(session, words).turn for words in ("Second", "Third"))
    assert (second.position, second.state, third.position) == (2, "queued", 3)
    client.cancel_turn(session, second.id)
    assert client.close_session(session).state == "closing"
    for refused in (
        lambda: client.send_input(session, "Fourth"),
        lambda: client.cancel_turn(session, second.id),
        lambda: client.close_session(session),
        lambda: client.cancel_session(session),
    ):
        with pytest.raises(Conflict):
            refused()
    gate.release()
    assert run.finish(third.id).text.endswith("Third")
    events = client.list_events(session).events
    assert list(zip(run.events, (event.turn_id for event in events), strict=True)) == [
        ("session.created", None),
        ("input.accepted", run.turn),
        ("turn.started", run.turn),
        ("input.accepted", second.id),
        ("turn.queued", second.id),
        ("input.accepted", third.id),
        ("turn.queued", third.id),
        ("turn.cancelled", second.id),
        ("session.closing", None),
        ("turn.succeeded", run.turn),
        ("turn.started", third.id),
        ("turn.succeeded", third.id),
        ("session.completed", None),
    ]
    assert {event.input_id for event in events if event.turn_id == third.id} == {third.input_id}


def test_a_session_view_is_bounded(bank):
    run, _ = held(bank)
    queued = [run.client.send_input(run.session, "More").turn for _ in range(101)]
    view = run.client.inspect_session(run.session)
    assert (view.active_turn.id, view.queued_turn_count, view.queued_turns_truncated) == (run.turn, 101, True)
    assert view.queued_turns == queued[:100]
    assert view.recent_events == run.client.list_events(run.session, limit=1000).events[-20:]
    run.client.delete_session(run.session)


def test_event_pages_resume_after_a_cursor_and_a_strange_one_is_a_gap(bank):
    run, other = bank.start(), bank.start()
    run.finish()
    client, events = run.client, run.client.list_events(run.session).events
    page = client.list_events(run.session, after=events[0].cursor, limit=2)
    assert (page.events, page.next_cursor) == (events[1:3], events[2].cursor)
    page = client.list_events(run.session, after=events[-1].cursor)
    assert (page.events, page.next_cursor, page.gap) == ([], events[-1].cursor, None)
    for cursor in ("cur_0000000000000000", client.list_events(other.session).events[0].cursor):
        page = client.list_events(run.session, after=cursor)
        assert (page.events, page.gap.requested_after, page.gap.inspect_session) == ([], cursor, True)


def test_ask_answers_202_when_its_wait_runs_out(bank):
    run, gate = held(bank)
    response = run.client.http.post(f"/v1/sessions/{run.session}/ask?wait=0.05", json={"text": "Next"})
    assert (response.status_code, response.json().keys()) == (202, {"turn"})
    gate.release()
    assert run.finish(response.json()["turn"]["id"]).turn.position == 2


def test_usage_sums_the_model_calls_and_what_is_unknown_or_empty_is_absent(bank):
    counted = bank.start(
        [CallTool("ping"), Finish(usage={"prompt_tokens": 10, "completion_tokens": 1})],
        ["Café", Finish(usage={"prompt_tokens": 20, "completion_tokens": 2})],
    )
    silent = bank.start([Finish(usage=False)])
    turn = counted.finish().turn
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (30, 3)
    assert (turn.output.media_type, turn.output.size_bytes) == ("text/plain", 5)
    turn = silent.finish().turn
    assert (turn.state, turn.usage, turn.output) == ("succeeded", None, None)
    assert silent.go_on() == []


def test_an_artifact_is_streamed_with_its_digest_and_never_as_json(bank):
    content = b'{"a": "' + b"x" * 300_000 + b'"}'
    reference = bank.developer.upload_artifact(content, "application/json")
    response = bank.developer.http.get(f"/v1/artifacts/{reference.id}", headers={"Accept-Encoding": "gzip"})
    assert response.content == content == b"".join(bank.developer.open_artifact(reference))
    assert response.headers["Digest"] == f"sha-256={sha256(content).hexdigest()}"
    assert response.headers["Content-Length"] == str(len(content))
    assert response.headers["Content-Type"] != "application/json"
    assert not {"content-encoding", "x-agent-runtime-artifact-sha256"} & response.headers.keys()


def test_an_artifact_part_must_equal_a_stored_reference_of_the_caller(bank):
    client = bank.person()
    own, foreign = client.upload_artifact(b"notes", "text/plain"), bank.developer.upload_artifact(b"notes")
    session = client.create_session("bank").id
    for reference in (foreign, replace(own, size_bytes=6), replace(own, sha256="0" * 64)):
        with pytest.raises(NotFound):
            client.send_input(session, reference)
    reply = client.ask(session, own)
    assert reply.turn.position == 1 and reply.text.endswith("notes")


def test_a_policy_has_the_canonical_digest_and_immutable_revisions(bank):
    admin, _ = bank.tenant()
    denied, allowed = PolicyRule("t", "denied"), PolicyRule("t", "allowed")
    policy = admin.create_policy("p", [denied])
    canonical = (
        b'{"version":"runtime-policy/v1","name":"p","revision":1,"rules":[{"tool_name":"t","decision":"denied"}]}'
    )
    assert policy.digest == f"sha256:{sha256(canonical).hexdigest()}"
    for error, refused in (
        (InvalidInput, lambda: admin.create_policy("q", [denied, allowed])),
        (Conflict, lambda: admin.create_policy("p", [allowed])),
        (Conflict, lambda: admin.revise_policy("p", [allowed], expected_revision=2)),
        (NotFound, lambda: admin.revise_policy("q", [allowed], expected_revision=1)),
        (NotFound, lambda: admin.get_policy("p", 2)),
    ):
        with pytest.raises(error):
            refused()
    revised = admin.revise_policy("p", [allowed], expected_revision=1, idempotency_key="k")
    assert admin.revise_policy("p", [allowed], expected_revision=1, idempotency_key="k") == revised
    assert (admin.get_policy("p", 1), admin.list_policies().policies) == (policy, [revised])


def test_a_session_keeps_the_revision_that_it_pinned(bank):
    admin, ada = bank.tenant()
    first = admin.create_agent("clerk", **AGENT)
    pinned = ada.create_session("clerk")
    second = admin.revise_agent(first.id, model_profile="balanced", instructions="Hinder.")
    assert (second.revision, ada.create_session("clerk").agent_revision_id) == (2, second.revision_id)
    script = bank.models.script()
    ada.ask(pinned.id, script.key)
    assert script.requests[0].messages[0]["content"] == "Help."


def test_an_agent_is_refused_unless_its_model_tools_and_schemas_are_sound(bank):
    admin, _ = bank.tenant()
    for tool in (
        ToolDefinition("missing", "Missing."),
        ToolDefinition("total", "Add.", V2),
        ToolDefinition("total", "Add.", None, {"type": "object"}),
        ToolDefinition("total", "Add.", V2, {"type": "object", "properties": {"lines": {"$ref": "#/$defs/x"}}}),
        ToolDefinition("total", "Add.", V2, {"type": "object", "properties": {"note": {"pattern": "("}}}),
    ):
        with pytest.raises(InvalidInput):
            admin.create_agent("clerk", **AGENT, tools=[tool])
    with pytest.raises(InvalidInput, match="balanced"):
        admin.create_agent("clerk", model_profile="missing", instructions="Help.")
    assert "clerk" not in [each.name for each in admin.list_agents().agents]

    schema = {"type": "object", "properties": {"lines": {"type": "array", "maxItems": 1}}}
    admin.create_agent("clerk", **AGENT, tools=[ToolDefinition("total", "Add.", V2, schema)])
    calls = [CallTool("total", {"lines": [{"item": "tea"}] * count}) for count in (1, 2)]
    fits, too_long = bank.start(calls, client=admin, agent="clerk").finish().text.split(" | ")
    assert json.loads(fits)["count"] == 1 and "not valid" in too_long


def test_a_declared_agents_schemas_have_no_references(bank):
    session = bank.admin.create_session("bank")
    tools = bank.admin.get_agent_revision(session.agent_id, session.agent_revision_id).tools
    assert "item" in repr(tools) and "$ref" not in repr(tools)


async def test_the_async_client_holds_a_conversation(bank):
    async with AsyncClient.from_env(url=bank.server.url, token=bank.server.developer_token) as client:
        session = await client.create_session("bank")
        reply = await client.ask(session.id, "Hello")
        assert b"".join([piece async for piece in client.open_artifact(reply.turn.output)]) == b"echo: Hello"
