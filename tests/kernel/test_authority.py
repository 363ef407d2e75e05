"""Policies, Approvals and grants."""

from hashlib import sha256

from agentruntime.contract import PolicyRule
from agentruntime.kernel.authority import DENIED_BY_POLICY, REFUSALS
from agentruntime.kernel.definitions import Authority, Rules
from agentruntime.kernel.jobs import NEVER_STARTED
from tests.kernel.desk import DONE, HOUR_MS, Desk, call, policy

ASKS = "succeeded consumed approval.requested"
PAY = call("pay", needs_approval=True)
WIRE = call("wire", needs_approval=True)


def call_again(desk, again):
    desk.report(DONE)
    return desk.says("", again)


def wired():
    desk = Desk()
    desk.calls(WIRE)
    desk.approve()
    return desk


def test_a_policys_digest_is_that_of_its_canonical_json():
    canonical = (
        b'{"version":"runtime-policy/v1","name":"p","revision":1,"rules":[{"tool_name":"t","decision":"denied"}]}'
    )
    assert Rules.of("p", 1, [PolicyRule("t", "denied")]).digest == f"sha256:{sha256(canonical).hexdigest()}"


def test_a_denied_tool_does_not_run_and_the_turn_goes_on():
    desk = Desk()
    desk.restart(policy(pay="denied"))
    assert desk.calls(PAY) == "succeeded consumed denied consumed attempt -> run(ModelWork)"
    assert desk.results() == [DENIED_BY_POLICY]


def test_the_stricter_of_policy_and_declaration_wins():
    desk = Desk()
    desk.restart(policy(pay="allowed", look="requires_approval"))
    assert desk.calls(PAY, call("look")) == f"{ASKS} approval.requested"


def test_the_commit_and_the_claim_both_check_the_policy_stamp():
    desk = Desk()
    desk.restart(policy(revision=4, look="denied"))
    desk.calls(call("pay"))
    assert desk.step.consulted
    assert desk.jobs[-1].work.stamp == 4
    desk.restart(policy(revision=5, pay="denied"))
    assert desk.report(NEVER_STARTED) == "cancelled_definite denied consumed attempt -> run(ModelWork)"


def test_parallel_approvals_survive_a_restart_and_are_decided_once_in_any_order():
    desk = Desk()
    assert desk.calls(PAY, call("look"), WIRE) == f"{ASKS} attempt approval.requested -> run(look)"
    desk.report(DONE)
    assert desk.session.summary(desk.session.turn).state == "waiting_for_approval"
    desk.restart()
    pay, wire = desk.decisions()
    assert desk.do(wire) == "approval.resolved attempt -> run(wire)"
    assert desk.do(wire) == "refused(conflict)"
    assert desk.do(pay) == "approval.resolved attempt -> run(pay)"


def test_a_denial_becomes_the_result():
    desk = Desk()
    desk.calls(PAY)
    assert desk.do(*desk.decisions(False)) == "approval.resolved denied consumed attempt -> run(ModelWork)"
    assert desk.results() == [REFUSALS["denied"]]


def test_a_decision_that_comes_after_expiry_runs_nothing():
    desk = Desk()
    desk.calls(PAY)
    assert desk.append.due == desk.now + HOUR_MS
    desk.now += HOUR_MS
    assert desk.approve() == "approval.expired denied consumed attempt refused(conflict) -> run(ModelWork)"


def test_a_decision_that_comes_after_a_cancel_runs_nothing():
    desk = Desk()
    desk.calls(PAY)
    late = desk.decisions()
    assert desk.cancel() == "approval.cancelled cancelled_definite consumed turn.cancelled"
    assert desk.do(*late) == "refused(conflict)"


def test_a_revocation_beats_an_approval():
    desk = Desk()
    desk.calls(PAY)
    desk.restart(policy(pay="denied"))
    assert desk.approve() == "approval.resolved denied consumed attempt -> run(ModelWork)"


def test_a_grant_is_used_up_to_its_bound():
    desk = wired()
    assert [call_again(desk, WIRE) for _ in range(3)] == ["succeeded consumed attempt -> run(wire)"] * 2 + [ASKS]


def test_a_grant_is_bound_to_its_arguments():
    assert call_again(wired(), call("wire", '{"input":"b"}', True)) == ASKS


def test_a_grant_is_bound_to_its_policy():
    desk = wired()
    desk.restart(policy(look="denied"))
    assert call_again(desk, WIRE) == ASKS


def test_a_grant_expires():
    desk = wired()
    desk.now += 24 * HOUR_MS
    assert call_again(desk, WIRE) == ASKS


def test_binding_a_grant_to_a_new_epoch_gives_back_no_use():
    desk = wired()
    desk.report(DONE)
    desk.says("", WIRE, WIRE)
    second, third = desk.jobs[-2:]
    desk.report(DONE, third)
    desk.restart()
    assert desk.report(NEVER_STARTED, second) == "cancelled_definite attempt -> run(wire)"
    assert desk.session.find(second.operation).authorized.epoch == desk.writer.epoch
    assert call_again(desk, WIRE) == ASKS


def child():
    parent = Desk(name="parent")
    parent.calls(call("helper"))
    return parent, Desk(spawn=parent.mail[-1])


def test_an_ancestors_policy_governs_a_child():
    _, desk = child()
    desk.restart(policy("parent", pay="denied"))
    assert desk.says("", call("pay")) == "succeeded consumed denied consumed attempt -> run(ModelWork)"


def test_a_childs_approval_shows_on_its_parent():
    parent, desk = child()
    assert desk.says("", PAY) == f"{ASKS} -> mail(ChildWaits)"
    parent.do(desk.mail[-1].command)
    assert parent.session.summary(parent.session.turn).state == "waiting_for_approval"


def test_a_cancel_is_mailed_to_a_child_under_an_id_of_its_own():
    parent, desk = child()
    assert parent.cancel() == "consumed turn.cancelled -> mail(Abort)"
    spawn, abort = parent.mail
    assert spawn.id != abort.id
    assert desk.do(abort.command) == "unknown consumed turn.cancelled session.completed -> stop mail(Report)"


def test_a_child_under_a_pending_cancel_keeps_its_outcome_and_runs_no_call():
    _, desk = child()
    desk.restart(Authority(cancelled=True))
    line = desk.says("", call("pay"))
    assert line == "succeeded consumed cancelled_definite consumed turn.cancelled session.completed -> mail(Report)"
    assert len(desk.results()) == 1
