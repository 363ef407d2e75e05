"""Sessions, Turns, their streams and their steering."""

from msgspec.structs import replace

from agentruntime.kernel import commands as c
from agentruntime.kernel import records as r
from agentruntime.kernel import views
from agentruntime.kernel.definitions import Revision
from agentruntime.kernel.jobs import WORKER_LOST
from tests.kernel.desk import AGENT, DONE, HOUR_MS, Desk, call


def feed(desk, kind):
    items = (item for body in desk.commits for _, item in views.feed(desk.key, r.decode_commit(body)))
    return [item for item in items if type(item).__name__ == kind]


def stream(desk, offset, text):
    job = desk.jobs[-1]
    return desk.do(c.Streamed(job.operation, job.attempt, offset, text))


def test_a_turn_with_a_tool_takes_four_commits():
    desk = Desk()
    assert desk.admit() == "input.accepted turn.started attempt -> run(ModelWork)"
    assert desk.says("", call("look")) == "succeeded consumed attempt -> run(look)"
    assert desk.report(DONE) == "succeeded consumed attempt -> run(ModelWork)"
    assert desk.says("the answer") == "succeeded consumed turn.succeeded"
    [(summary, text)] = desk.step.ended
    assert (text, summary.input_tokens, summary.output_tokens) == ("the answer", 20, 10)
    assert desk.append.due is None
    assert not desk.session.operations


def test_a_session_stays_on_its_revision_until_it_is_upgraded_while_idle():
    desk = Desk()
    desk.revisions[2] = Revision(2, 1, 2, "tenant", 0, replace(AGENT, instructions="newer"))
    desk.admit()
    assert desk.do(c.Upgrade(2)) == "refused(conflict)"
    desk.says("hi")
    assert desk.do(c.Upgrade(2)) == "session.upgraded"
    assert desk.do(c.Upgrade(1)) == "refused(conflict)"
    desk.admit()
    assert [job.revision for job in desk.jobs] == [1, 2]


def test_later_turns_queue_and_each_ending_starts_the_next():
    desk = Desk()
    desk.admit()
    assert [desk.admit() for _ in range(3)] == ["input.accepted turn.queued"] * 3
    assert desk.says("one") == "succeeded consumed turn.succeeded turn.started attempt -> run(ModelWork)"
    refusal = r.Outcome("failed_definite", "no such model")
    assert desk.report(refusal) == "failed_definite consumed turn.failed turn.started attempt -> run(ModelWork)"
    assert desk.cancel() == "unknown consumed turn.cancelled turn.started attempt -> run(ModelWork) stop"
    assert desk.session.turn.position == 4
    assert [event.sequence for event in feed(desk, "Event")] == list(range(1, desk.session.events + 1))


def test_a_turn_ends_only_once():
    desk = Desk()
    desk.admit()
    turn = desk.reply.subject
    desk.cancel()
    assert desk.do(c.CancelTurn(turn)) == "refused(conflict)"
    assert desk.says("too late") == ""


def test_cancelling_a_queued_turn_leaves_the_running_one():
    desk = Desk()
    desk.admit()
    desk.admit()
    assert desk.do(c.CancelTurn(desk.reply.subject)) == "turn.cancelled"
    assert desk.says("hi") == "succeeded consumed turn.succeeded"


def test_a_cancel_in_the_commit_that_records_an_attempt_sends_and_spends_nothing():
    desk = Desk()
    line = desk.do(c.Admit(("hello",)), c.CancelTurn(2))
    assert line == "input.accepted turn.started attempt cancelled_definite cancelled_definite consumed turn.cancelled"
    assert desk.session.account.uncertain.tokens == 0


def test_closing_stops_admission_drains_and_completes():
    desk = Desk()
    desk.admit()
    assert desk.do(c.Close()) == "session.closing"
    assert desk.admit() == desk.do(c.Close()) == "refused(conflict)"
    assert desk.says("bye") == "succeeded consumed turn.succeeded session.completed"


def test_only_a_drained_session_can_be_cancelled():
    desk = Desk()
    desk.admit()
    assert desk.do(c.CancelSession()) == "refused(conflict)"
    desk.says("hi")
    assert desk.do(c.CancelSession()) == "session.cancelled"
    assert desk.admit() == desk.do(c.CancelSession()) == "refused(conflict)"


def test_a_session_that_fails_ends_every_turn():
    desk = Desk()
    desk.admit()
    desk.admit()
    assert desk.do(c.Fail()) == "unknown consumed turn.failed turn.failed session.failed -> stop"


def test_a_turn_fails_at_its_deadline_and_at_its_step_limit():
    desk = Desk(turn_timeout_ms=HOUR_MS, max_steps=1)
    desk.admit()
    assert desk.wait(HOUR_MS - 1) == ""
    assert desk.wait(1) == "unknown consumed turn.failed -> stop"
    desk.calls(call("look"))
    assert desk.report(DONE) == "succeeded consumed turn.failed"


def test_a_model_is_retried_after_the_wait_it_asks_for_and_only_so_often():
    desk = Desk()
    desk.admit()
    busy = r.Outcome("failed_definite", "rate limited", hint="retry", retry_after_ms=9000)
    for _ in range(2):
        assert desk.report(busy) == "failed_definite"
        assert desk.append.due == desk.now + 9000
        assert desk.wait(9000) == "attempt -> run(ModelWork)"
    desk.report(busy)
    assert desk.wait(9000) == "failed_definite consumed turn.failed"
    assert desk.step.ended[0][0].failure.retryable


def test_a_failure_without_words_leaves_a_log_that_can_be_read():
    desk = Desk()
    desk.admit()
    assert desk.report(r.Outcome("failed_definite")) == "failed_definite consumed turn.failed"


def test_chunks_join_up_to_the_reply_whatever_was_repeated_or_lost():
    desk = Desk()
    desk.admit()
    for offset, text in ((0, "é1"), (0, "é12"), (5, "4"), (0, "é")):
        stream(desk, offset, text)
    desk.says("é12345")
    chunks = [(chunk.number, chunk.offset, chunk.text) for chunk in feed(desk, "Chunk")]
    assert chunks == [(1, 0, "é1"), (2, 3, "2"), (3, 4, "345")]


def test_the_text_of_a_lost_attempt_is_taken_back():
    desk = Desk()
    desk.admit()
    stream(desk, 0, "first try")
    assert desk.report(WORKER_LOST) == "unknown textreset attempt -> run(ModelWork)"
    desk.says("second")
    assert (feed(desk, "Chunk")[-1].offset, feed(desk, "Chunk")[-1].text) == (0, "second")


def test_a_cancel_keeps_and_marks_the_text_so_far():
    desk = Desk()
    desk.admit()
    stream(desk, 0, "so far")
    desk.cancel()
    assert desk.reply.text == desk.session.history[-1].text == "so far"
    assert desk.session.history[-1].interrupted


def test_steering_never_comes_between_a_call_and_its_result():
    desk = Desk()
    desk.calls(call("look"))
    assert desk.do(c.Steer(desk.session.turn.number, ("in French",))) == "turn.steered"
    desk.report(DONE)
    assert [message.role for message in desk.jobs[-1].work.messages] == ["user", "assistant", "tool", "user"]
