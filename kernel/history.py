"""The conversation that a model is shown, and its size."""

from collections.abc import Iterable

from msgspec.structs import replace

from agentruntime.kernel.records import Outcome
from agentruntime.kernel.runtime import Compaction, ModelCall, ToolUse
from agentruntime.kernel.state import Operation, Session
from agentruntime.media import IMAGE_TYPES, may_be_shown
from agentruntime.messages import Attachment, Message
from agentruntime.text import byte_length, clip

FRAMING_BYTES = 16
IMAGE_BYTES = 8192
"""What an image counts as, whatever its size: providers scale images down to fewer tokens than this."""
LABEL_BYTES = 96
"""The line that names any other file, and says why if it cannot be shown."""

UNKNOWN_RESULT = (
    "The Turn ended while this call was under way. Whether it took effect is unknown: do not assume either."
)
SUMMARY_HEADING = "Summary of the earlier conversation:\n"
CLIP_MARK = "\n[clipped to fit the context window]"


def size_bytes(message: Message) -> int:
    """A bound on the message's tokens, since no token is shorter than a byte."""
    size = byte_length(message.text) + FRAMING_BYTES
    for call in message.calls:
        size += byte_length(call.arguments_json) + len(call.name) + 4 * FRAMING_BYTES
    for attachment in message.attachments:
        media_type = attachment.reference.media_type
        if media_type in IMAGE_TYPES:
            size += IMAGE_BYTES
        else:
            size += LABEL_BYTES + len(media_type) + (attachment.reference.size_bytes if may_be_shown(media_type) else 0)
    return size


def user_message(parts: tuple[str | Attachment, ...]) -> Message:
    if len(parts) == 1 and isinstance(parts[0], str):
        return Message("user", parts[0])
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    return Message("user", text, attachments=tuple(part for part in parts if isinstance(part, Attachment)))


def result_message(operation: Operation, outcome: Outcome | None) -> Message | None:
    """What an Operation adds to the history, if anything. Only images among a tool's artifacts go to the model."""
    act = operation.act
    if isinstance(act, ToolUse):
        if outcome is None:
            return Message("tool", UNKNOWN_RESULT, (), act.call.id, act.call.name, True)
        message = Message("tool", outcome.text, (), act.call.id, act.call.name, outcome.disposition != "succeeded")
        if outcome.attachments:
            images = tuple(each for each in outcome.attachments if each.reference.media_type.startswith("image/"))
            return replace(message, attachments=images)
        return message
    if isinstance(act, ModelCall) and outcome and (outcome.disposition == "succeeded" or outcome.interrupted):
        return Message("assistant", outcome.text, outcome.calls, interrupted=outcome.interrupted, opaque=outcome.opaque)
    return None


def append(session: Session, message: Message) -> None:
    session.history.append(message)
    session.history_bytes += size_bytes(message)


def rewrite(session: Session, messages: Iterable[Message]) -> None:
    session.history = list(messages)
    session.history_bytes = sum(map(size_bytes, session.history))
    session.measured_tokens = session.measured_bytes = 0


def correct(session: Session, result: Message) -> None:
    """Put a result that came late in place of the words that said it was unknown."""
    rewrite(session, (result if message.call_id == result.call_id else message for message in session.history))
    if session.turn:
        session.turn.corrected = True


def compact(session: Session, compaction: Compaction) -> None:
    kept = session.history[compaction.count :]
    if compaction.clip_bytes:
        kept = [_clipped(message, compaction.clip_bytes) for message in kept]
    summary = [Message("user", SUMMARY_HEADING + compaction.summary)] if compaction.count else []
    rewrite(session, summary + kept)


def _clipped(message: Message, limit_bytes: int) -> Message:
    if size_bytes(message) <= limit_bytes:
        return message
    calls = tuple(
        replace(call, arguments_json="{}") if byte_length(call.arguments_json) > limit_bytes else call
        for call in message.calls
    )
    text = message.text + (CLIP_MARK if message.attachments else "")
    return replace(message, text=clip(text, limit_bytes, CLIP_MARK), calls=calls, attachments=())


def as_text(messages: list[Message], limit_bytes: int) -> str:
    """The messages as one text, with the longest ones clipped until it fits."""
    lines = [
        f"{message.name or message.role}: {message.text}"
        + "".join(f" [calls {call.name} {call.arguments_json}]" for call in message.calls)
        for message in messages
    ]
    room, share = limit_bytes, limit_bytes
    for index, size in enumerate(sorted(map(byte_length, lines))):
        share = room // (len(lines) - index) - 1
        if size > share:
            break
        room -= size + 1
    return clip("\n".join(clip(line, max(share, 32)) for line in lines), limit_bytes)
