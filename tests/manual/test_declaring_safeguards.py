"""The manual's examples that declare approvals, reconcilers and budgets, each run in an app."""

from types import SimpleNamespace

import pytest

import agentruntime
from agentruntime import Agent, App, ToolRequest, tool
from agentruntime.testing import LocalRuntime
from tests.support.manual import run_example

PUBLIC = {name: getattr(agentruntime, name) for name in agentruntime.__all__}


def refunding(messages):
    last = messages[-1]
    return last.text if last.role == "tool" else [ToolRequest("refund", {"order_id": "A7", "cents": int(last.text)})]


def test_only_a_large_refund_asks_a_supervisor_who_is_told():
    posts = []

    async def post(text):
        posts.append(text)

    payments = SimpleNamespace(refund=lambda order_id, cents: "paid")
    refund = run_example("approvals.md", "Approvals", payments=payments, **PUBLIC)["refund"]
    support = Agent("support", model="openai:gpt-5", tools=[refund])
    app = run_example("approvals.md", "Being told", support=support, chat=SimpleNamespace(post=post), **PUBLIC)["app"]
    with LocalRuntime(app, models=refunding) as runtime:
        assert runtime.ask("support", "10000").text == "paid"
        assert runtime.ask("support", "10001").needs == "approval"
        assert [item.role for item in runtime.inbox()] == ["supervisor"]
    [told] = posts
    assert told.startswith("refund needs a person (approval): ") and "10001" in told


@pytest.mark.parametrize(("lands", "result"), [(True, "Refund 8841"), (False, "The refund was not made.")])
def test_a_reconciler_finds_what_became_of_a_refund(lands, result):
    ledger = {}

    def refund(order_id, cents, reference):
        ledger[reference] = lands and "Refund 8841"
        raise ConnectionResetError

    payments = SimpleNamespace(refund=refund, find=lambda reference: ledger[reference])
    names = run_example("effects.md", "Reconcilers", payments=payments, **PUBLIC)
    app = App(agents=[Agent("support", model="openai:gpt-5", tools=[names["refund"]])])
    with LocalRuntime(app, models=refunding) as runtime:
        assert result in runtime.ask("support", "100").text
    assert len(ledger) == 1


def test_a_lead_delegates_within_its_budget():
    @tool(read_only=True)
    def search(query: str) -> str:
        return "nothing"

    def lead(messages):
        return messages[-1].text if messages[-1].role == "tool" else [ToolRequest("researcher", {"input": "Look"})]

    app = run_example("budgets.md", "Budgets, sub-agents and scheduling", search=search, **PUBLIC)["app"]
    with LocalRuntime(app, models={"lead": lead, "researcher": lambda messages: "Found it."}) as runtime:
        assert runtime.ask("lead", "Find it").text == "Found it."
