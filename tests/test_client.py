"""`Client` and `AsyncClient` against scripted answers. Each test that takes `connect` runs on both."""

import hashlib
import inspect
import json
import subprocess
import sys

import httpx
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentruntime import (
    AsyncClient,
    Bounds,
    Budget,
    Client,
    Conflict,
    InvalidInput,
    NotConfigured,
    NotFound,
    NotSucceeded,
    ProtocolError,
    RequestError,
    StreamGap,
    TransportError,
    Unauthorized,
    Unavailable,
)
from agentruntime.client import KeepAlive, new_request_id
from agentruntime.contract import ArtifactReference, Event, EventGap, PolicyRule
from agentruntime.extensions import NEEDS_HEADER, Chunk, Delta, Reset
from tests import scripted_server as canned
from tests.scripted_server import (
    APPROVAL,
    ARTIFACT,
    NOW,
    SESSION,
    TURN,
    Pieces,
    Script,
    answer,
    chunk,
    cursor,
    delta,
    events,
    happened,
    refusal,
    reset,
)


def build(kind, script, **bounds):
    return kind(
        base_url="http://127.0.0.1:1/",
        transport=script,
        token="secret\n",
        request_ids=new_request_id,
        bounds=Bounds(**bounds),
    )


@pytest.fixture(params=[Client, AsyncClient])
def connect(request):
    def connect(*answers, **bounds):
        script = Script(*answers)
        return build(request.param, script, **bounds), script

    return connect


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def drain(stream, items=None):
    items = [] if items is None else items
    if hasattr(stream, "__anext__"):
        async for item in stream:
            items.append(item)
    else:
        items.extend(stream)
    return items


def shown(items):
    text = ""
    for item in items:
        text = "" if isinstance(item, Reset) else text + item if isinstance(item, str) else text
    return text


class Review(pydantic.BaseModel):
    stars: int = pydantic.Field(alias="Stars")


CONTENT = b"twelve bytes"
DIGEST = hashlib.sha256(CONTENT).hexdigest()
REFERENCE = {"id": ARTIFACT, "media_type": "text/plain", "size_bytes": 12, "sha256": DIGEST}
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
OPEN, ENDED, DECIDED = canned.session(), canned.turn(), canned.approval("approved")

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


OTHER_REQUEST = "req_" + "b" * 16
BAD_ANSWERS = {
    "unknown field": answer(ENDED | {"extra": 1}),
    "trailing JSON": answer(json.dumps(ENDED).encode() + b"{}"),
    "malformed ID": answer(ENDED | {"id": "7"}),
    "broken UTF-8": answer(b'{"id": "\xff"}'),
    "not JSON": answer(ENDED, headers={"Content-Type": "text/html"}),
    "compressed": answer(Pieces([b""]), headers={"Content-Encoding": "gzip"}),
    "wrong status": answer(ENDED, 201),
    "redirect": answer(b"", 307, {"Location": "/elsewhere"}),
    "other request": answer(ENDED, headers={"X-Request-ID": OTHER_REQUEST}),
    "other request's failure": refusal(404, "not_found", request_id=OTHER_REQUEST),
    "unknown code": refusal(400, "teapot"),
    "code and status disagree": refusal(500, "not_found"),
    "failure with a trace": refusal(500, "internal", trace="..."),
    "failure too long in bytes": refusal(400, "invalid_input", "é" * 600),
    "failure with an escape sequence": refusal(400, "invalid_input", "\x1b[2J"),
}


@pytest.mark.parametrize("name", BAD_ANSWERS)
async def test_an_answer_that_breaks_the_contract_is_rejected_without_a_retry(connect, name):
    client, script = connect(BAD_ANSWERS[name])
    with pytest.raises(ProtocolError):
        await done(client.inspect_turn(SESSION, TURN))
    assert len(script.requests) == 1


@pytest.mark.parametrize(("headers", "taken"), [({"Content-Length": "6000"}, 0), ({}, 2)])
async def test_an_oversized_response_is_dropped_before_it_is_buffered(connect, headers, taken):
    body = Pieces([b" " * 60] * 100)
    client, _ = connect(answer(body, headers=headers), response_bytes=100)
    with pytest.raises(ProtocolError, match="100 bytes"):
        await done(client.me())
    assert (body.taken, body.closed) == (taken, True)


@pytest.mark.parametrize("kind", [InvalidInput, NotFound, Unauthorized, Conflict, Unavailable, RequestError])
async def test_a_refusal_becomes_its_error(connect, kind):
    client, script = connect(refusal(kind.status, kind.code, "why", {"Retry-After": "2"}))
    with pytest.raises(RequestError, match="why") as caught:
        await done(client.me())
    error = caught.value
    assert (type(error), error.retry_after, error.retryable) == (kind, 2, kind is Unavailable)
    assert error.request_id == script.requests[0].headers["X-Request-ID"]


@pytest.mark.parametrize("trouble", [httpx.ReadTimeout("slow"), lambda request: httpx.Response(502)])
async def test_a_lost_mutation_carries_the_key_to_retry_with(connect, trouble):
    client, script = connect(trouble, answer(OPEN, 201))
    with pytest.raises(TransportError) as caught:
        await done(client.create_session("a"))
    await done(client.create_session("a", idempotency_key=caught.value.idempotency_key))
    assert [request.headers["Idempotency-Key"] for request in script.requests] == [caught.value.idempotency_key] * 2


@pytest.mark.parametrize(
    "misuse",
    [
        lambda client: client.cancel_session(f"{SESSION}/turns/{TURN}"),
        lambda client: client.inspect_session(""),
        lambda client: client.close_session(SESSION, idempotency_key="two words"),
        lambda client: client.ask(SESSION, "hi", wait=301),
        lambda client: client.ask(SESSION, [1]),
        lambda client: client.signal(SESSION, "n", object()),
        lambda client: client.upload_artifact(b""),
        lambda client: client.upload_artifact(b"x", "text/é"),
        lambda client: client.create_session("a", budget=Budget(on_exhausted="fail")),
    ],
)
async def test_bad_arguments_are_refused_before_anything_is_sent(connect, misuse):
    client, script = connect()
    with pytest.raises(InvalidInput):
        await done(misuse(client))
    assert not script.requests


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


def download(*pieces, **changes):
    headers = {"Content-Type": "text/plain", "Content-Length": "12", "Digest": f"sha-256={DIGEST}"} | changes
    return answer(Pieces(pieces), headers=headers)


async def test_an_artifact_streams(connect):
    client, _ = connect(download(b"twelve", b" bytes"), download(CONTENT))
    stream = client.open_artifact(ARTIFACT)
    assert await drain(stream) == [b"twelve", b" bytes"]
    assert (stream.media_type, stream.size_bytes) == ("text/plain", 12)
    assert await done(client.read_artifact(ArtifactReference(**REFERENCE))) == CONTENT


@pytest.mark.parametrize(
    ("respond", "artifact", "why"),
    [
        (download(b"twelve bites"), ARTIFACT, "match its digest"),
        (download(b"twelve"), ARTIFACT, "declared size"),
        (download(CONTENT, Digest=""), ARTIFACT, "no digest"),
        (download(CONTENT, CONTENT), ARTIFACT, "20 bytes"),
        (download(CONTENT), ArtifactReference(**REFERENCE | {"sha256": "0" * 64}), "match its digest"),
    ],
)
async def test_a_damaged_artifact_is_rejected(connect, respond, artifact, why):
    client, _ = connect(respond, respond, artifact_bytes=20)
    with pytest.raises(ProtocolError, match=why):
        await drain(client.open_artifact(artifact))
    with pytest.raises(ProtocolError, match=why):
        await done(client.read_artifact(artifact))


async def test_the_log_is_opaque_bytes(connect):
    client, script = connect(answer(b"\x90", headers={"Content-Type": "application/vnd.msgpack"}))
    assert await done(client.read_log("s", after=3)) == b"\x90"
    assert script.lines == ["GET /v1/sessions/s/log?after=3"]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
async def test_the_stream_yields_typed_items_however_it_is_cut(connect, line_end):
    gap = canned.frame("gap", {"requested_after": cursor(9), "inspect_session": True})
    body = (
        gap + b": ping\n\n" + delta(0, "é\u2028") + chunk(1, 0, "é\u2028") + reset(2) + happened(3, "session.completed")
    )
    client, _ = connect(events(*(bytes([byte]) for byte in body.replace(b"\n", line_end))))
    stream = client.stream(SESSION, keep_alives=True)
    items = await drain(stream)
    assert [type(item) for item in items] == [EventGap, KeepAlive, Delta, Chunk, Reset, Event]
    assert (items[3].text, stream.cursor) == ("é\u2028", cursor(3))


async def test_closing_a_stream_leaves_its_cursor_at_the_last_item_read(connect):
    body = Pieces([chunk(1, 0, "a") + chunk(2, 1, "b")])
    client, _ = connect(answer(body, headers={"Content-Type": "text/event-stream"}))
    stream = client.stream(SESSION)
    if isinstance(client, Client):
        with stream:
            next(stream)
    else:
        async with stream:
            await anext(stream)
    assert (stream.cursor, body.closed, await drain(stream)) == (cursor(1), True, [])


async def test_a_stream_that_ends_early_is_an_error_unless_the_session_is_over(connect):
    over = canned.session_view("completed", recent_events=[canned.event(5, "session.completed")])
    client, _ = connect(events(), answer(canned.session_view()), events(), answer(over), events(), answer(over))
    for _ in range(2):
        with pytest.raises(TransportError, match="before the Session did"):
            await drain(client.stream(SESSION, after=cursor(4)))
    assert await drain(client.stream(SESSION, after=cursor(5))) == []


@pytest.mark.parametrize("pieces", [[b"data: " + b"x" * 300], [b"data: x\n"] * 300, [canned.frame("novel", {})]])
async def test_an_endless_or_unknown_stream_item_is_rejected(connect, pieces):
    client, _ = connect(events(*pieces), event_bytes=200)
    with pytest.raises(ProtocolError):
        await drain(client.stream(SESSION))


async def test_text_resumes_with_no_gap_or_repeat(connect):
    other = "turn_" + "b" * 16
    client, script = connect(
        events(
            chunk(1, 0, "x", other),
            happened(2, "turn.failed", other),
            chunk(3, 0, "né"),
            delta(3, "e "),
            chunk(4, 3, "e ici")[:-3],
            httpx.ReadError("cut"),
        ),
        events(
            delta(20, "lost"), chunk(4, 3, "e ici"), delta(3, "e "), happened(5, "turn.succeeded"), chunk(6, 8, "!")
        ),
    )
    stream, items = client.stream_text(SESSION, TURN), []
    with pytest.raises(TransportError):
        await drain(stream, items)
    assert len(script.requests) == 1
    await done(stream.resume())
    await drain(stream, items)
    assert (items[:-1], items[-1].kind) == (["né", "e ", "ici"], "turn.succeeded")
    assert script.requests[1].headers["Last-Event-ID"] == cursor(3)


@pytest.mark.parametrize(
    "pieces",
    [
        [chunk(1, 0, "old"), reset(2), chunk(3, 0, "new text")],
        [chunk(1, 0, "new "), delta(4, "words of a dead Attempt"), chunk(2, 4, "text")],
    ],
)
async def test_abandoned_text_is_reset(connect, pieces):
    client, _ = connect(events(*pieces, happened(9, "turn.succeeded")))
    assert shown(await drain(client.stream_text(SESSION, TURN))) == "new text"


@pytest.mark.parametrize(
    "piece",
    [
        chunk(2, 5, "late"),
        canned.frame("gap", {"requested_after": cursor(1), "inspect_session": True}),
        happened(2, "session.failed", None),
    ],
)
async def test_text_with_a_hole_is_an_error(connect, piece):
    client, _ = connect(events(piece))
    with pytest.raises(StreamGap):
        await drain(client.stream_text(SESSION, TURN))


@given(st.text("aé🙂", min_size=1, max_size=12), st.data())
def test_any_mix_of_deltas_and_chunks_gives_the_text_once(text, data):
    def part(start, end):
        return len(text[:start].encode()), text[start:end]

    positions = st.integers(0, len(text))
    cuts = sorted({0, len(text), *data.draw(st.lists(positions))})
    pieces = []
    for number in range(1, len(cuts)):
        pieces += [delta(*part(*span)) for span in data.draw(st.lists(st.tuples(positions, positions), max_size=4))]
        pieces.append(chunk(number, *part(cuts[number - 1], cuts[number])))
    client = build(Client, Script(events(*pieces, happened(99, "turn.succeeded"))))
    assert "".join(list(client.stream_text(SESSION, TURN))[:-1]) == text


def test_from_env_prefers_variables_to_files(tmp_path, monkeypatch):
    def used(**options):
        script = Script(answer({"agents": []}))
        Client.from_env(transport=script, **options).list_agents()
        return str(script.requests[0].url), script.requests[0].headers["Authorization"].removeprefix("Bearer ")

    for name in ("URL", "TOKEN", "ADMIN_TOKEN", "DEVELOPER_TOKEN"):
        monkeypatch.delenv(f"AGENT_RUNTIME_{name}", raising=False)
    monkeypatch.setenv("AGENT_RUNTIME_DATA_DIR", str(tmp_path))
    with pytest.raises(NotConfigured, match="agentruntime serve"):
        used()
    (tmp_path / "developer.token").write_bytes("filed\r\n".encode("utf-8-sig"))
    (tmp_path / "admin.token").write_text("boss\n")
    assert used() == ("http://127.0.0.1:8088/v1/agents", "filed")
    (tmp_path / "url").write_text("http://127.0.0.1:2/\n")
    monkeypatch.setenv("AGENT_RUNTIME_DEVELOPER_TOKEN", "developer")
    assert (used(), used(admin=True)[1]) == (("http://127.0.0.1:2/v1/agents", "developer"), "boss")
    monkeypatch.setenv("AGENT_RUNTIME_URL", "http://127.0.0.1:3/under")
    monkeypatch.setenv("AGENT_RUNTIME_TOKEN", "mine\n")
    assert used(admin=True) == ("http://127.0.0.1:3/under/v1/agents", "mine")


@pytest.mark.parametrize(
    "options",
    [
        {"url": "localhost:8088"},
        {"url": "http://me:hunter2@localhost"},
        {"url": "http://localhost:99999"},
        {"token": "hunter2 x"},
        {"token": ""},
    ],
)
def test_an_unusable_url_or_token_is_refused_without_being_shown(options):
    with pytest.raises(NotConfigured) as caught:
        Client.from_env(**{"url": "http://localhost", "token": "t"} | options)
    assert "hunter2" not in str(caught.value)


def test_importing_the_client_loads_no_server_or_provider_code():
    program = (
        "import sys, agentruntime; assert 'httpx' not in sys.modules;"
        "agentruntime.AsyncClient.from_env(url='http://127.0.0.1:1', token='t'); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    heavy = "ray psycopg redis s3fs botocore fastapi starlette pydantic pydantic_ai openai anthropic aiohttp"
    assert "agentruntime.client" in loaded
    assert not loaded & {*heavy.split(), "agentruntime.kernel", "agentruntime.executors", "agentruntime.store"}
