"""What callers see of the log: Product events, Turns, artifacts and stream text."""

from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256

from agentruntime import contract, extensions
from agentruntime.kernel import ids
from agentruntime.kernel import records as r
from agentruntime.messages import Attachment

TEXT = "text/plain"
FeedItem = contract.Event | extensions.Chunk | extensions.Reset


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def moment_if(milliseconds: int | None) -> datetime | None:
    return moment(milliseconds) if milliseconds else None


def turn(session: int, summary: r.TurnSummary) -> contract.Turn:
    usage = output = None
    if summary.input_tokens is not None or summary.output_tokens is not None:
        usage = contract.ModelUsage(summary.input_tokens, summary.output_tokens)
    if summary.output:
        artifact = ids.encode("art", session, summary.output)
        output = contract.ArtifactReference(artifact, TEXT, summary.output_bytes, summary.output_sha256.hex())
    return contract.Turn(
        ids.encode("turn", session, summary.number),
        ids.encode("inpt", session, summary.number),
        summary.position,
        summary.state,
        moment_if(summary.started_at),
        moment_if(summary.completed_at),
        summary.failure,
        usage,
        output,
    )


def parts(stored: tuple[str | Attachment, ...]) -> list[contract.Part]:
    return [contract.TextPart(p) if isinstance(p, str) else contract.ArtifactPart(p.reference) for p in stored]


def feed(session: int, commit: r.Commit, text: bool = True) -> Iterator[tuple[int, FeedItem]]:
    """A commit's Product events, and with `text` its chunks and resets, each with its record's number."""
    sequence, reply = commit.events, ""
    for number, record in commit.numbered():
        if isinstance(record, r.Visible):
            sequence += 1
            about: int = number if isinstance(record, r.InputAdmitted) else getattr(record, "turn", 0)
            event = contract.Event(
                ids.encode("evt", session, number),
                ids.encode("cur", session, number),
                sequence,
                record.kind,
                ids.encode("sess", session),
                moment(commit.at),
                ids.encode("inpt", session, about) if about else None,
                ids.encode("turn", session, about) if about else None,
            )
            yield number, event
        elif not text:
            continue
        elif isinstance(record, r.OutcomeRecorded):
            reply = record.outcome.text
        elif isinstance(record, r.Chunked):
            piece = record.text or reply.encode()[record.start :].decode()
            yield (
                number,
                extensions.Chunk(ids.encode("turn", session, record.turn), record.number, record.offset, piece),
            )
        elif isinstance(record, r.TextReset):
            yield number, extensions.Reset(ids.encode("turn", session, record.turn))


def events(session: int, commit: r.Commit, after: int = 0) -> list[contract.Event]:
    return [
        item for number, item in feed(session, commit, False) if number > after and isinstance(item, contract.Event)
    ]


def text_file(text: str) -> r.File:
    content = text.encode()
    return r.File(TEXT, len(content), sha256(content).hexdigest(), content)


def file_in(record: r.Record) -> r.File | None:
    """The artifact that a record holds: a stored file, or the text of a result."""
    if isinstance(record, r.ArtifactStored):
        return record.file
    if isinstance(record, r.OutcomeRecorded) and record.resolves and record.outcome.text:
        return text_file(record.outcome.text)
    return None


def reference(session: int, number: int, file: r.File) -> contract.ArtifactReference:
    return contract.ArtifactReference(ids.encode("art", session, number), file.media_type, file.size_bytes, file.sha256)
