"""A Turn's durable text."""

from agentruntime.kernel.fold import running
from agentruntime.kernel.records import Chunked, Outcome, TextReset
from agentruntime.kernel.transition import Transition
from agentruntime.text import byte_length

PARAGRAPH = "\n\n"


def write(step: Transition, text: str) -> None:
    if text:
        turn = running(step.session)
        step.emit(Chunked(turn.number, turn.chunks + 1, turn.offset, byte_length(text), text))


def write_reply(step: Transition, offset: int, text: str) -> None:
    """Write whatever is new in `text`, which starts `offset` bytes into the model's reply."""
    turn = running(step.session)
    known = turn.offset - turn.reply_offset - offset
    if known >= 0:
        write(step, text.encode()[known:].decode() if known else text)


def reply_so_far(step: Transition) -> str:
    turn = running(step.session)
    return turn.text[turn.reply_offset :].decode()


def end_reply(step: Transition, outcome: Outcome) -> None:
    """Write the rest of the reply whose Outcome was just recorded, or take back the text of one that failed."""
    turn = running(step.session)
    start = turn.offset - turn.reply_offset
    if outcome.disposition != "succeeded":
        # Readers may have seen a lost Attempt's text as deltas, even if none of it became durable.
        if not outcome.interrupted and (
            start or (outcome.disposition == "unknown" and outcome.hint in ("retry", "fallback"))
        ):
            earlier = turn.text[: turn.reply_offset].decode()
            step.emit(TextReset(turn.number))
            write(step, earlier)
    elif outcome.calls or outcome.hint or turn.steering:
        write_reply(step, 0, outcome.text + PARAGRAPH if outcome.text else "")
    elif (size := byte_length(outcome.text) - start) > 0:
        # The final reply is in the log already, so its last chunk points there instead of repeating it.
        step.emit(Chunked(turn.number, turn.chunks + 1, turn.offset, size, "", start))
