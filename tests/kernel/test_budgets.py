"""Reserve first, settle once, and keep what is uncertain charged."""

from msgspec.structs import replace

from agentruntime.kernel import commands as c
from agentruntime.kernel.amounts import NOTHING, Limits
from agentruntime.kernel.jobs import NEVER_STARTED, WORKER_LOST
from tests.kernel.desk import DONE, MODEL, TOOLS, Desk, call

CAPPED = replace(MODEL, max_output_tokens=100)
HELLO_TOKENS = 21
"""The bound on a request that holds only "hello"."""


def tokens(desk):
    account = desk.session.account
    return account.spent.tokens, account.reserved.tokens, account.uncertain.tokens


def test_the_output_cap_is_lowered_to_what_remains_and_usage_settles_the_reservation():
    desk = Desk(Limits(tokens=500))
    desk.admit()
    assert desk.jobs[-1].work.max_output_tokens == 500 - HELLO_TOKENS
    assert tokens(desk) == (0, 500, 0)
    desk.says("hi", usage=(6, 4))
    assert tokens(desk) == (10, 0, 0)


def test_dollars_cap_the_output_too():
    desk = Desk(Limits(nanodollars=1000), model=replace(MODEL, price=(10.0, 20.0)))
    desk.admit()
    assert desk.jobs[-1].work.max_output_tokens == (1000 - 10 * HELLO_TOKENS) // 20
    desk.says("hi", usage=(6, 4))
    assert desk.session.account.spent.nanodollars == 140


def test_dollars_are_refused_for_a_model_with_no_price():
    assert Desk(Limits(nanodollars=1), unpriced="model").session.head == 0


def test_each_model_attempt_reserves_its_own_and_only_a_definite_word_releases_it():
    desk = Desk(Limits(tokens=500), model=CAPPED)
    desk.admit()
    desk.report(WORKER_LOST)
    assert tokens(desk) == (0, 121, 121)
    desk.report(NEVER_STARTED)
    assert tokens(desk) == (0, 0, 121)


def test_an_admin_settles_uncertain_usage_and_that_resumes_the_turn():
    desk = Desk(Limits(tokens=500))
    desk.admit()
    assert desk.report(WORKER_LOST) == "unknown textreset budget.exhausted"
    assert desk.do(c.SettleUsage(30, None, "admin")) == "budget.settled released attempt -> run(ModelWork)"
    assert tokens(desk) == (30, 470, 0)
    assert desk.do(c.SettleUsage(30, None, "admin")) == "refused(conflict)"


def test_exhaustion_pauses_until_an_authorized_raise():
    desk = Desk(Limits(steps=1), limits=Limits(steps=5))
    desk.calls(call("look"))
    assert desk.report(DONE) == "succeeded consumed budget.exhausted"
    assert desk.do(c.ChangeLimits(Limits(steps=6), "owner", False)) == "refused(invalid_input)"
    assert (
        desk.do(c.ChangeLimits(Limits(steps=6), "admin", True)) == "budget.changed released attempt -> run(ModelWork)"
    )
    assert desk.do(c.ChangeLimits(Limits(steps=3), "admin", True)) == "refused(invalid_input)"


def test_exhaustion_can_fail_the_turn_instead():
    desk = Desk(Limits(tokens=5), fail_when_exhausted=True)
    assert desk.admit() == "input.accepted turn.started budget.exhausted cancelled_definite consumed turn.failed"


def test_a_caller_cannot_ask_for_more_than_the_agents_budget():
    limits = Desk(Limits(tokens=900, steps=2), limits=Limits(tokens=500)).session.account.limits
    assert (limits.tokens, limits.steps) == (500, 2)


def test_a_timeout_is_cut_only_when_no_reservation_can_come_back():
    desk = Desk(Limits(milliseconds=1500))
    assert desk.calls(call("pay"), call("put")) == "succeeded consumed attempt -> run(pay)"
    assert desk.report(replace(DONE, milliseconds=900)) == "succeeded attempt -> run(put)"
    assert desk.jobs[-1].timeout_ms == 1500 - 10 - 900


def test_a_reconciler_runs_and_charges_nothing_when_the_budget_is_spent():
    desk = Desk(Limits(milliseconds=500))
    desk.calls(call("ship"))
    desk.now += 5000
    assert desk.report(WORKER_LOST) == "unknown reconcile -> run(ship)"
    desk.report(DONE)
    assert desk.session.account.left("milliseconds") == 0


def test_depth_is_bounded():
    parent = Desk(Limits(depth=1))
    parent.calls(call("helper"))
    child = Desk(spawn=parent.mail[-1])
    assert child.says("", call("helper")) == "succeeded consumed failed_definite consumed attempt -> run(ModelWork)"


def test_five_children_under_a_budget_that_fits_two():
    parent = Desk(Limits(tokens=1100), tools={"helper": replace(TOOLS["helper"], limits=Limits(tokens=500))})
    assert parent.calls(*[call("helper")] * 5) == "succeeded consumed attempt attempt -> mail(Spawn) mail(Spawn)"
    assert tokens(parent) == (15, 1000, 0)

    def child(index):
        return Desk(spawn=parent.mail[index], model=CAPPED)

    dies = child(0)
    dies.report(WORKER_LOST)
    dies.says("second try")
    assert parent.do(dies.mail[-1].command) == "succeeded"
    assert parent.do(dies.mail[-1].command) == ""
    assert tokens(parent) == (30, 500, 117)

    silent = child(1)
    silent.says("no usage", usage=(None, None))
    assert parent.do(silent.mail[-1].command) == "succeeded attempt -> mail(Spawn)"
    assert tokens(parent) == (30, 500, 234)

    for index in (2, 3, 4):
        honest = child(index)
        honest.says("done")
        parent.do(honest.mail[-1].command)
    parent.says("all five")
    assert tokens(parent) == (90, 0, 234)
    assert parent.session.account.reserved == NOTHING
    assert parent.results() == ["second try", "no usage", "done", "done", "done"]


def test_a_result_that_is_corrected_during_a_model_call_is_reserved_for_in_the_next():
    desk = Desk(model=CAPPED)
    desk.calls(call("pay"))
    payment = desk.jobs[-1]
    desk.cancel()
    desk.admit()
    desk.report(replace(DONE, text="x" * 5000), payment)
    desk.says("hi")
    desk.admit()
    assert desk.session.account.reserved.tokens > 5000
