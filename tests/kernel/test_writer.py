"""What the Writer promises its host."""

import pytest

from agentruntime.kernel import commands as c
from agentruntime.kernel.state import decode_session
from agentruntime.kernel.writer import CHECKPOINT_AFTER_BYTES, Poisoned
from tests.kernel.desk import DONE, Desk


def admission(desk, key="", **options):
    return c.Submission(desk.key, c.Admit(("hello",)), receipt=c.Receipt(key, 0, "admit_input"), **options)


def test_a_commit_carries_one_receipt_and_a_repeated_key_admits_nothing():
    desk = Desk()
    desk.writer.post(admission(desk, "used"), "first")
    desk.writer.post(admission(desk, "new"), "second")
    proposal = desk.writer.prepare(desk.now, 1)
    assert proposal.append.receipt.id == "used"
    assert desk.writer.reject(proposal, duplicate=True) == [("first", c.Again("duplicate"))]
    desk.restart()
    assert desk.do() == "input.accepted turn.started attempt -> run(ModelWork)"
    assert desk.append.receipt.id == "new"


@pytest.mark.parametrize("caller", [{"tenant": "other"}, {"tenant": "tenant", "principal": "other"}])
def test_someone_elses_session_is_not_found(caller):
    desk = Desk()
    desk.writer.post(admission(desk, **caller), None)
    assert desk.do() == "refused(not_found)"
    assert desk.append is None


def test_without_a_worker_nothing_starts_and_the_session_stays_due():
    desk = Desk()
    desk.worker = 0
    assert desk.admit() == "input.accepted turn.started"
    assert desk.writer.starved
    assert desk.append.due == desk.now
    desk.worker = 1
    assert desk.do() == "attempt -> run(ModelWork)"


def test_a_report_from_beyond_the_head_must_pass_the_fence():
    desk = Desk()
    desk.do(c.Report(50, 51, DONE))
    assert desk.append is not None


def test_a_watcher_is_released_when_its_turn_ended_in_an_ambiguous_commit():
    desk = Desk()
    desk.writer.post(admission(desk, watch=True), "watcher")
    desk.do()
    [job] = desk.jobs
    desk.writer.post(c.Submission(desk.key, c.Report(job.operation, job.attempt, DONE)), "runner")
    proposal = desk.writer.prepare(desk.now, 1)
    desk.commits.append(proposal.append.body)
    desk.writer.reject(proposal)
    desk.restart()
    assert ("watcher", c.Done(0, 2)) in desk.writer.confirm(desk.writer.prepare(desk.now, 1))


def test_a_command_that_breaks_the_kernel_is_dropped_and_its_neighbours_are_kept():
    desk = Desk()
    with pytest.raises(Poisoned) as caught:
        desk.do(c.Admit(("hello",)), c.Upgrade(404))
    assert caught.value.letter.submission.command == c.Upgrade(404)
    desk.restart()
    assert desk.do() == "input.accepted turn.started attempt -> run(ModelWork)"


def test_a_checkpoint_is_offered_once_the_log_has_grown():
    desk = Desk()
    assert desk.writer.checkpoint() is None
    desk.admit("x" * CHECKPOINT_AFTER_BYTES)
    assert decode_session(desk.writer.checkpoint()) == desk.session
    assert desk.writer.checkpoint() is None
