"""What the kernel makes of the RunSteps that a workflow's worker returns."""

from agentruntime.kernel import commands as c
from agentruntime.kernel import journal
from agentruntime.kernel.records import Outcome
from agentruntime.kernel.runtime import AwaitAct, AwaitEvent, Complete, Request, Subscription, Timer, ToolUse
from tests.kernel.desk import DONE, Desk, call

RESUMES = "consumed attempt -> run(SliceWork)"
DETACHED = Complete((Request(ToolUse(call("pay")), detached=True),))


def started(**changes):
    desk = Desk(kind="workflow", model=None, **changes)
    assert desk.admit() == "input.accepted turn.started attempt -> run(SliceWork)"
    return desk


def returns(desk, step):
    return desk.report(Outcome("succeeded", step=step))


def returned(desk):
    return [(entry.step, entry.text) for entry in journal.entries(desk.jobs[-1].work.journal)]


def test_a_timer_fires_once_across_a_restart():
    desk = started()
    returns(desk, AwaitAct((Request(Timer(desk.now + 500), 1),)))
    assert desk.append.due == desk.now + 500
    desk.restart()
    assert desk.wait(499) == ""
    assert desk.wait(1) == f"succeeded {RESUMES}"
    assert desk.wait(1) == ""


def test_a_signal_that_comes_early_is_kept_and_taken_once():
    desk = started()
    desk.do(c.Signal("go", "1"))
    returns(desk, AwaitEvent((Request(Subscription("go"), 1), Request(Subscription("go"), 2))))
    assert returned(desk) == [(1, "1")]


def test_the_journal_holds_results_in_the_order_that_they_came():
    desk = started()
    returns(desk, AwaitAct(tuple(Request(ToolUse(call("look")), step) for step in (1, 2, 3)), trigger="any"))
    first, second, third = desk.jobs[-3:]
    for job in (second, third, first):
        desk.report(DONE, job)
    desk.restart()
    returns(desk, AwaitAct(trigger="any"))
    assert [step for step, _ in returned(desk)] == [2, 3, 1]


def test_detached_work_outlives_its_turn_and_its_result_gets_a_turn_of_its_own():
    desk = started(needs=("detached",))
    assert returns(desk, DETACHED) == "succeeded consumed turn.succeeded attempt -> run(pay)"
    assert desk.report(DONE) == "succeeded consumed input.accepted turn.started attempt -> run(SliceWork)"
    assert desk.jobs[-1].work.entry == "result"


def test_work_cannot_be_detached_without_a_handler():
    assert returns(started(), DETACHED) == "succeeded consumed turn.failed"


def test_code_that_diverged_stalls_the_turn_until_there_is_new_code():
    desk = started()
    assert desk.report(Outcome("failed_definite", "step 1 differs", hint="stalled")) == "failed_definite turn.stalled"
    assert desk.do(c.Wake()) == ""
    assert desk.do(c.Wake(new_code=True)) == "released attempt -> run(SliceWork)"


def test_each_runtime_refuses_what_only_the_other_offers():
    desk = started()
    assert desk.do(c.Steer(desk.session.turn.number, ("left",), "")) == "refused(conflict)"
    assert Desk().do(c.Signal("go", "null")) == "refused(conflict)"
