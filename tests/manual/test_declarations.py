"""The examples that declare tools, Agents and workflows, run on a LocalRuntime."""

import json
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from agentruntime import App, tool, workflow
from agentruntime.testing import LocalRuntime
from tests.ecosystem.stand_ins import call, obedient
from tests.support.manual import run_example

HOUR = timedelta(hours=1)


@pytest.mark.parametrize(
    "name", ["test_a_refund_waits_for_approval_across_a_restart", "test_a_refund_that_nobody_approves_is_not_made"]
)
def test_the_readmes_agent_passes_the_documented_tests(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "app", SimpleNamespace(app=run_example("README.md", "Your own agent")["app"]))
    run_example("testing.md", "Testing an app")[name]()


class Orders(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/orders?id=A7&customer=developer" else 404)
        self.end_headers()
        self.wfile.write(b'{"item": "Kettle"}')


def test_a_tool_uses_what_the_lifespan_opened(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Orders) as orders:
        threading.Thread(target=orders.serve_forever, daemon=True).start()
        monkeypatch.setenv("ORDERS_URL", f"http://127.0.0.1:{orders.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with LocalRuntime(run_example("tools.md", "Tools and Agents")["app"], models=obedient) as runtime:
            found, absent = (runtime.ask("support", call("find_order", order_id=each)).text for each in ("A7", "Z9"))
        orders.shutdown()
    assert (json.loads(found), absent) == ({"item": "Kettle"}, "There is no such order.")


def test_the_first_workflow_publishes_after_its_review():
    with LocalRuntime(run_example("workflows.md", "Workflows")["app"], models=lambda messages: "a note") as runtime:
        reply = runtime.ask("dossier", "Who?\nWhen?")
        runtime.advance(HOUR)
        [approval] = runtime.signal(reply, "review", {"ok": True}).approvals
        assert (runtime.approve(approval).text, runtime.view(reply, "runs")) == ("published 13 characters", 1)


def test_detached_work_reaches_the_state_through_its_handler():
    editor = run_example("workflows.md", "Detached work")["editor"]

    @editor.view
    def everything(state):
        return state

    with LocalRuntime(App(workflows=[editor])) as runtime:
        reply = runtime.ask(editor, "One. Two.")
        assert (reply.text, runtime.view(reply, "everything")) == ("saved", {"draft": "One. Two.", "summary": "One"})


def test_a_migration_takes_up_a_waiting_turn():
    done = []

    @tool
    async def charge(cents: int) -> str:
        done.append("charge")
        return f"{cents} cents"

    @tool
    async def bill(dollars: int) -> str:
        done.append("bill")
        return f"{dollars} dollars"

    @tool
    async def check_stock() -> None:
        done.append("check_stock")

    @workflow
    async def order(ctx) -> str:
        ctx.state["cents"] = 4500
        receipt = await ctx.call(charge, cents=4500)
        await ctx.event("shipped")
        return receipt

    new_order = run_example("workflows.md", "Changing the code", bill=bill, check_stock=check_stock)["order"]

    @new_order.view
    def everything(state):
        return state

    with LocalRuntime(App(workflows=[order])) as runtime:
        waiting = runtime.ask("order", "go")
        runtime.restart(App(workflows=[new_order]))
        assert runtime.view(waiting, "everything") == {"dollars": 45}
        assert runtime.signal(waiting, "shipped").text == "4500 cents"
        assert runtime.signal(runtime.ask("order", "go"), "shipped").text == "45 dollars"
    assert done == ["charge", "check_stock", "bill"]


def test_the_schedule_starts_on_monday_at_nine_in_paris():
    app = run_example("workflows.md", "Schedules", dossier=run_example("workflows.md", "Workflows")["dossier"])["app"]
    with LocalRuntime(app, models=lambda messages: "a note", now=datetime(2030, 1, 1, tzinfo=UTC)) as runtime:
        runtime.advance(timedelta(days=7))
        assert [each.created_at for each in runtime.sessions()] == [datetime(2030, 1, 7, 8, tzinfo=UTC)]
