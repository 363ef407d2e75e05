"""The commands that serve the example apps, and those typed beside them, against a real runtime."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.ecosystem.collector import Collector
from tests.support.conversations import connect, kinds, start
from tests.support.manual import ROOT, example, run_example
from tests.support.server import clean_environment
from tests.support.services import until
from tests.test_examples import payments


@pytest.fixture
def clone(tmp_path):
    """It stands for both the repository's root and the home folder."""
    for folder in ("examples", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.sqlite3"))
    return tmp_path


@pytest.fixture
def serve(shared_server, clone):
    @contextmanager
    def serve(line, **variables):
        """The line's app and variables, on the shared Ray."""
        *assignments, program, command, app = shlex.split(line.replace("=~", f"={clone}"))
        assert (program, command) == ("agentruntime", "serve")
        variables |= dict(each.split("=", 1) for each in assignments)
        with shared_server(clone / app, "--lease-seconds", "4", env=variables | {"WORD_SECONDS": "0"}) as server:
            (clone / ".agentruntime").symlink_to(server.data_dir)
            yield server

    return serve


def shell(folder, script, code=0):
    environment = clean_environment() | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout.strip()


def test_after_kill_9_a_refund_is_paid_once(serve, clone):
    bank = clone / "examples" / "bank.sqlite3"
    with serve(example("examples.md", "Durable Chat", "sh"), BANK_SECONDS="300") as server:
        with connect(server) as client:
            session, turn = start(client, "support", "Refund order B2")
            until(lambda: client.reply(session, turn).needs == "approval", timeout=90)
            [approval] = [
                each.decision.approval_id for each in client.timeline(session, turn).operations if each.decision
            ]
        shell(clone, f"agentruntime approve {approval}", code=1)
        # The reader's pause is for the money to move, which a test waits for instead.
        approving, killing = example("examples.md", "Killing it in mid-refund", "sh").split("sleep 3;")
        assert "B2" in shell(clone, approving.replace("appr_...", approval))
        until(lambda: payments(bank), timeout=120)
        shell(clone, killing)
        assert server.process.wait(timeout=60) == -9
        server.kill()
        server.start()
        with connect(server) as client:
            assert client.reply(session, turn, wait=120).text == "The bank confirms that it refunded $320.00."
        assert payments(bank) == [("B2", 32000)]
        assert "300,000" in shell(clone, f"agentruntime sessions budget {session} --tokens 300,000 --admin")
        assert shell(clone, "agentruntime console").startswith(f"{server.url}/#code=")


def test_a_dossier_is_found_after_a_restart(serve, clone):
    serving, asking, fetching = filter(None, example("examples.md", "Research Dossier", "sh").splitlines())
    with serve(serving) as server:
        document = shell(clone, asking)
        server.kill()
        server.start()
        shell(clone, fetching)
    [saved] = (each.read_text() for each in clone.glob("art_*.md"))
    assert saved.startswith("# Dossier 1") and saved.count("Source: ") == 2 and saved in document


def test_the_workspace_agent_reads_the_folder_that_it_is_given(serve, clone):
    (clone / "notes").mkdir()
    (clone / "notes" / "todo.md").write_text("Buy beans")
    with serve(example("examples.md", "Workspace Agent", "sh")):
        assert "Buy beans" in shell(clone, "agentruntime ask read todo.md")


def test_a_client_calls_the_first_workflow_and_its_turn_is_traced(serve, clone, model_server, monkeypatch):
    (clone / "app.py").write_text(example("workflows.md", "Workflows"))
    with Collector() as collector:
        line = example("tracing.md", "Tracing", "sh").replace("http://localhost:4318", collector.url)
        with serve(line, OPENAI_BASE_URL=model_server.url) as server:
            monkeypatch.setenv("AGENT_RUNTIME_URL", server.url)
            monkeypatch.setenv("AGENT_RUNTIME_TOKEN", server.developer_token)
            names = run_example("workflows.md", "Calling one")
            with names["client"] as client:
                session = names["session"].id
                [turn] = client.list_turns(session).turns
                assert (names["runs"], turn.state) == (0, "running")
                assert "signal.received" in kinds(client, session)
                client.cancel_turn(session, turn.id)
            until(lambda: "invoke_workflow dossier" in [each.name for each in collector.spans], timeout=60)
        collector.shutdown()
