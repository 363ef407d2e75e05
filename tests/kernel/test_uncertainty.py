"""An Operation's stages, and the rule that uncertainty is never rounded off."""

import pytest
from msgspec.structs import replace

from agentruntime.kernel import commands as c
from agentruntime.kernel import fold
from agentruntime.kernel import records as r
from agentruntime.kernel.authority import CANCEL_WAIT_MS
from agentruntime.kernel.definitions import Authority, Contract
from agentruntime.kernel.history import UNKNOWN_RESULT
from agentruntime.kernel.jobs import NEVER_STARTED, WORKER_LOST
from agentruntime.kernel.operations import NOT_RUN
from agentruntime.kernel.state import Session
from tests.kernel.desk import AGENT, DONE, FAILED, HOUR_MS, TOOLS, Desk, call, policy

RESUMES = "consumed attempt -> run(ModelWork)"


def in_doubt(tool="pay"):
    desk = Desk()
    desk.calls(call(tool))
    job = desk.jobs[-1]
    desk.report(WORKER_LOST)
    return desk, job


def test_the_seven_stages_are_projections_of_the_records():
    desk = Desk()
    desk.calls(call("pay", needs_approval=True))
    desk.approve()
    job = desk.jobs[-1]
    desk.do(c.Started(job.operation, job.attempt))
    desk.report(WORKER_LOST)
    desk.settle(job)
    session, stages = Session(desk.key), []
    for record in (record for body in desk.commits for record in r.decode_commit(body).records):
        fold.apply(session, record)
        if operation := session.find(job.operation):
            stages.append(operation.stage)
    expected = ["pending", "awaiting_grant", "authorized", "attempt_recorded", "dispatched", "unknown", "resolved"]
    assert list(dict.fromkeys(stages)) == expected


def test_a_slow_attempt_is_not_a_dead_one():
    desk = Desk()
    desk.calls(call("pay"))
    desk.restart()
    assert desk.wait(50 * HOUR_MS) == ""
    assert desk.report(DONE) == f"succeeded {RESUMES}"


def test_a_voided_attempt_is_safe_to_send_again():
    desk = Desk()
    desk.calls(call("pay"))
    assert desk.jobs[-1].consequential
    assert desk.report(NEVER_STARTED) == "cancelled_definite attempt -> run(pay)"


def test_a_lost_attempt_with_no_retry_promise_waits_for_a_person():
    desk = Desk()
    desk.calls(call("pay"))
    assert desk.report(WORKER_LOST) == "unknown operation.unknown"
    assert [(matter.need, matter.open) for matter in desk.append.matters()] == [("unknown", True)]
    assert desk.wait(HOUR_MS) == ""
    job = desk.jobs[-1]
    assert desk.settle(job) == f"succeeded operation.settled {RESUMES}"
    assert [matter.open for matter in desk.append.matters()] == [False]
    assert desk.settle(job) == "refused(conflict)"


def test_a_running_call_cannot_be_settled():
    desk = Desk()
    desk.calls(call("pay"))
    assert desk.settle(desk.jobs[-1]) == "refused(conflict)"


def test_a_late_outcome_settles_an_unknown_and_is_consumed_once():
    desk, job = in_doubt()
    assert desk.report(DONE, job) == f"succeeded {RESUMES}"
    assert desk.report(DONE, job) == ""
    assert desk.results() == ["done"]


def test_late_word_that_it_never_started_lifts_the_doubt():
    desk, job = in_doubt()
    assert desk.report(NEVER_STARTED, job) == "cancelled_definite released attempt -> run(pay)"


@pytest.mark.parametrize(("finding", "late"), [(False, DONE), (True, FAILED)])
def test_an_outcome_that_contradicts_a_finding_is_kept_and_goes_to_a_person(finding, late):
    desk, job = in_doubt()
    desk.settle(job, finding)
    assert desk.report(late, job) == f"operation.conflicted {late.disposition}"
    assert desk.session.find(job.operation).stage == "unknown"
    assert desk.settle(job, not finding) == f"{late.disposition} operation.settled"
    assert [message.failed for message in desk.session.history if message.role == "tool"] == [finding]


def test_an_outcome_that_agrees_with_a_finding_is_only_kept():
    desk, job = in_doubt()
    desk.settle(job)
    assert desk.report(DONE, job) == "succeeded"


def test_a_reconcilers_no_counts_only_once_the_worker_has_ended():
    desk, job = in_doubt("ship")
    assert desk.jobs[-1].work.reconciles == (job.attempt,)
    assert not desk.jobs[-1].consequential
    assert desk.report(FAILED) == "failed_definite"
    assert desk.wait(1000) == "reconcile -> run(ship)"
    assert desk.report(replace(FAILED, ended=True)) == f"failed_definite {RESUMES}"


def test_a_reconcilers_yes_counts_at_once():
    desk, _ = in_doubt("ship")
    assert desk.report(DONE) == f"succeeded {RESUMES}"


def test_a_reconciler_that_cannot_tell_leaves_it_to_a_person():
    desk, _ = in_doubt("ship")
    desk.report(WORKER_LOST)
    desk.wait(HOUR_MS)
    desk.report(WORKER_LOST)
    assert desk.wait(HOUR_MS) == "operation.unknown"


def test_a_deduplicated_call_is_sent_again_under_its_id_and_only_within_the_horizon():
    desk, first = in_doubt("put")
    second = desk.jobs[-1]
    assert second.attempt != first.attempt
    assert second.operation == first.operation
    assert second.work.not_after == first.work.not_after == desk.now + HOUR_MS
    desk.now += HOUR_MS
    desk.report(NEVER_STARTED)
    assert desk.wait(HOUR_MS) == "operation.unknown"


def test_an_operation_fails_definitely_only_when_each_attempt_has():
    desk, first = in_doubt("put")
    assert desk.report(FAILED) == "failed_definite"
    assert desk.wait(1000) == "operation.unknown"
    assert desk.report(FAILED, first) == f"failed_definite {RESUMES}"


def test_every_outcome_is_kept_and_one_is_consumed():
    desk, first = in_doubt("put")
    second = desk.jobs[-1]
    assert desk.report(replace(DONE, text="first"), first) == f"succeeded {RESUMES}"
    assert desk.report(replace(DONE, text="second"), second) == "succeeded"
    assert desk.results() == ["first"]


def test_a_read_only_call_is_retried_and_then_fails_without_doubt():
    desk, _ = in_doubt("look")
    desk.report(WORKER_LOST)
    assert desk.wait(1000) == f"failed_definite {RESUMES}"


def test_recovery_follows_the_recorded_contract_and_not_newer_code():
    desk = Desk()
    desk.calls(call("pay"))
    newer = replace(AGENT, tools={"pay": replace(TOOLS["pay"], contract=Contract("none", 5))})
    desk.revisions[1] = replace(desk.revisions[1], definition=newer)
    desk.restart()
    assert desk.report(WORKER_LOST) == "unknown operation.unknown"


def test_a_revocation_does_not_turn_a_doubt_into_a_denial():
    desk = Desk()
    desk.calls(call("put"))
    desk.restart(policy(put="denied"))
    assert desk.report(WORKER_LOST) == "unknown operation.unknown"


def test_a_tool_in_doubt_needs_an_approval_until_that_is_settled():
    desk, job = in_doubt()
    desk.cancel()
    assert desk.calls(call("pay"), call("put")) == "succeeded consumed approval.requested attempt -> run(put)"
    assert "may have taken effect" in desk.append.matters()[0].summary
    desk.cancel()
    desk.settle(job)
    assert desk.calls(call("pay")) == "succeeded consumed attempt -> run(pay)"


def test_a_doubt_elsewhere_in_the_tree_needs_an_approval_and_is_then_left_to_the_store():
    desk = Desk()
    desk.restart(Authority(doubts=frozenset({"pay"})))
    assert desk.calls(call("pay")) == "succeeded consumed approval.requested"
    desk.cancel()
    desk.calls(call("pay"))
    assert desk.step.unapproved == ["pay"]


def test_an_effect_waits_while_a_cancel_is_on_its_way_in_its_tree():
    desk = Desk()
    desk.restart(Authority(cancelling=True))
    assert desk.calls(call("pay"), call("look")) == "succeeded consumed attempt -> run(look)"
    assert desk.step.due == desk.now + CANCEL_WAIT_MS
    desk.restart(Authority(doubts=frozenset({"pay"})))
    assert desk.wait(CANCEL_WAIT_MS) == "approval.requested"


def test_a_late_outcome_withdraws_the_approval_of_a_repeat():
    desk = Desk()
    desk.calls(call("put"))
    desk.restart(policy(put="requires_approval"))
    assert desk.report(WORKER_LOST) == "unknown approval.requested"
    assert desk.report(DONE) == f"approval.cancelled succeeded {RESUMES}"


@pytest.mark.parametrize(("word", "result"), [(DONE, "done"), (NEVER_STARTED, NOT_RUN), (WORKER_LOST, UNKNOWN_RESULT)])
def test_a_cancel_leaves_a_running_call_unknown_until_its_worker_speaks(word, result):
    desk = Desk()
    desk.calls(call("pay"))
    assert desk.cancel() == "consumed turn.cancelled -> void stop"
    assert desk.results() == [UNKNOWN_RESULT]
    assert "run(" not in desk.report(word)
    assert desk.results() == [result]
