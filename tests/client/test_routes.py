"""What each method sends, and what it makes of a good answer."""

import pytest

from agentruntime import (
    Budget,
    NotSucceeded,
)
from agentruntime.contract import ArtifactReference, PolicyRule
from agentruntime.extensions import NEEDS_HEADER
from tests import scripted_server as canned
from tests.client.samples import DIGEST, ENDED, OPEN, REFERENCE, Review, done
from tests.scripted_server import (
    APPROVAL,
    NOW,
    SESSION,
    TURN,
    answer,
)

RULES, RULES_SENT = [PolicyRule("t", "denied")], [{"tool_name": "t", "decision": "denied"}]
POLICY = {"name": "p", "revision": 1, "digest": f"sha256:{DIGEST}", "rules": RULES_SENT, "created_at": NOW}
DEFINITION = {"model_profile": "m", "instructions": "i"}
SPECIFICATION = DEFINITION | {
    "id": canned.AGENT,
    "revision_id": canned.REVISION,
    "revision": 1,
    "name": "n",
    "created_at": NOW,
}
BUDGET = {name: {"spent": 0, "reserved": 0} for name in ("tokens", "usd", "steps", "seconds", "depth")}
DECIDED = canned.approval("approved")

# method, arguments, keywords, request line, request body, status, response
ROUTES = [
    ("create_agent", ["n"], DEFINITION, "POST admin/agents", DEFINITION | {"name": "n"}, 201, SPECIFICATION),
    ("revise_agent", ["a"], DEFINITION, "POST admin/agents/a/revisions", DEFINITION, 201, SPECIFICATION),
    ("get_agent_revision", ["a", "r"], {}, "GET admin/agents/a/revisions/r", None, 200, SPECIFICATION),
    ("list_agent_revisions", ["a"], {}, "GET admin/agents/a/revisions", None, 200, {"revisions": []}),
    ("create_policy", ["p", RULES], {}, "POST admin/policies", {"name": "p", "rules": RULES_SENT}, 201, POLICY),
    (
        "revise_policy",
        ["p", RULES],
        {"expected_revision": 1},
        "POST admin/policies/p/revisions",
        {"expected_revision": 1, "rules": RULES_SENT},
        201,
        POLICY,
    ),
    ("get_policy", ["p", 1], {}, "GET admin/policies/p/revisions/1", None, 200, POLICY),
    ("list_policies", [], {"limit": 2}, "GET admin/policies?limit=2", None, 200, {"policies": []}),
    (
        "create_token",
        ["ann"],
        {"roles": ["r"], "ttl_seconds": 5},
        "POST admin/tokens",
        {"principal": "ann", "roles": ["r"], "ttl_seconds": 5},
        201,
        canned.token(),
    ),
    ("list_tokens", [], {}, "GET admin/tokens", None, 200, {"tokens": []}),
    ("revoke_token", ["t"], {}, "DELETE admin/tokens/t", None, 200, canned.token()),
    (
        "settle",
        ["o", "succeeded", 1],
        {},
        "POST operations/o/settle",
        {"disposition": "succeeded", "value": 1},
        200,
        canned.operation(),
    ),
    ("settle_usage", ["s"], {"tokens": 0}, "POST sessions/s/budget/settle", {"tokens": 0}, 200, BUDGET),
    ("me", [], {}, "GET me", None, 200, {"tenant": "t", "principal": "p", "roles": []}),
    ("list_agents", [], {"after": "a&b"}, "GET agents?after=a%26b", None, 200, {"agents": []}),
    (
        "idempotency_status",
        ["k"],
        {},
        "GET idempotency",
        None,
        200,
        {"operation_id": "k", "command": "c", "accepted_at": NOW},
    ),
    (
        "create_session",
        [],
        {"agent": "a", "budget": Budget(tokens=5)},
        "POST sessions",
        {"agent": "a", "budget": {"tokens": 5}},
        201,
        OPEN,
    ),
    ("create_session", [], {"agent_revision_id": "r"}, "POST sessions", {"agent_revision_id": "r"}, 201, OPEN),
    ("list_sessions", [], {"state": "open"}, "GET sessions?state=open", None, 200, {"sessions": []}),
    ("inspect_session", ["a?b#c d"], {}, "GET sessions/a%3Fb%23c%20d", None, 200, canned.session_view()),
    ("close_session", [".."], {}, "POST sessions/%2E%2E/close", {}, 200, OPEN),
    ("cancel_session", ["s"], {}, "POST sessions/s/cancel", {}, 200, OPEN),
    ("upgrade_session", ["s"], {}, "POST sessions/s/upgrade", {}, 200, OPEN),
    ("fork_session", ["s"], {}, "POST sessions/s/fork", {}, 201, OPEN),
    ("delete_session", ["s"], {}, "DELETE sessions/s", None, 200, {}),
    ("get_budget", ["s"], {}, "GET sessions/s/budget", None, 200, BUDGET),
    ("raise_budget", ["s", Budget(usd=2)], {}, "POST sessions/s/budget", {"usd": 2}, 200, BUDGET),
    ("signal", ["s", "n", Review(Stars=5)], {}, "POST sessions/s/signals/n", {"Stars": 5}, 202, {}),
    ("view", ["s", "n"], {}, "GET sessions/s/views/n", None, 200, [1]),
    (
        "send_input",
        ["s", "hi"],
        {"context": 1},
        "POST sessions/s/inputs",
        {"parts": [{"kind": "text", "text": "hi"}], "context": 1},
        202,
        canned.admitted(),
    ),
    ("ask", ["s", "hi"], {}, "POST sessions/s/ask?wait=60", {"text": "hi"}, 200, {"turn": ENDED}),
    ("reply", ["s", "t"], {"wait": 0}, "GET sessions/s/turns/t/reply?wait=0", None, 200, {"turn": ENDED}),
    ("steer", ["s", "t", "hi"], {}, "POST sessions/s/turns/t/steer", {"text": "hi"}, 202, ENDED),
    ("cancel_turn", ["s", "t"], {}, "POST sessions/s/turns/t/cancel", {}, 200, ENDED),
    ("inspect_turn", ["s", "t"], {}, "GET sessions/s/turns/t", None, 200, ENDED),
    (
        "inspect_tool_calls",
        ["s", "t"],
        {},
        "GET sessions/s/turns/t/tools",
        None,
        200,
        {"calls": [], "truncated": False},
    ),
    (
        "timeline",
        ["s", "t"],
        {},
        "GET sessions/s/turns/t/timeline",
        None,
        200,
        {"turn": ENDED, "operations": [], "detached": []},
    ),
    ("list_turns", ["s"], {}, "GET sessions/s/turns?order=asc", None, 200, {"turns": []}),
    ("list_messages", ["s"], {"order": "desc"}, "GET sessions/s/messages?order=desc", None, 200, {"messages": []}),
    ("list_events", ["s"], {}, "GET sessions/s/events?limit=100", None, 200, {"events": []}),
    ("list_session_artifacts", ["s"], {}, "GET sessions/s/artifacts", None, 200, {"artifacts": [], "truncated": False}),
    ("upload_artifact", [b"7", "text/plain"], {}, "POST artifacts", 7, 201, REFERENCE),
    ("delete_artifact", ["a"], {}, "DELETE artifacts/a", None, 200, {}),
    ("list_approvals", [], {}, "GET approvals", None, 200, {"approvals": [], "truncated": False}),
    ("inspect_approval", ["a"], {}, "GET approvals/a", None, 200, DECIDED),
    ("preview_approval", ["a"], {}, "GET approvals/a/preview", None, 200, {"summary": "s"}),
    (
        "get_decision",
        ["a"],
        {},
        "GET approvals/a/decision",
        None,
        200,
        {"approval_id": APPROVAL, "state": "pending", "requested_at": NOW},
    ),
    ("decide_approval", ["a", "denied"], {}, "POST approvals/a/decide", {"decision": "denied"}, 200, DECIDED),
    ("approve", ["a"], {}, "POST approvals/a/decide", {"decision": "approved"}, 200, DECIDED),
    ("deny", ["a"], {}, "POST approvals/a/decide", {"decision": "denied"}, 200, DECIDED),
    ("list_inbox", [], {"session_id": "s"}, "GET inbox?session_id=s", None, 200, {"items": []}),
    ("list_operations", [], {}, "GET operations?stage=unknown", None, 200, {"operations": []}),
    ("inspect_operation", ["o"], {}, "GET operations/o", None, 200, canned.operation()),
]


@pytest.mark.parametrize("case", ROUTES, ids=lambda case: case[0])
async def test_each_route_sends_its_request_and_reads_its_answer(connect, case):
    name, arguments, keywords, line, body, status, response = case
    client, script = connect(answer(response, status))
    await done(getattr(client, name)(*arguments, **keywords))
    [request] = script.requests
    assert script.lines == [line.replace(" ", " /v1/")]
    assert (script.body() if request.content else None) == body
    assert request.headers["Authorization"] == "Bearer secret"
    assert ("Idempotency-Key" in request.headers) == (request.method != "GET" or name == "idempotency_status")
    assert all(request.extensions["timeout"].values())


@pytest.mark.parametrize(
    ("content", "sent"),
    [
        ("a\ud800\0b", {"text": "a\ufffd\ufffdb"}),
        ({"n": "\udc00"}, {"parts": [{"kind": "text", "text": '{"n":"\ufffd"}'}]}),
        (Review(Stars=5), {"parts": [{"kind": "text", "text": '{"Stars":5}'}]}),
        (
            ["a", ArtifactReference(**REFERENCE)],
            {"parts": [{"kind": "text", "text": "a"}, {"kind": "artifact", "artifact": REFERENCE}]},
        ),
    ],
)
async def test_ask_sends_each_form_of_content(connect, content, sent):
    client, script = connect(answer({"turn": ENDED, "text": "ok", "output": {"a": 1}}))
    reply = await done(client.ask(SESSION, content, wait=300))
    assert (script.body(), reply.text, reply.output, reply.status) == (sent, "ok", {"a": 1}, "succeeded")
    assert script.requests[0].extensions["timeout"]["read"] > 300


async def test_a_reply_that_needs_approval_brings_the_approvals(connect):
    client, script = connect(
        answer({"turn": canned.turn("waiting_for_approval")}, 202, {NEEDS_HEADER: "approval"}),
        answer({"approvals": [canned.approval()], "truncated": False}),
    )
    reply = await done(client.ask(SESSION, "hi"))
    assert (reply.needs, [approval.id for approval in reply.approvals]) == ("approval", [APPROVAL])
    assert script.lines[1] == f"GET /v1/approvals?state=pending&session_id={SESSION}"
    with pytest.raises(NotSucceeded, match="waiting for an approval"):
        _ = reply.text


@pytest.mark.parametrize(
    ("turn", "why"),
    [
        (canned.turn("failed", failure={"code": "internal", "message": "no model", "retryable": False}), "no model"),
        (canned.turn("cancelled"), "was cancelled"),
        (canned.turn("running"), "still running"),
    ],
)
async def test_text_says_why_there_is_none(connect, turn, why):
    client, _ = connect(answer({"turn": turn, "text": "partial"}))
    reply = await done(client.reply(SESSION, TURN))
    with pytest.raises(NotSucceeded, match=why):
        _ = reply.text


async def test_the_log_is_opaque_bytes(connect):
    client, script = connect(answer(b"\x90", headers={"Content-Type": "application/vnd.msgpack"}))
    assert await done(client.read_log("s", after=3)) == b"\x90"
    assert script.lines == ["GET /v1/sessions/s/log?after=3"]
