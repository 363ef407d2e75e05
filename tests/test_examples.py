"""The example apps, each in this process."""

import importlib
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from agentruntime import ToolContext, ToolError, ToolRequest
from agentruntime.testing import LocalRuntime

EXAMPLES = Path(__file__).parents[1] / "examples"
QUESTIONS = " What does daylight saving do to a cron schedule?\r\n\r\nxyzzy plugh\r\n"


@pytest.fixture
def example(monkeypatch):
    """Import an example afresh, on its script, with these variables."""

    def load(name, **variables):
        monkeypatch.syspath_prepend(EXAMPLES)
        for variable, value in {"OPENAI_API_KEY": "", "OPENAI_BASE_URL": "", "WORD_SECONDS": 0, **variables}.items():
            monkeypatch.setenv(variable, str(value))
        sys.modules.pop(name, None)
        return importlib.import_module(name)

    return load


def payments(bank):
    with closing(sqlite3.connect(bank)) as connection:
        return connection.execute("select order_id, cents from refunds where cents order by 1").fetchall()


def test_the_quickstart_asks_before_it_refunds(example):
    with LocalRuntime(example("quickstart").app) as runtime:
        [approval] = runtime.ask("support", "refund order b2").approvals
        assert "Refunded 32000 cents" in runtime.approve(approval).text


def test_only_a_large_refund_needs_a_supervisor_and_none_is_paid_twice(example, tmp_path):
    with LocalRuntime(example("durable_chat", BANK=tmp_path / "bank", BANK_SECONDS=0).app) as runtime:
        assert runtime.ask("support", "refund a7, please").text == "Refunded $45.00."
        assert "already" in runtime.ask("support", "Refund A7").text
        assert "| Kettle | $45.00 | $45.00 |" in runtime.ask("support", "Where is A7?").text
        assert runtime.ask("support", "Refund Z9").text == "There is no order Z9."
        [approval] = runtime.ask("support", "Refund B2").approvals
        assert [item.role for item in runtime.inbox()] == ["supervisor"]
        runtime.deny(approval)
    assert payments(tmp_path / "bank") == [("A7", 4500)]


def test_a_refund_that_was_found_not_to_have_happened_cannot_land_late(example, tmp_path):
    shop = example("durable_chat", BANK=tmp_path / "bank", BANK_SECONDS=0)
    context = ToolContext("op_late", "local", "developer", "sess")
    with pytest.raises(ToolError, match="never got"):
        shop.find_refund(context)
    with pytest.raises(ToolError):
        shop.refund("A7", 4500, context)
    assert payments(tmp_path / "bank") == []


def test_a_dossier_quotes_the_manual_and_outlives_a_researcher_that_overspends(example):
    app = example("research_dossier").app
    with LocalRuntime(app, forgetful=True) as runtime:
        first = runtime.ask("dossier", QUESTIONS)
        passage, source = re.search(r"\n\n(.+)\n\nSource: `(.+)`", first.text.partition("schedule?")[2], re.S).groups()
        assert "daylight" in passage.lower() and passage[:40] in (EXAMPLES.parent / "docs" / source).read_text()
        assert first.text.endswith("## xyzzy plugh\n\nNo document mentions that.")
        runtime.restart()
        assert runtime.ask(first, "What is a slice?").text.startswith("# Dossier 2")
        assert "from 1 to 10" in runtime.ask(first, "why?\n" * 11).turn.failure.message
    with LocalRuntime(app, models=lambda messages: [ToolRequest("search", {"query": "budget"})]) as runtime:
        assert "Unanswered" in runtime.ask("dossier", "Will it ever stop?").text


@pytest.fixture
def workspace(example, tmp_path):
    root = tmp_path / "workspace"
    root.mkdir()
    (root / "todo.md").write_text("descale\n")
    (root / ".env").write_text("hidden")
    (tmp_path / "outside.txt").write_text("not for the agent")
    (root / "link.txt").symlink_to(tmp_path / "outside.txt")
    with LocalRuntime(example("workspace_agent", WORKSPACE=root).app) as runtime:
        yield runtime, root


def test_the_workspace_agent_reads_freely_and_writes_with_approval(workspace):
    runtime, root = workspace
    assert "link.txt\ntodo.md" in runtime.ask("workspace", "list").text
    assert "descale" in runtime.ask("workspace", "Read todo.md ").text
    assert "No such file" in runtime.ask("workspace", "read absent.md").text
    runtime.deny(runtime.ask("workspace", "write todo.md: nothing").approvals[0])
    assert (root / "todo.md").read_text() == "descale\n"
    [approval] = runtime.ask("workspace", "write notes/new.md: Buy beans").approvals
    assert "Buy beans" in runtime.inbox()[0].summary and not (root / "notes").exists()
    runtime.approve(approval)
    assert [(each.name, each.read_text()) for each in (root / "notes").iterdir()] == [("new.md", "Buy beans\n")]


@pytest.mark.parametrize("path", ["../outside.txt", "{outside}", "link.txt", ".env"])
def test_the_workspace_agent_stays_in_its_folder(workspace, path):
    runtime, root = workspace
    outside = root.parent / "outside.txt"
    path = path.format(outside=outside)
    assert "outside the workspace" in runtime.ask("workspace", f"read {path}").text
    [approval] = runtime.ask("workspace", f"write {path}: changed").approvals
    assert "outside the workspace" in runtime.approve(approval).text
    assert (outside.read_text(), (root / ".env").read_text()) == ("not for the agent", "hidden")
