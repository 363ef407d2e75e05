"""A Session's state: what the fold of its log gives, and all that a checkpoint holds."""

from typing import Literal

import msgspec

from agentruntime.contract import ApprovalState, SessionState
from agentruntime.extensions import Disposition, Need, Stage
from agentruntime.kernel.amounts import Account
from agentruntime.kernel.records import (
    ApprovalRequested,
    AttemptRecorded,
    Authorized,
    Grant,
    InputAdmitted,
    Outcome,
    Parent,
    SignalReceived,
    TurnSummary,
)
from agentruntime.kernel.runtime import Act, ToolUse, Trigger
from agentruntime.messages import Message, Stored


class Attempt(Stored):
    number: int
    at: int
    record: AttemptRecorded
    disposition: Disposition | None = None
    started: bool = False
    ended: bool = False


class Approval(Stored):
    number: int
    at: int
    request: ApprovalRequested
    state: ApprovalState = "pending"
    by: str = ""
    decided_at: int = 0


class Operation(Stored):
    number: int
    at: int
    turn: int
    act: Act
    step: int
    detached: bool
    attempts: list[Attempt]
    result: Outcome | None = None
    result_record: int = 0
    resolved_at: int = 0
    consumed: bool = False
    retry_at: int = 0
    authorized: Authorized | None = None
    approval: Approval | None = None
    held: Literal["", "unknown", "conflict", "budget", "stalled"] = ""
    reason: str = ""
    child_need: Need | None = None
    child_version: int = 0
    values_version: int = 0
    """The version of the application's state when it was requested."""
    context_json: str = ""
    setback: Outcome | None = None
    """The latest Outcome that did not resolve it."""

    @property
    def name(self) -> str:
        return self.act.call.name if isinstance(self.act, ToolUse) else ""

    @property
    def open_attempt(self) -> Attempt | None:
        """At most one Attempt is under way at a time: the last."""
        return self.attempts[-1] if self.attempts and self.attempts[-1].disposition is None else None

    def unaccounted(self) -> list[Attempt]:
        """The consequential Attempts that may have taken effect, for all that their workers have said."""
        return [
            attempt
            for attempt in self.attempts
            if attempt.record.contract.consequential
            and not attempt.record.reconciles
            and (attempt.disposition == "unknown" or (attempt.disposition is None and self.consumed))
        ]

    @property
    def in_doubt(self) -> bool:
        return self.held == "conflict" or (self.result is None and bool(self.unaccounted()))

    @property
    def awaits_approval(self) -> bool:
        return self.approval is not None and self.approval.state == "pending"

    @property
    def need(self) -> Need | None:
        if self.held:
            return "unknown" if self.held == "conflict" else self.held
        return "approval" if self.awaits_approval else self.child_need

    @property
    def stage(self) -> Stage:
        if self.in_doubt:
            return "unknown"
        if self.result is not None:
            return "resolved"
        if attempt := self.open_attempt:
            return "dispatched" if attempt.started else "attempt_recorded"
        if self.awaits_approval:
            return "awaiting_grant"
        return "authorized" if self.authorized else "pending"


class Turn(Stored):
    number: int
    position: int
    input: InputAdmitted
    context_json: str
    started_at: int = 0
    trigger: Trigger | None = None
    """With `checkpoint`, the continuation. None once it has been consumed."""
    checkpoint: tuple[int, ...] = ()
    journal: list[bytes] = []
    journal_bytes: int = 0
    initial_values: dict[str, str] = {}
    instructions: str = ""
    steering: list[Message] = []
    model_calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    chunks: int = 0
    offset: int = 0
    """How many bytes of durable text the stream has had since its last reset."""
    reply_offset: int = 0
    """The offset at which the latest model Attempt began."""
    text: bytearray = msgspec.field(default_factory=bytearray)
    """That text, for an Agent, until its final reply is whole."""
    corrected: bool = False
    """The history has changed under the latest model Attempt, so its count of tokens does not measure it."""


class Session(Stored):
    key: int
    head: int = 0
    events: int = 0
    created_at: int = 0
    updated_at: int = 0
    tenant: str = ""
    principal: str = ""
    agent: int = 0
    revision: int = 0
    workflow: bool = False
    status: SessionState = "open"
    account: Account = msgspec.field(default_factory=Account)
    positions: int = 0
    turn: Turn | None = None
    queue: dict[int, Turn] = {}
    operations: dict[int, Operation] = {}
    """Those that still have work, a result or a reservation outstanding."""
    settled: dict[int, Operation] = {}
    """The latest of those that were resolved while a worker had not reported, and may yet be contradicted."""
    history: list[Message] = []
    history_bytes: int = 0
    measured_tokens: int = 0
    measured_bytes: int = 0
    """The provider's count for the request and reply that ended when `history_bytes` was this."""
    values: dict[str, str] = {}
    values_version: int = 0
    signals: list[SignalReceived] = []
    grants: dict[str, Grant] = {}
    inherited_doubts: tuple[str, ...] = ()
    parent: Parent | None = None
    parent_knows: Need | None = None
    answer: str = ""
    ending: TurnSummary | None = None
    """With `answer`, how a child's Turn ended, until its parent is told."""
    has_children: bool = False

    @property
    def root(self) -> int:
        return self.parent.lineage[0] if self.parent else self.key

    def find(self, number: int) -> Operation | None:
        return self.operations.get(number) or self.settled.get(number)

    def awaited(self) -> list[Operation]:
        """The running Turn's Operations whose results it has yet to consume."""
        return [each for each in self.operations.values() if not each.consumed and not each.detached]

    def need(self) -> Need | None:
        """What a person must do for the running Turn to go on. An Approval comes first."""
        found = None
        for operation in self.operations.values():
            if (need := operation.need) and not operation.consumed and not operation.detached:
                if need == "approval":
                    return need
                found = found or need
        return found

    def summary(self, turn: Turn) -> TurnSummary:
        """A Turn that has not ended."""
        summary = TurnSummary(turn.number, turn.position, "queued", turn.started_at)
        if turn is self.turn:
            summary.state = "waiting_for_approval" if self.need() == "approval" else "running"
        if turn.model_calls:
            summary.input_tokens, summary.output_tokens = turn.input_tokens, turn.output_tokens
        return summary


decode_session = msgspec.msgpack.Decoder(Session).decode
