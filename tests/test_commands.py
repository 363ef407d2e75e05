"""The commands that talk to a runtime, against scripted answers."""

import argparse
import io
import json
import socket

import httpx
import pytest

from agentruntime import Client, InvalidInput
from agentruntime.cluster import client_commands
from agentruntime.cluster.display import Exit, progress
from agentruntime.extensions import NEEDS_HEADER
from tests import scripted_server as canned
from tests.scripted_server import (
    APPROVAL,
    NOW,
    OPERATION,
    SESSION,
    TURN,
    Script,
    answer,
    chunk,
    cursor,
    delta,
    events,
    happened,
    refusal,
)
from tests.support.services import until

HOSTILE, HARMLESS = "a\x1b[2J\x9b\r\u202eb", r"a\x1b[2J\x9b\r\u202eb"
CREATED = answer(canned.session(), 201)
IDLE = answer(canned.session_view(recent_events=[canned.event(1, "session.created", None)]))
ADMITTED = answer(canned.admitted(), 202)
NEEDS_APPROVAL = (
    answer({"turn": canned.turn("waiting_for_approval")}, 202, {NEEDS_HEADER: "approval"}),
    answer({"approvals": [canned.approval()], "truncated": False}),
    answer({"summary": f"refund\n{HOSTILE}"}),
)


def execute(arguments):
    parser = argparse.ArgumentParser()
    client_commands.register(parser.add_subparsers())
    args = parser.parse_args(arguments)
    return args.run(args)


@pytest.fixture(autouse=True)
def data_folder(tmp_path, monkeypatch):
    for name in ("URL", "TOKEN", "ADMIN_TOKEN", "DEVELOPER_TOKEN"):
        monkeypatch.delenv(f"AGENT_RUNTIME_{name}", raising=False)
    monkeypatch.setenv("AGENT_RUNTIME_DATA_DIR", str(tmp_path))
    for principal in ("admin", "developer"):
        (tmp_path / f"{principal}.token").write_text(principal)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(line, *answers, typed=""):
        script = Script(*answers)
        monkeypatch.setattr(Client, "_default_transport", lambda url: script)
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        script.code = execute(line.split())
        script.out, script.err = capsys.readouterr()
        assert not script.answers
        return script

    return run


def replied(text):
    return answer({"turn": canned.turn(), "text": text})


def agents(*names):
    fields = {"id": canned.AGENT, "revision_id": canned.REVISION, "revision": 1, "kind": "agent", "model_profile": "m"}
    return answer({"agents": [fields | {"name": name, "tools": [], "created_at": NOW} for name in names]})


def messages(*texts):
    return answer(
        {"messages": [{"cursor": cursor(1), "role": "user", "text": text, "created_at": NOW} for text in texts]}
    )


def test_ask_uses_the_only_agent_and_prints_an_inert_reply(run):
    ran = run(
        "ask -",
        agents("only"),
        CREATED,
        answer({"turn": canned.turn("running")}, 202),
        replied(HOSTILE),
        typed="\ufeffhi\r\n",
    )
    assert (ran.code, ran.out, ran.err) == (0, HARMLESS + "\n", f"Session {SESSION}\n")
    assert (ran.body(1), ran.body(2)) == ({"agent": "only"}, {"text": "hi"})


def test_json_is_exact_and_inert(run):
    ran = run(f"ask --json --session {SESSION} hi there", replied(HOSTILE))
    assert json.loads(ran.out)["text"] == HOSTILE
    assert ran.out.replace("\n", "").isprintable()
    assert ran.body() == {"text": "hi there"}


def test_ask_uploads_an_attachment(run, tmp_path):
    (tmp_path / "a.png").write_bytes(b"png")
    reference = {"id": canned.ARTIFACT, "media_type": "image/png", "size_bytes": 3, "sha256": "0" * 64}
    ran = run(f"ask --agent a --attach {tmp_path}/a.png look", answer(reference, 201), CREATED, replied("ok"))
    assert (ran.requests[0].headers["Content-Type"], ran.requests[0].content) == ("image/png", b"png")
    assert ran.body()["parts"][1] == {"kind": "artifact", "artifact": reference}


@pytest.mark.parametrize(
    ("line", "answers", "why"),
    [
        ("ask hi", [agents("b", "a")], "--agent: a, b"),
        ("ask -", [], "empty"),
        ("ask caf\udce9", [], "not UTF-8"),
        ("ask --attach absent hi", [], "cannot read"),
    ],
)
def test_ask_opens_no_session_for_bad_input(run, line, answers, why):
    with pytest.raises(InvalidInput, match=why):
        run(line, *answers)


@pytest.mark.parametrize(
    ("answers", "code", "advice"),
    [
        (NEEDS_APPROVAL, Exit.NEEDS_PERSON, f"  | refund\n  | {HARMLESS}\nRun `agentruntime approve {APPROVAL}`"),
        (
            [answer({"turn": canned.turn("running")}, 202, {NEEDS_HEADER: "unknown"})],
            Exit.NEEDS_PERSON,
            "agentruntime settle",
        ),
        ([answer({"turn": canned.turn("running")}, 202)], Exit.STILL_RUNNING, "sessions show"),
        ([answer({"turn": canned.turn("cancelled")})], Exit.TURN_FAILED, "was cancelled"),
        ([refusal(401, "not_found")], Exit.ERROR, "token was refused"),
    ],
)
def test_ask_says_what_to_do_when_there_is_no_reply(run, answers, code, advice):
    ran = run(f"ask --wait 0 --session {SESSION} hi", *answers)
    assert (ran.code, ran.out) == (code, "")
    assert advice in ran.err


def test_a_runtime_that_is_not_running_gives_the_remedy(capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert execute(["sessions", "--url", f"http://127.0.0.1:{unused.getsockname()[1]}"]) == Exit.UNREACHABLE
    assert "agentruntime serve" in capsys.readouterr().err


def test_chat_streams_asks_for_approval_and_reconnects(run):
    ran = run(
        "chat --agent a",
        *(CREATED, IDLE, IDLE, httpx.ReadError("cut"), ADMITTED),
        events(
            delta(0, "Let me"), chunk(2, 0, "Let me see."), happened(3, "approval.requested"), httpx.ReadError("cut")
        ),
        *NEEDS_APPROVAL,
        answer(canned.approval("approved")),
        httpx.ConnectError("down"),
        events(chunk(4, 11, "Done."), happened(5, "turn.succeeded")),
        replied("Done."),
        typed="\nhi\nmaybe\n Yes\n",
    )
    assert (ran.code, ran.out) == (0, "you> you> agent> Let me see.\napprove? [y/n] approve? [y/n] Done.\nyou> ")
    assert ran.requests[3].headers["Idempotency-Key"] == ran.requests[4].headers["Idempotency-Key"]
    assert [ran.requests[index].headers["Last-Event-ID"] for index in (5, 11)] == [cursor(1), cursor(3)]
    assert ran.body(9) == {"decision": "approved"}


@pytest.mark.parametrize(
    "answers", [(ADMITTED, events(delta(0, "a"), KeyboardInterrupt())), (KeyboardInterrupt(), ADMITTED)]
)
def test_control_c_cancels_the_turn_and_the_chat_goes_on(run, answers):
    ran = run("chat --agent a", CREATED, IDLE, IDLE, *answers, answer(canned.turn("cancelled")), typed="hi\n")
    assert (ran.code, ran.lines[-1]) == (0, f"POST /v1/sessions/{SESSION}/turns/{TURN}/cancel")
    assert ran.out.endswith("you> ")


def test_chat_resumes_with_the_transcript_and_decides_nothing_unanswered(run):
    waiting = answer(canned.session_view(active_turn=canned.turn("waiting_for_approval")))
    ran = run(f"chat --session {SESSION}", waiting, messages("second", "first"), events(b": ping\n"), *NEEDS_APPROVAL)
    assert (ran.code, ran.out) == (Exit.NEEDS_PERSON, "you> first\nyou> second\napprove? [y/n] ")


def test_chat_prints_a_reply_that_was_not_streamed(run):
    ran = run(
        "chat --agent a",
        CREATED,
        IDLE,
        IDLE,
        ADMITTED,
        events(happened(2, "turn.succeeded")),
        replied("42"),
        typed="hi\n",
    )
    assert "agent> 42\n" in ran.out


def test_sessions_pages_up_to_the_limit(run):
    summary = {
        "id": SESSION,
        "agent": "a",
        "state": "open",
        "created_at": NOW,
        "updated_at": NOW,
        "title": f"x\n{HOSTILE}",
    }
    pages = answer({"sessions": [summary], "next": "n"}), answer({"sessions": [summary] * 2, "next": "m"})
    ran = run("sessions --token mine --limit 2 list --agent a", *pages)
    heading, *rows = ran.out.splitlines()
    assert [row[heading.index("TITLE") :] for row in rows] == [f"x {HARMLESS}"] * 2
    assert (ran.lines[1], ran.requests[1].headers["Authorization"]) == (
        "GET /v1/sessions?agent=a&after=n",
        "Bearer mine",
    )
    assert "--limit" in ran.err


def test_sessions_show_and_follow(run):
    assert f"you> {HARMLESS}" in run(f"sessions show {SESSION}", IDLE, messages(HOSTILE)).out
    stream = events(delta(0, "hi"), chunk(1, 0, "hi"), happened(2, "session.completed", None))
    text, ending = run(f"sessions follow {SESSION}", IDLE, stream).out.splitlines()
    assert (text, ending.split()[1]) == ("hi", "session.completed")
    lines = map(json.loads, run(f"sessions follow {SESSION} --json", IDLE, stream).out.splitlines())
    assert [(line["type"], line["cursor"]) for line in lines] == [("chunk", cursor(1)), ("event", cursor(2))]


def test_follow_goes_on_from_the_earliest_event_after_a_gap(run):
    gap = events(canned.frame("gap", {"requested_after": cursor(9), "inspect_session": True}))
    ran = run(f"sessions follow {SESSION} --after {cursor(9)}", IDLE, gap, events(happened(2, "session.completed")))
    assert (ran.code, ran.requests[-1].headers.get("Last-Event-ID")) == (0, None)
    assert "unknown or has expired" in ran.err and "session.completed" in ran.out


def test_sessions_cancel_drains_the_queue_before_the_active_turn(run):
    queued = canned.turn("queued", id="turn_" + "b" * 16)
    busy = answer(canned.session_view(active_turn=canned.turn("running"), queued_turns=[queued], queued_turn_count=1))
    ran = run(
        f"sessions cancel {SESSION}",
        busy,
        answer(canned.turn("cancelled")),
        refusal(409, "conflict"),
        IDLE,
        answer(canned.session("cancelled")),
    )
    assert [line.split("/")[-2] for line in ran.lines if "POST" in line] == [queued["id"], TURN, SESSION]
    assert ran.out == f"{SESSION} cancelled\n"


def test_approvals_lists_only_approvals_with_their_summary(run):
    item = {"tenant": "t", "principal": "p", "session_id": SESSION, "root_session_id": SESSION, "turn_id": TURN}
    item |= {"name": "refund", "summary": "cents=5", "created_at": NOW}
    inbox = answer(
        {"items": [item | {"id": APPROVAL, "need": "approval"}, item | {"id": OPERATION, "need": "unknown"}]}
    )
    [_, row] = run("approvals", inbox).out.splitlines()
    assert row.split() == [APPROVAL, "refund", "p", "-", "cents=5"]


@pytest.mark.parametrize(
    ("line", "response", "principal", "body", "printed"),
    [
        ("approve a", answer(canned.approval("approved")), "developer", {"decision": "approved"}, "approved"),
        ("deny a", answer(canned.approval("denied")), "developer", {"decision": "denied"}, "denied"),
        ("settle", answer({"operations": [canned.operation()]}), "admin", None, OPERATION),
        ("settle o --succeeded", answer(canned.operation()), "admin", {"disposition": "succeeded"}, OPERATION),
        (
            "settle o --succeeded [1]",
            answer(canned.operation()),
            "admin",
            {"disposition": "succeeded", "value": [1]},
            OPERATION,
        ),
        (
            "settle o --succeeded R7",
            answer(canned.operation()),
            "admin",
            {"disposition": "succeeded", "value": "R7"},
            OPERATION,
        ),
        (
            "settle o --failed no",
            answer(canned.operation()),
            "admin",
            {"disposition": "failed_definite", "value": "no"},
            OPERATION,
        ),
        (
            "tokens create ann --role r --ttl 2h",
            answer(canned.token(token="s3"), 201),
            "admin",
            {"principal": "ann", "roles": ["r"], "ttl_seconds": 7200},
            "s3\n",
        ),
        ("tokens list", answer({"tokens": [canned.token()]}), "admin", None, "ann"),
        ("tokens revoke tok_1", answer(canned.token()), "admin", None, "tok_1 revoked"),
    ],
)
def test_deciding_commands_send_the_right_request_as_the_right_principal(run, line, response, principal, body, printed):
    ran = run(line, response)
    [request] = ran.requests
    assert (ran.code, request.headers["Authorization"]) == (0, f"Bearer {principal}")
    assert (ran.body() if request.content else None) == body
    assert printed in ran.out


@pytest.mark.parametrize("line", ["settle o", "settle --succeeded o"])
def test_half_a_finding_settles_nothing(run, line):
    assert run(line).code == Exit.USAGE


def test_a_budget_is_raised_by_amounts_as_people_type_them(run):
    meters = {name: {"spent": 1200, "reserved": 0} for name in ("tokens", "steps", "seconds", "depth")}
    view = meters | {"usd": {"spent": 0.25, "reserved": 0, "limit": 1000.5}}
    script = run(f"sessions budget {SESSION} --usd $1,000.50", answer(view))
    assert json.loads(script.requests[0].content) == {"usd": 1000.5}
    assert script.out.splitlines()[2].split() == ["usd", "0.25", "0", "1,000.5"]
    for decimal_comma in ("2,50", "0,500", "1.000,500"):
        with pytest.raises(SystemExit):
            run(f"sessions budget {SESSION} --usd {decimal_comma}")


def test_long_work_is_counted_on_a_terminal_and_then_wiped(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    with progress("Working"):
        until(terminal.getvalue)
    *_, shown, wiped, rest = terminal.getvalue().split("\r")
    assert shown.startswith("Working... ") and (wiped, rest) == (" " * len(shown), "")
