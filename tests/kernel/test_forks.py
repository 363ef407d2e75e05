"""A fork must not repeat an effect that its source may have had."""

import pytest

from agentruntime.kernel import commands as c
from agentruntime.kernel.amounts import UNLIMITED
from agentruntime.kernel.forks import inheritance
from tests.kernel.desk import AGENT, Desk, call


def fork_of(source, tree_in_doubt=False):
    fork = Desk()
    fork.commits = []
    fork.restart()
    fork.do(c.Create("tenant", "owner", 1, UNLIMITED, False, inheritance(source.session, AGENT, tree_in_doubt)))
    return fork


@pytest.mark.parametrize(
    ("under_way", "again", "asks"),
    [
        ("pay", "pay", True),
        ("pay", "put", False),
        ("pay", "helper", True),
        ("helper", "helper", True),
        ("look", "look", False),
        ("look", "helper", False),
    ],
)
def test_a_fork_asks_before_a_call_that_could_repeat_an_unfinished_effect(under_way, again, asks):
    source = Desk()
    source.calls(call(under_way))
    assert ("approval.requested" in fork_of(source).calls(call(again))) == asks


def test_a_doubt_in_a_descendant_makes_the_fork_ask_once_before_it_delegates():
    fork = fork_of(Desk(), tree_in_doubt=True)
    assert fork.calls(call("helper")) == "succeeded consumed approval.requested"
    assert fork.approve().endswith("mail(Spawn)")
    fork.cancel()
    assert fork.calls(call("helper")).endswith("mail(Spawn)")
