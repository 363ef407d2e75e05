"""The manual's examples that call a runtime, on one that the README's own lines start. The model is scripted."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from agentruntime import Budget, Client, TransportError, Unavailable
from tests.support.manual import ROOT, example, run_example
from tests.support.model_server import CallTool, Finish, Gate, ModelServer
from tests.support.server import COMMAND, clean_environment
from tests.support.services import answers, free_port, unique_name, until

CALLS = {
    "Refund order A7": CallTool("refund", {"order_id": "A7", "cents": 4500}),
    "Delete ada's account": CallTool("delete_account", {"user": "ada"}),
    "Chart the sales": CallTool("plot", {"query": "sales"}),
    "Wire the money": CallTool("wire"),
}
REFUNDED = "Refunded 4500 cents of order A7"


def obey(request):
    said = request.user_texts[-1]
    return " ".join(request.results) or CALLS.get(said) or f"echo: {said}"


def lines(script):
    return [shlex.split(line, comments=True) for line in script.splitlines()]


@pytest.fixture(scope="module")
def models():
    with ModelServer() as server:
        server.default.replies = [obey]
        yield server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shop")


@pytest.fixture(scope="module")
def server(shared_server, models, folder):
    """The package is installed already, and the shared Ray and Postgres stand in for the embedded ones."""
    install, export, serve, _ = lines(example("README.md", "Your own agent", "sh"))
    assert (install[:2], export[0], serve[:2]) == (["pip", "install"], "export", ["agentruntime", "serve"])
    shutil.copy(Path(__file__).with_name("shop.py"), folder / "app.py")
    env = dict([export[1].split("=")], OPENAI_BASE_URL=models.url, PYTHONPATH=str(ROOT))
    with shared_server(folder / serve[2], *serve[3:], env=env) as server:
        (folder / ".agentruntime").symlink_to(server.data_dir)
        yield server


@pytest.fixture(autouse=True)
def in_folder(server, folder, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AGENT_RUNTIME_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(folder)


@pytest.fixture
def client():
    with Client.from_env() as client:
        yield client


@pytest.fixture
def admin():
    with Client.from_env(admin=True) as client:
        yield client


@pytest.fixture
def session(client):
    return client.create_session("support")


def terminal():
    environment = clean_environment()
    return environment | {"PATH": f"{Path(COMMAND[0]).parent}:{environment['PATH']}", "no_proxy": "*"}


def shell(script, typed=""):
    done = subprocess.run(["sh", "-ec", script], input=typed, env=terminal(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_chat_asks_before_it_refunds(models):
    chat = example("README.md", "Your own agent", "sh").splitlines()[-1]
    assert f"approve? [y/n] agent> {REFUNDED}" in shell(chat, typed="Refund order A7\ny\n")
    assert models.default.requests[-1].body["model"] == "gpt-5-mini"


def test_the_ask_command():
    Path("complaint.txt").write_text("It is late.\n")
    Path("receipt.png").write_bytes(b"\x89PNG")
    replies = shell(example("commands.md", "ask", "sh")).splitlines()
    assert replies == ["echo: Where is order A7?", "echo: It is late.", "echo: Is this refundable?"]


def test_curl(server, session):
    script = example("http.md", "The HTTP API", "sh").replace("8088", str(server.port))
    created, answered = shell(script.replace("sess_...", session.id)).replace("}{", "}\n{").splitlines()
    assert (json.loads(created)["state"], json.loads(answered)["text"]) == ("open", "echo: Where is order A7?")


def test_the_tokens_command(server, admin):
    spare = admin.create_token("spare")
    *secrets, revoked = shell(example("approvals.md", "Tokens", "sh").replace("tok_...", spare.id)).splitlines()
    people = []
    for secret in secrets:
        with Client.from_env(token=secret) as person:
            people.append((*(me := person.me()).roles, me.principal, me.tenant))
    assert people == [("ada@example.com", "local"), ("supervisor", "grace", "local"), ("admin", "boss", "acme")]
    assert revoked == f"{spare.id} revoked"


def test_the_settle_command(client):
    script, replies = example("effects.md", "Settling", "sh"), []
    for _ in range(2):
        replies.append(client.ask(client.create_session("support").id, "Wire the money"))
        [unknown] = client.list_inbox(session_id=replies[-1].session_id).items
        script = script.replace("op_...", unknown.id, 1)
    assert shell(script).count(" wire ") == 2
    happened, failed = (client.reply(each.session_id, each.turn.id).text for each in replies)
    assert happened == "Refund 8841" and "Not in the ledger" in failed


def test_a_page_of_another_origin_may_call(shared_server):
    port = free_port()
    script = example("front-ends.md", "In a browser", "sh").replace("8000", str(port))
    (_, _, app, *flags), pages = lines(script)
    with subprocess.Popen(pages, cwd=ROOT, env=terminal()) as serving:
        try:
            until(lambda: answers(f"http://127.0.0.1:{port}/browser.html"))
        finally:
            serving.kill()
    with shared_server(ROOT / app, *flags) as quickstart, httpx.Client(trust_env=False, timeout=90) as http:
        headers = {"Origin": f"http://localhost:{port}", "Authorization": f"Bearer {quickstart.developer_token}"}
        answer = http.post(f"{quickstart.url}/v1/sessions", json={"agent": "support"}, headers=headers)
    assert (answer.status_code, answer.headers["Access-Control-Allow-Origin"]) == (201, headers["Origin"])


def test_the_first_call_and_the_strict_constructor(server, capsys):
    run_example("client.md", "The Python client")
    assert capsys.readouterr().out == "echo: Where is order A7?\n"
    with run_example("client.md", "Connecting", url=server.url, token=server.admin_token)["client"] as client:
        assert client.me().principal == "admin"


def test_deciding(client, session, capsys):
    run_example("client.md", "Asking", client=client, session=session, input=lambda prompt: "y")
    run_example("approvals.md", "Deciding", client=client, session=session)
    refund, refunded, deletion, deleted = capsys.readouterr().out.splitlines()
    assert "4500" in refund and refunded.startswith(REFUNDED)
    assert (deletion.partition("(")[0], deleted) == ("delete_account", "ada is gone")


def test_streaming(client, session, capsys):
    run_example("client.md", "Streaming", client=client, session=session)
    run_example("streams.md", "Streams", client=client, session=session)
    assert capsys.readouterr().out == "echo: Tell me a story" * 2


def test_a_retry_after_a_lost_answer_makes_one_turn(client, session):
    class Lossy(httpx.HTTPTransport):
        lost = False

        def handle_request(self, request):
            response = super().handle_request(request)
            if self.lost:
                return response
            self.lost = True
            response.close()
            raise httpx.ReadError("lost")

    with Client.from_env(transport=Lossy()) as lossy:
        errors = {"TransportError": TransportError, "Unavailable": Unavailable}
        names = run_example("client.md", "Errors and retries", client=lossy, session=session, text="Hi", **errors)
    assert names["reply"].text == "echo: Hi" and len(client.list_turns(session.id).turns) == 1


def test_a_policy_denies_a_tool(admin, monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_TOKEN", admin.create_token("boss", roles=["admin"], tenant=unique_name()).token)
    with run_example("approvals.md", "Policies", Client=Client)["admin"] as boss:
        assert "Policy" in boss.ask(boss.create_session("support").id, "Refund order A7").text


def test_files_go_to_the_model_and_come_from_a_tool(client, session, models):
    Path("receipt.png").write_bytes(b"\x89PNG")
    run_example("artifacts.md", "Giving files to a model", client=client, session=session, Path=Path)
    assert models.default.requests[-1].messages[-1]["content"][1]["image_url"]["url"].startswith("data:image/png")
    client.ask(session.id, "Chart the sales")
    made = {each.media_type: client.read_artifact(each) for each in client.list_session_artifacts(session.id).artifacts}
    assert (made["text/csv"], made["image/png"]) == (b"a,b\n", b"\x89PNG")


def test_a_budget_is_raised_and_its_uncertain_part_settled(client, admin, models):
    session = client.create_session("support", budget=Budget(tokens=10))
    paused = client.ask(session.id, models.script(["No usage.", Finish(usage=False)]).key)
    assert paused.needs == "budget"
    run_example("budgets.md", "Running out", client=client, session=session, Budget=Budget)
    assert client.reply(session.id, paused.turn.id).text == "No usage."
    run_example("budgets.md", "Uncertain usage", admin=admin, session=session)
    budget = client.get_budget(session.id)
    assert (budget.tokens.spent, budget.tokens.reserved, budget.usd.spent) == (1200, 0, 0.01)


def test_steering(client, session, models):
    gate = Gate()
    models.script(lambda request: [gate, obey(request)], key="Plan the trip")
    turn = run_example("sessions.md", "Steering and context", client=client, session=session)["turn"]
    gate.release()
    assert client.reply(session.id, turn.id).text == "echo: Trains only, please"
