"""Mistakes in an app's own code are named, and cost no more than their own call."""

import sys
from typing import Annotated

import pytest
from pydantic import AfterValidator

from agentruntime import Agent, App, ApprovalRule, DefinitionError, FunctionModel, OpenAIModel, Schedule, tool
from agentruntime.testing import LocalRuntime
from tests.ecosystem.stand_ins import call, obedient

helper = Agent("helper", model=obedient)


async def returning():
    return "deps"


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: tool("refund"), "give options by name"),
        (lambda: ApprovalRule(when=True), "when is a function"),
        (lambda: Agent("a", model=obedient, max_steps="5"), "max_steps must be from 1"),
        (lambda: helper.as_tool(budget=5), "helper's budget must be a Budget"),
        (lambda: Schedule(helper, cron="@daily", budget=5), "Schedule helper's budget must be a Budget"),
        (lambda: Schedule(helper, cron="@daily", principal="Ada Lovelace"), "which no token could have"),
        (lambda: OpenAIModel("a", price=(1, 2)), "price is a Price"),
        (lambda: OpenAIModel("a", timeout=0), "positive timedelta or number of seconds"),
        (lambda: App(lifespan=returning), "must yield"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused_with_its_cause(declare, message):
    with pytest.raises(DefinitionError, match=message):
        declare()


def answer(text, **declared):
    with LocalRuntime(App(agents=[Agent("a", **{"model": obedient} | declared)])) as runtime:
        reply = runtime.ask("a", text)
        return reply.text if reply.status == "succeeded" else reply.explanation


def test_code_that_exits_fails_its_own_call_and_not_the_worker():
    guarded = tool(returning, approval=ApprovalRule(when=lambda: sys.exit()))
    assert "raised SystemExit" in answer(call("returning"), tools=[guarded])
    assert "raised SystemExit" in answer("Hello", instructions=lambda ctx: sys.exit())
    output = Annotated[str, AfterValidator(lambda value: sys.exit())]
    assert "did not fit" in answer("Hello", model=FunctionModel(lambda messages: '"text"'), output=output)


def test_a_result_may_have_keys_that_are_not_text():
    assert answer(call("grid"), tools=[tool(lambda: {(1, 2): 3, 4: 5}, name="grid")]) == '{"1,2":3,"4":5}'
