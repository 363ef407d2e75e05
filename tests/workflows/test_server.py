"""Workflows on the real stack: Ray, Postgres and object storage."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

from agentruntime import Conflict, InvalidInput, NotFound
from agentruntime.errors import Unavailable
from tests.support.conversations import connect, kinds, plain_http, start
from tests.support.server import COMMAND, clean_environment
from tests.support.services import until

SOURCE = Path(__file__).parents[1] / "apps" / "workflows.py"
SECOND = timedelta(seconds=1)
QUICK_LEASE = ("--lease-seconds", "4")


def copy_app(folder):
    return Path(shutil.copy(SOURCE, folder / "app.py"))


def lines(app, name):
    path = app.with_name(name)
    return path.read_text().splitlines() if path.exists() else []


def replay(server, app, session):
    command = [*COMMAND, "replay", session, "--url", server.url, "--data-dir", server.data_dir]
    return subprocess.run(command, cwd=app.parent, env=clean_environment(), capture_output=True, text=True)


@pytest.fixture(scope="module")
def server(shared_server, tmp_path_factory):
    with shared_server(copy_app(tmp_path_factory.mktemp("app")), *QUICK_LEASE) as server:
        yield server


@pytest.fixture
def client(server):
    with connect(server) as client:
        yield client


def test_bad_inputs_signals_and_views_are_refused_and_change_nothing(server, client):
    session = client.create_session(agent="dossier")
    with pytest.raises(InvalidInput, match="questions: Field required"):
        client.send_input(session.id, {"question": "a"})
    turn = client.send_input(session.id, {"questions": ["a"]}).turn
    until(lambda: client.view(session.id, "stage") == "in review")
    before = kinds(client, session.id)
    with pytest.raises(InvalidInput, match="ok: Input should be a valid boolean"):
        client.signal(session.id, "review", {"ok": "perhaps"})
    with pytest.raises(NotFound, match="views are: stage"):
        client.view(session.id, "stages")
    with connect(server, server.admin_token) as other:
        for attempt in (lambda: other.view(session.id, "stage"), lambda: other.signal(session.id, "review", {})):
            with pytest.raises(NotFound):
                attempt()
        with pytest.raises(NotFound):
            other.read_log(session.id)
    assert (turn.position, kinds(client, session.id)) == (1, before)
    for _ in range(2):
        client.signal(session.id, "review", {"ok": True}, idempotency_key="once")
    with pytest.raises(Conflict):
        client.signal(session.id, "review", {"ok": False}, idempotency_key="once")
    assert client.reply(session.id, turn.id).needs == "approval"
    assert kinds(client, session.id).count("signal.received") == 1


def test_an_end_user_cannot_read_the_log_of_their_own_session(server):
    with connect(server, server.admin_token) as admin, connect(server, admin.create_token("ada").token) as ada:
        session = ada.create_session(agent="editor")
        assert ada.view(session.id, "adopted") is None
        with pytest.raises(NotFound, match="developer"):
            ada.read_log(session.id)


def test_a_turns_receipt_lists_its_detached_work(client):
    session = client.create_session(agent="editor")
    reply = client.ask(session.id, "draft")
    [detached] = client.timeline(session.id, reply.turn.id).detached
    [approval] = [each for each in client.list_approvals().approvals if each.session_id == session.id]
    assert (reply.text, approval.tool_call_id) == ("started", detached)
    client.approve(approval.id)
    assert until(lambda: client.view(session.id, "adopted")) == ["draft", False]


def test_a_slice_that_never_ends_fails_its_own_turn_and_no_other(client):
    texts = [*["fine"] * 12, "spin", *["fine"] * 12]
    sessions = [client.create_session(agent="runaway").id for _ in texts]
    with ThreadPoolExecutor(len(texts)) as threads:
        replies = list(threads.map(client.ask, sessions, texts))
    spun = replies.pop(12)
    assert "passed its timeout of 0.3 s (gave up after" in spun.explanation
    assert {reply.text for reply in replies} == {"fine"}
    assert client.ask(spun.session_id, "fine").text == "fine"


def test_a_view_is_asked_again_if_its_process_dies(server, client):
    assert client.view(client.create_session(agent="squares").id, "survivor") == "here"
    assert server.app_path.with_name("view-died").exists()


def test_turns_that_move_between_processes_are_given_the_results_that_they_missed(server, client):
    counts = range(40, 46)
    sessions = [client.create_session(agent="squares").id for _ in counts]
    with ThreadPoolExecutor(len(counts)) as threads:
        replies = list(threads.map(partial(client.ask, wait=120), sessions, map(str, counts)))
    assert [reply.output for reply in replies] == [[number**2 for number in range(count)] for count in counts]
    assert len(list(server.app_path.parent.glob("died-*"))) == len(counts)


def test_a_view_that_never_ends_fails_its_request_and_the_session_goes_on(server, client):
    session = client.create_session(agent="runaway").id
    with plain_http(server) as http:
        response = http.get(f"/v1/sessions/{session}/views/spinning")
    assert response.status_code == 503 and "ran for over 0.3 s" in response.text
    assert len(lines(server.app_path, "spins")) <= 1
    assert client.ask(session, "fine").text == "fine"


def test_kill_9_at_each_suspension_and_a_bad_deployment_on_the_way(server):
    """Starting `serve` is what takes time, so one crash finds a Session at each kind of wait."""
    app, good = server.app_path, SOURCE.read_text()
    bad = good.replace("await ctx.sleep(", 'if brief.questions != ["review"]: await ctx.sleep(')
    published = lines(app, "published")

    def crash(source):
        server.kill()
        app.with_name("hold").unlink(missing_ok=True)
        app.write_text(source)
        server.start()
        return connect(server)

    def begin(*questions, pause_seconds=0):
        return start(client, "dossier", {"questions": questions, "pause_seconds": pause_seconds})

    def reach(session, *stages):
        until(lambda: client.view(session, "stage") in stages, timeout=90)

    def signal(session):
        """Just after a restart, a busy machine may have no process for the signal's check."""
        with suppress(Unavailable):
            client.signal(session, "review", {"ok": True}, idempotency_key=session)
            return True

    def review(session, turn):
        reach(session, "in review")
        until(partial(signal, session), timeout=90)
        return until(lambda: client.reply(session, turn).approvals, timeout=90)[0]

    with connect(server) as client:
        approving, reviewing = begin("approval"), begin("review")
        approvals = [review(*approving)]
        reach(reviewing[0], "in review")
        agreed = replay(server, app, reviewing[0])
        assert (agreed.returncode, agreed.stdout) == (0, f"{reviewing[0]}: agrees (1 Turn, 4 steps)\n")
        reach((sleeping := begin("sleep", pause_seconds=5))[0], "sleeping", "in review")
        app.with_name("hold").touch()
        asking = begin("x", "y", "z")
        until(lambda: {"x", "y", "z"} <= set(lines(app, "questions")), timeout=90)
    with crash(bad) as client:
        message = "step 3 (sleep) was recorded, and the code now asks for event review"
        differing = replay(server, app, reviewing[0])
        assert differing.returncode == 1 and message in differing.stdout
        until(partial(signal, reviewing[0]), timeout=90)
        until(lambda: client.reply(*reviewing).needs == "stalled", timeout=90)
        assert any(message in item.summary for item in client.list_inbox().items)
        approvals += [review(*sleeping), review(*asking)]
    with crash(good) as client:
        approvals += until(lambda: client.reply(*reviewing).approvals, timeout=90)
        bodies = ["APPROVAL", "SLEEP", "X Y Z", "REVIEW"]
        for approval, body in zip(approvals, bodies, strict=True):
            client.approve(approval.id)
            reply = client.reply(approval.session_id, approval.turn_id, wait=90)
            assert reply.output == {"ok": True, "size": 300_000, "body": body}
        assert lines(app, "published") == published + bodies
        steps = [each.kind for each in client.timeline(*asking).operations if each.kind != "step"]
        assert steps == [*["agent"] * 3, "tool", "timer", "event", "tool"]


def test_two_servers_and_a_crash_start_each_tick_once(shared_server, postgres, tmp_path):
    app = copy_app(tmp_path)
    options = {"env": {"BEAT": "1"}, "database_url": postgres.new_database()}

    def runs_until(end):
        """Each tick's Session, once none up to `end` is missing. A model call that the crash cut short is repeated."""
        runs = sorted((datetime.fromisoformat(tick), run) for tick, run in map(str.split, set(lines(app, "beats"))))
        runs = [each for each in runs if each[0] <= end]
        return runs and len(dict(runs)) == (end - runs[0][0]) // SECOND + 1 and runs

    with shared_server(app, *QUICK_LEASE, **options) as first, shared_server(app, *QUICK_LEASE, **options) as second:
        until(partial(runs_until, datetime.now(UTC) + 2 * SECOND), timeout=60)
        first.kill()
        runs = until(partial(runs_until, datetime.now(UTC) + 2 * SECOND), timeout=60)
        assert len(runs) == len(dict(runs))
        with connect(second) as client:
            assert {len(client.list_turns(run).turns) for _, run in runs} == {1}
