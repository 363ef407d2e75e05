"""The bodies of the routes that the runtime offers beyond the contract.

A page's `next` is the `after` of the following page, and is absent on the last one.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta

from agentruntime.contract import (
    AgentID,
    AgentSpecification,
    ApprovalID,
    ApprovalState,
    ArtifactReference,
    Body,
    Count,
    Cursor,
    OperationID,
    Parts,
    Policy,
    RevisionID,
    SafeName,
    SessionID,
    SessionState,
    Text,
    Turn,
    TurnID,
)

Principal = Annotated[str, Meta(min_length=1, max_length=128, pattern=r"^[A-Za-z0-9._@+:|-]+$(?!\n)")]
TokenID = Annotated[str, Meta(pattern=r"^tok_[A-Za-z0-9]{16}$(?!\n)")]
Need = Literal["approval", "unknown", "budget", "stalled"]
"""What a person must do: decide an Approval, settle an unknown, raise a budget, or restore a workflow's code."""
Stage = Literal["pending", "awaiting_grant", "authorized", "attempt_recorded", "dispatched", "resolved", "unknown"]
Disposition = Literal["succeeded", "failed_definite", "denied", "cancelled_definite", "unknown"]

NEEDS_HEADER = "X-Agent-Runtime-Needs"
"""On a 202 answer: the `Need` that holds the Turn up. Absent when the wait only ran out."""


class Ask(Body, frozen=True):
    """An Input or a steering message: either `text` or `parts`."""

    text: Text | None = None
    parts: Parts | None = None
    context: Any = None


class Answer(Body, frozen=True):
    """`text` is there once the Turn is terminal, and `output` too if its result is typed."""

    turn: Turn
    text: str | None = None
    output: Any = None


class Identity(Body, frozen=True):
    tenant: str
    principal: str
    roles: list[str]
    dashboard_url: str | None = None


class AgentSummary(Body, frozen=True):
    id: AgentID
    revision_id: RevisionID
    revision: int
    name: str
    kind: Literal["agent", "workflow"]
    model_profile: str
    tools: list[str]
    created_at: datetime
    description: str | None = None


class AgentPage(Body, frozen=True):
    agents: list[AgentSummary]
    next: str | None = None


class RevisionPage(Body, frozen=True):
    revisions: list[AgentSpecification]
    next: str | None = None


class PolicyPage(Body, frozen=True):
    policies: list[Policy]
    next: str | None = None


class SessionSummary(Body, frozen=True):
    id: SessionID
    agent: str
    state: SessionState
    created_at: datetime
    updated_at: datetime
    title: str | None = None


class SessionPage(Body, frozen=True):
    sessions: list[SessionSummary]
    next: str | None = None


class TurnPage(Body, frozen=True):
    turns: list[Turn]
    next: str | None = None


class TranscriptCall(Body, frozen=True):
    id: str
    name: str
    arguments: str


class TranscriptMessage(Body, frozen=True):
    cursor: Cursor
    role: Literal["user", "assistant", "tool"]
    text: str
    created_at: datetime
    turn_id: TurnID | None = None
    calls: list[TranscriptCall] = []
    call_id: str | None = None
    name: str | None = None
    failed: bool = False
    interrupted: bool = False
    attachments: list[ArtifactReference] = []


class MessagePage(Body, frozen=True):
    messages: list[TranscriptMessage]
    next: str | None = None


class Chunk(Body, frozen=True):
    """Durable text of a Turn. `offset` counts the UTF-8 bytes before it, since the last reset."""

    turn_id: TurnID
    number: int
    offset: int
    text: str


class Delta(Body, frozen=True):
    """An early copy of text that a Chunk will repeat. It may be lost."""

    turn_id: TurnID
    offset: int
    text: str
    transient: Literal[True]


class Reset(Body, frozen=True):
    """Drop this Turn's text so far."""

    turn_id: TurnID


class ExecutorContract(Body, frozen=True):
    retry: Literal["never", "deduplicated", "reconcile"]
    idempotency_scope: Literal["none", "operation", "no_effect"]
    query: bool
    cancellation: Literal["definite", "unknown"]
    evidence: str
    maximum_attempts: int
    horizon_seconds: float | None = None


class AttemptView(Body, frozen=True):
    number: int
    purpose: Literal["run", "reconcile"]
    epoch: int
    contract: ExecutorContract
    recorded_at: datetime
    ended_at: datetime | None = None
    fallback: str | None = None
    """The model that was asked, if it was not the Agent's own."""


class OutcomeView(Body, frozen=True):
    disposition: Disposition
    observed_at: datetime
    attempt: int | None = None
    evidence: str | None = None
    settled_by: str | None = None


class Decision(Body, frozen=True):
    approval_id: ApprovalID
    state: ApprovalState
    requested_at: datetime
    role: str | None = None
    decided_by: str | None = None
    decided_at: datetime | None = None


class Operation(Body, frozen=True):
    id: OperationID
    session_id: SessionID
    turn_id: TurnID
    kind: Literal["model", "summary", "tool", "agent", "step", "timer", "event"]
    name: str
    stage: Stage
    created_at: datetime
    attempts: list[AttemptView]
    outcomes: list[OutcomeView]
    summary: str | None = None
    disposition: Disposition | None = None
    resolved_at: datetime | None = None
    decision: Decision | None = None
    child_session_id: SessionID | None = None
    tokens: int | None = None
    usd: float | None = None
    detached: bool = False


class OperationPage(Body, frozen=True):
    operations: list[Operation]
    next: str | None = None


class Timeline(Body, frozen=True):
    """A Turn's receipt. The Operations in `detached` outlive it: its end does not say that they finished."""

    turn: Turn
    operations: list[Operation]
    detached: list[OperationID]
    next: str | None = None


class Settle(Body, frozen=True):
    disposition: Literal["succeeded", "failed_definite"]
    value: Any = None


class ApprovalPreview(Body, frozen=True):
    summary: str


class InboxItem(Body, frozen=True):
    """Something that needs a person. `id` is the Approval's for an approval, and else the Operation's."""

    id: str
    need: Need
    tenant: str
    principal: str
    session_id: SessionID
    root_session_id: SessionID
    turn_id: TurnID
    name: str
    summary: str
    created_at: datetime
    role: str | None = None
    expires_at: datetime | None = None


class InboxPage(Body, frozen=True):
    items: list[InboxItem]
    next: str | None = None


class Meter(Body, frozen=True):
    """`uncertain` is the part of `reserved` whose true cost is not known, and which only an admin can release."""

    spent: int | float
    reserved: int | float
    limit: int | float | None = None
    uncertain: int | float = 0


class BudgetView(Body, frozen=True):
    tokens: Meter
    usd: Meter
    steps: Meter
    seconds: Meter
    depth: Meter


class SettleUsage(Body, frozen=True):
    """What the uncertain reservations really cost in all. An absent metric stays reserved."""

    tokens: Count | None = None
    usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class Upgrade(Body, frozen=True):
    """Without a revision, the latest."""

    agent_revision_id: RevisionID | None = None


class CreateToken(Body, frozen=True):
    """Only the deployment's own admin token may name a `tenant`. The role `admin` opens the admin routes."""

    principal: Principal
    roles: Annotated[list[SafeName], Meta(max_length=32)] = []
    ttl_seconds: Annotated[int, Meta(ge=1, le=10 * 366 * 86400)] = 30 * 86400
    tenant: SafeName | None = None


class Token(Body, frozen=True):
    """`token` is the secret, shown once, at creation."""

    id: str
    tenant: str
    principal: str
    roles: list[str]
    created_at: datetime
    expires_at: datetime
    revoked_at: datetime | None = None
    token: str | None = None


class TokenPage(Body, frozen=True):
    tokens: list[Token]
    next: str | None = None


class SignInCode(Body, frozen=True):
    """The console's link `/#code=CODE` signs one browser in with it."""

    code: str
