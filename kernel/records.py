"""The log's records: the stored format.

A record's number is its place in its Session's log, from 1. Turns, Operations, Attempts, Approvals and artifacts are
known by the number of the record that made them. Times are milliseconds since 1970. Records are encoded by tag and
position, so never reuse a tag, and add fields only at the end, with defaults.
"""

from typing import ClassVar, Literal

import msgspec

from agentruntime.contract import ApprovalState, Failure, SessionState, TurnState
from agentruntime.extensions import Disposition, Need
from agentruntime.kernel.amounts import NOTHING, Amount, Limits
from agentruntime.kernel.definitions import ApprovalSpec, Contract
from agentruntime.kernel.runtime import Change, Request, RunStep, Trigger
from agentruntime.messages import Attachment, Call, Message, Stored
from agentruntime.text import clip


class File(Stored):
    """An artifact's content is here if it is small, and else in object storage under its digest."""

    media_type: str
    size_bytes: int
    sha256: str
    content: bytes | None = None


Hint = Literal["", "retry", "overflow", "stalled", "invalid_output", "fallback"]


class Outcome(Stored):
    """What became of an Attempt. `cancelled_definite` means that it never started and never will."""

    disposition: Disposition
    text: str = ""
    """The reply or the result, or what the model should read of a failure."""
    milliseconds: int = 0
    calls: tuple[Call, ...] = ()
    input_tokens: int | None = None
    output_tokens: int | None = None
    evidence: str = ""
    """How this is known, in words that are safe to show."""
    hint: Hint = ""
    ended: bool = False
    """The Attempt, or each one that a reconciler was asked about, can provably do nothing more."""
    retry_after_ms: int = 0
    files: tuple[File, ...] = ()
    """Artifacts to keep. They are recorded on their own, and become `attachments`."""
    attachments: tuple[Attachment, ...] = ()
    interrupted: bool = False
    opaque: dict[str, object] | None = None
    instructions: str = ""
    """Dynamic instructions, on the first model call of a Turn."""
    step: RunStep | None = None
    spent: Amount = NOTHING
    uncertain: Amount = NOTHING
    depth: int = 0
    """With `spent` and `uncertain`, a child Session's account."""
    clipped: bool = False
    """`text` is a preview, and the first attachments hold the whole result."""

    @property
    def complaint(self) -> str:
        """What went wrong, as a Failure's message. The log could not be read back with an empty or a long one."""
        return clip(self.text or self.evidence or "no reason was given", 1024)


class Parent(Stored):
    """Where a child Session sits in its tree."""

    lineage: tuple[int, ...]
    """Its ancestors' keys, root first."""
    governors: tuple[str, ...]
    """Their Agents' names, whose Policies govern it too."""
    operation: int
    attempt: int


class Inheritance(Stored):
    """What a fork takes from its source."""

    history: list[Message]
    values: dict[str, str]
    doubts: tuple[str, ...]


class TurnSummary(Stored):
    number: int
    position: int
    state: TurnState
    started_at: int = 0
    completed_at: int = 0
    output: int = 0
    """The record whose text is the Turn's output."""
    output_bytes: int = 0
    output_sha256: bytes = b""
    input_tokens: int | None = None
    output_tokens: int | None = None
    failure: Failure | None = None
    typed: bool = False


class Grant(Stored):
    """An Approval's leave to run one tool with exactly these arguments, under this revision and these Policies."""

    approval: int
    fingerprint: str
    basis: str
    expires_at: int
    maximum_uses: int
    uses: int = 0


class Visible(Stored):
    """A record that callers see as a Product event of this `kind`."""

    kind: ClassVar[str]


class Created(Visible, tag=1):
    kind = "session.created"
    tenant: str
    principal: str
    agent: int
    revision: int
    workflow: bool
    limits: Limits
    parent: Parent | None = None
    inheritance: Inheritance | None = None


class InputAdmitted(Visible, tag=2):
    kind = "input.accepted"
    parts: tuple[str | Attachment, ...]
    context_json: str = ""
    entry: str = ""
    """Empty for the main entry, and "result" for the handler of a detached Operation."""
    max_output_tokens: int = 0
    """The caller's cap on each of the Turn's replies, or 0."""


class TurnQueued(Visible, tag=3):
    kind = "turn.queued"
    turn: int


class TurnStarted(Visible, tag=4):
    kind = "turn.started"
    turn: int


class TurnEnded(Visible, tag=5):
    summary: TurnSummary

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"turn.{self.summary.state}"

    @property
    def turn(self) -> int:
        return self.summary.number


class StatusChanged(Visible, tag=6):
    status: SessionState

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"session.{self.status}"


class Suspended(Stored, tag=7):
    """The running Turn's new continuation, and what its step changed."""

    trigger: Trigger
    checkpoint: tuple[int, ...] = ()
    change: Change | None = None


class Consumed(Stored, tag=8):
    """The continuation is spent, and these Operations' results enter the history or the journal, in this order."""

    operations: tuple[int, ...]


class Proposed(Stored, tag=9):
    turn: int
    request: Request


class Authorized(Stored, tag=10):
    operation: int
    epoch: int
    basis: str = ""
    """The digests of the Policy revisions that were consulted."""
    grant: Grant | None = None


class AttemptRecorded(Stored, tag=11):
    operation: int
    epoch: int
    worker: int
    """The runner that is given it, or 0 for a child Session."""
    contract: Contract
    reserved: Amount = NOTHING
    reconciles: bool = False
    child: int = 0
    fallback: int = 0
    """For a model call, how many fallbacks along from the Agent's own model it goes."""


class Dispatched(Stored, tag=12):
    """A runner was seen to have started the Attempt."""

    operation: int
    attempt: int


class OutcomeRecorded(Stored, tag=13):
    """`attempt` is 0 for a finding of the kernel's own or of a person's."""

    operation: int
    attempt: int
    outcome: Outcome
    resolves: bool = False
    spent: Amount = NOTHING
    uncertain: Amount = NOTHING
    """With `spent`, what takes the place of the Attempt's reservation."""
    retry_at: int = 0
    by: str = ""


class ApprovalRequested(Visible, tag=14):
    kind = "approval.requested"
    turn: int
    operation: int
    terms: ApprovalSpec
    basis: str
    policy_digest: str
    expires_at: int
    covers_doubt: bool = False


class ApprovalResolved(Visible, tag=15):
    turn: int
    operation: int
    state: ApprovalState
    by: str = ""

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"approval.{'resolved' if self.by else self.state}"


class Held(Visible, tag=16):
    """An Operation can go no further without a person."""

    turn: int
    operation: int
    need: Literal["unknown", "conflict", "budget", "stalled"]
    reason: str = ""

    @property
    def kind(self) -> str:  # type: ignore[override]
        return _HELD_KINDS[self.need]


_HELD_KINDS = {
    "unknown": "operation.unknown",
    "conflict": "operation.conflicted",
    "budget": "budget.exhausted",
    "stalled": "turn.stalled",
}


class Released(Stored, tag=17):
    """An Operation that was held for budget, for code or for a doubt that has gone may try again."""

    operation: int


class ChildNeeds(Stored, tag=18):
    operation: int
    version: int
    need: Need | None = None


class ParentTold(Stored, tag=19):
    need: Need | None = None
    final: bool = False


class Chunked(Stored, tag=20):
    """Durable stream text: `text`, or else the Outcome just before this record, from its byte `start`."""

    turn: int
    number: int
    offset: int
    size_bytes: int
    text: str = ""
    start: int = 0


class TextReset(Stored, tag=21):
    turn: int


class ArtifactStored(Stored, tag=22):
    file: File


class Steered(Visible, tag=23):
    kind = "turn.steered"
    turn: int
    parts: tuple[str | Attachment, ...]
    context_json: str = ""
    """A successor to the Turn's context, if not empty."""


class SignalReceived(Visible, tag=24):
    kind = "signal.received"
    name: str
    payload_json: str


class SignalTaken(Stored, tag=25):
    index: int


class LimitsChanged(Visible, tag=26):
    kind = "budget.changed"
    limits: Limits
    by: str


class UsageSettled(Visible, tag=27):
    kind = "budget.settled"
    released: Amount
    spent: Amount
    by: str


class Upgraded(Visible, tag=28):
    kind = "session.upgraded"
    revision: int


class Noted(Visible, tag=29):
    """A Product event that changes nothing."""

    name: str
    turn: int

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.name


Record = (
    Created
    | InputAdmitted
    | TurnQueued
    | TurnStarted
    | TurnEnded
    | StatusChanged
    | Suspended
    | Consumed
    | Proposed
    | Authorized
    | AttemptRecorded
    | Dispatched
    | OutcomeRecorded
    | ApprovalRequested
    | ApprovalResolved
    | Held
    | Released
    | ChildNeeds
    | ParentTold
    | Chunked
    | TextReset
    | ArtifactStored
    | Steered
    | SignalReceived
    | SignalTaken
    | LimitsChanged
    | UsageSettled
    | Upgraded
    | Noted
)


class Commit(Stored):
    """One row of the log."""

    after: int
    """The head that it follows."""
    events: int
    """How many Product events came before it."""
    at: int
    records: list[Record]

    @property
    def head(self) -> int:
        return self.after + len(self.records)

    def numbered(self) -> "enumerate[Record]":
        return enumerate(self.records, self.after + 1)


encode = msgspec.msgpack.Encoder().encode
decode_commit = msgspec.msgpack.Decoder(Commit).decode
