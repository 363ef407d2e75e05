"""A history that outgrows the context window."""

from msgspec.structs import replace

from agentruntime.contract import ArtifactReference
from agentruntime.kernel.agent_loop import MAX_OVERFLOWS
from agentruntime.kernel.history import CLIP_MARK, SUMMARY_HEADING, size_bytes
from agentruntime.kernel.records import Outcome
from agentruntime.messages import Attachment, Message
from tests.kernel.desk import DONE, FAILED, MODEL, Desk, call
from tests.simulator.audit import check_history

SMALL = replace(MODEL, context_window=1000)
OVERFLOW = Outcome("failed_definite", "the request is too long", hint="overflow")


def summarizing():
    desk = Desk(model=SMALL)
    desk.admit("early words " * 100)
    desk.says("", call("look"), call("look"), usage=(700, 5))
    for job in desk.jobs[-2:]:
        desk.report(replace(DONE, text="x" * 100), job)
    assert desk.jobs[-1].work.summary_input_bytes
    return desk


def test_a_summary_replaces_the_start_and_calls_stay_with_their_results():
    desk = summarizing()
    assert desk.says("in short") == "succeeded consumed session.compacted attempt -> run(ModelWork)"
    messages = desk.jobs[-1].work.messages
    assert messages[0].text == SUMMARY_HEADING + "in short"
    assert [message.role for message in messages] == ["user", "assistant", "tool", "tool"]
    assert any(b"early words " * 100 in body for body in desk.commits)


def test_the_turn_goes_on_when_the_summarizer_fails():
    desk = summarizing()
    assert desk.report(FAILED) == "failed_definite consumed session.compacted attempt -> run(ModelWork)"
    assert "early words" in desk.jobs[-1].work.messages[0].text


def test_one_result_that_is_too_large_is_clipped():
    desk = Desk(model=SMALL)
    desk.calls(call("look"))
    desk.report(replace(DONE, text="x" * 50_000))
    desk.says("in short")
    messages = desk.jobs[-1].work.messages
    check_history(messages)
    assert messages[-1].text.endswith(CLIP_MARK)
    assert sum(len(message.text) for message in messages) < 2000


def test_each_overflow_shrinks_the_request_and_they_are_bounded():
    desk = Desk()
    desk.admit("x" * 50_000)
    for _ in range(MAX_OVERFLOWS):
        before = len(desk.jobs[-1].work.messages[0].text)
        assert desk.report(OVERFLOW) == "failed_definite consumed session.compacted attempt -> run(ModelWork)"
        assert len(desk.jobs[-1].work.messages[0].text) < before
    assert desk.report(OVERFLOW) == "failed_definite consumed turn.failed"


def test_an_attachment_counts_for_what_the_model_is_given_of_it():
    def size(media_type):
        reference = ArtifactReference("art_0000000000000000", media_type, 1_000_000, "0" * 64)
        return size_bytes(Message("user", "", attachments=(Attachment(reference),)))

    assert size("application/pdf") < 200 < size("image/png") < 10_000 < 1_000_000 < size("image/svg+xml")
