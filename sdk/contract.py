"""The bodies of the 21 contract operations.

Existing clients reject unknown fields, so a response type here never gains one. Requests may gain optional fields.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from agentruntime.errors import FailureCode

SafeName = Annotated[str, Meta(min_length=1, max_length=128, pattern=r"^[A-Za-z0-9._-]+$(?!\n)")]
RequestID = Annotated[str, Meta(pattern=r"^req_[A-Za-z0-9]{16}$(?!\n)")]
AgentID = Annotated[str, Meta(pattern=r"^agent_[A-Za-z0-9]{16}$(?!\n)")]
RevisionID = Annotated[str, Meta(pattern=r"^arev_[A-Za-z0-9]{16}$(?!\n)")]
SessionID = Annotated[str, Meta(pattern=r"^sess_[A-Za-z0-9]{16}$(?!\n)")]
InputID = Annotated[str, Meta(pattern=r"^inpt_[A-Za-z0-9]{16}$(?!\n)")]
TurnID = Annotated[str, Meta(pattern=r"^turn_[A-Za-z0-9]{16}$(?!\n)")]
EventID = Annotated[str, Meta(pattern=r"^evt_[A-Za-z0-9]{16}$(?!\n)")]
Cursor = Annotated[str, Meta(pattern=r"^cur_[A-Za-z0-9]{16}$(?!\n)")]
ArtifactID = Annotated[str, Meta(pattern=r"^art_[A-Za-z0-9]{16}$(?!\n)")]
ApprovalID = Annotated[str, Meta(pattern=r"^appr_[A-Za-z0-9]{16}$(?!\n)")]
OperationID = Annotated[str, Meta(pattern=r"^op_[A-Za-z0-9]{16}$(?!\n)")]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Ordinal = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Text = Annotated[str, Meta(min_length=1, max_length=65536)]
Instructions = Annotated[str, Meta(min_length=1, max_length=262144)]

SessionState = Literal["open", "closing", "completed", "cancelled", "failed"]
TurnState = Literal["queued", "running", "waiting_for_approval", "succeeded", "failed", "cancelled"]
ApprovalState = Literal["pending", "approved", "denied", "expired", "cancelled"]
ToolCallState = Literal["intent", "awaiting_approval", "authorized", "executing", "succeeded", "failed", "uncertain"]
PolicyDecision = Literal["denied", "requires_approval", "allowed"]
SchemaVersion = Literal["agent-runtime.tool-input/v1", "agent-runtime.tool-input/v2"]
Verb = Literal["execute", "restart", "write", "delete"]
Target = Literal["workspace-service", "sandbox-process", "artifact", "network-request"]

TERMINAL_TURN_STATES = frozenset({"succeeded", "failed", "cancelled"})
MAX_ARTIFACT_BYTES = 8 * 1024 * 1024


class Body(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A JSON object on the wire: no unknown fields, and an absent optional is left out."""


class Failure(Body, frozen=True):
    code: FailureCode
    message: Annotated[str, Meta(min_length=1, max_length=1024)]
    retryable: bool
    details: Annotated[dict[SafeName, Annotated[str, Meta(max_length=1024)]], Meta(max_length=16)] | None = None


class ErrorEnvelope(Body, frozen=True):
    request_id: RequestID
    error: Failure


class ToolDefinition(Body, frozen=True):
    name: SafeName
    description: Annotated[str, Meta(min_length=1, max_length=4096)]
    input_schema_version: SchemaVersion | None = None
    input_schema: dict[str, Any] | None = None


ToolDefinitions = Annotated[list[ToolDefinition], Meta(max_length=64)]


class AgentSpecification(Body, frozen=True):
    id: AgentID
    revision_id: RevisionID
    revision: Ordinal
    name: SafeName
    model_profile: SafeName
    instructions: Instructions
    created_at: datetime
    tools: ToolDefinitions | None = None


class PolicyRule(Body, frozen=True):
    tool_name: SafeName
    decision: PolicyDecision


PolicyRules = Annotated[list[PolicyRule], Meta(min_length=1, max_length=64)]


class Policy(Body, frozen=True):
    name: SafeName
    revision: Ordinal
    digest: Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}$(?!\n)")]
    rules: PolicyRules
    created_at: datetime


class Session(Body, frozen=True):
    id: SessionID
    agent_id: AgentID
    agent_revision_id: RevisionID
    state: SessionState
    created_at: datetime
    updated_at: datetime


class ArtifactReference(Body, frozen=True):
    id: ArtifactID
    media_type: Annotated[str, Meta(min_length=1, max_length=255)]
    size_bytes: Count
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)")]


class ArtifactPage(Body, frozen=True):
    artifacts: Annotated[list[ArtifactReference], Meta(max_length=256)]
    truncated: bool


class TextPart(Body, frozen=True, tag_field="kind", tag="text"):
    text: Text


class ArtifactPart(Body, frozen=True, tag_field="kind", tag="artifact"):
    artifact: ArtifactReference


Part = TextPart | ArtifactPart
Parts = Annotated[list[Part], Meta(min_length=1, max_length=32)]


class Input(Body, frozen=True):
    id: InputID
    parts: Parts
    accepted_at: datetime


class ModelUsage(Body, frozen=True):
    input_tokens: Count | None = None
    output_tokens: Count | None = None


class Turn(Body, frozen=True):
    id: TurnID
    input_id: InputID
    position: Ordinal
    state: TurnState
    started_at: datetime | None = None
    completed_at: datetime | None = None
    failure: Failure | None = None
    usage: ModelUsage | None = None
    output: ArtifactReference | None = None


class SendInputResult(Body, frozen=True):
    input: Input
    turn: Turn


class Event(Body, frozen=True):
    """A Product event. It holds references and never content."""

    id: EventID
    cursor: Cursor
    sequence: Ordinal
    kind: str
    session_id: SessionID
    occurred_at: datetime
    input_id: InputID | None = None
    turn_id: TurnID | None = None


class EventGap(Body, frozen=True):
    requested_after: Cursor
    inspect_session: bool
    earliest_available: Cursor | None = None


class EventPage(Body, frozen=True):
    events: Annotated[list[Event], Meta(max_length=1000)]
    next_cursor: Cursor | None = None
    gap: EventGap | None = None


class SessionView(Body, frozen=True):
    session: Session
    queued_turn_count: Count
    queued_turns_truncated: bool
    active_turn: Turn | None = None
    queued_turns: Annotated[list[Turn], Meta(max_length=100)] | None = None
    recent_events: Annotated[list[Event], Meta(max_length=20)] | None = None


class ApprovalAction(Body, frozen=True):
    verb: Verb
    target: Target


class ApprovalScope(Body, frozen=True):
    maximum_uses: Annotated[int, Meta(ge=1, le=32)]


class Approval(Body, frozen=True):
    id: ApprovalID
    session_id: SessionID
    turn_id: TurnID
    tool_call_id: str
    requester: str
    policy_revision: str
    state: ApprovalState
    action: ApprovalAction
    scope: ApprovalScope
    expires_at: datetime
    decided_at: datetime | None = None


class ApprovalPage(Body, frozen=True):
    approvals: Annotated[list[Approval], Meta(max_length=64)]
    truncated: bool


class CapabilityGrant(Body, frozen=True):
    maximum_uses: int
    uses: int
    expires_at: datetime


class ToolExecution(Body, frozen=True):
    state: Literal["executing", "succeeded", "failed", "uncertain"]
    created_at: datetime
    failure: Failure | None = None
    completed_at: datetime | None = None
    result: ArtifactReference | None = None


class ToolCall(Body, frozen=True):
    id: str
    name: SafeName
    state: ToolCallState
    created_at: datetime
    approval: Approval | None = None
    grant: CapabilityGrant | None = None
    execution: ToolExecution | None = None


class ToolCallPage(Body, frozen=True):
    calls: Annotated[list[ToolCall], Meta(max_length=64)]
    truncated: bool


class IdempotencyStatus(Body, frozen=True):
    operation_id: str
    command: str
    accepted_at: datetime
    session_id: SessionID | None = None
    turn_id: TurnID | None = None
    artifact_id: ArtifactID | None = None


# Requests


class Empty(Body, frozen=True):
    pass


class ReviseAgent(Body, frozen=True):
    model_profile: SafeName
    instructions: Instructions
    tools: ToolDefinitions = []


class CreateAgent(ReviseAgent, frozen=True, kw_only=True):
    name: SafeName


class CreatePolicy(Body, frozen=True):
    name: SafeName
    rules: PolicyRules


class RevisePolicy(Body, frozen=True):
    expected_revision: Ordinal
    rules: PolicyRules


class BudgetLimits(Body, frozen=True):
    """Limits over a Session's whole life. An absent one stays as it is."""

    tokens: Annotated[int, Meta(ge=1, le=10**15)] | None = None
    usd: Annotated[float, Meta(ge=1e-9, le=1e9)] | None = None
    steps: Annotated[int, Meta(ge=1, le=10**15)] | None = None
    seconds: Annotated[float, Meta(ge=0.001, le=1e9)] | None = None
    depth: Annotated[int, Meta(ge=0, le=16)] | None = None


class CreateSession(Body, frozen=True):
    """Names either an exact revision, or an Agent or workflow whose latest revision to pin."""

    agent_revision_id: RevisionID | None = None
    agent: SafeName | None = None
    budget: BudgetLimits | None = None


class SendInput(Body, frozen=True):
    parts: Parts
    context: Any = None


class DecideApproval(Body, frozen=True):
    decision: Literal["approved", "denied"]
