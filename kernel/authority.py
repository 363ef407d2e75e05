"""Whether a tool call may go ahead: Policies, Approvals and grants."""

from hashlib import sha256

from msgspec.structs import replace

from agentruntime.contract import ApprovalState, PolicyDecision
from agentruntime.kernel.definitions import ApprovalSpec, Rules, ToolSpec
from agentruntime.kernel.records import ApprovalRequested, ApprovalResolved, Authorized, Grant
from agentruntime.kernel.state import Operation
from agentruntime.kernel.transition import Transition
from agentruntime.messages import Call

_STRICTNESS: dict[PolicyDecision, int] = {"allowed": 0, "requires_approval": 1, "denied": 2}
_DEFAULT_TERMS = ApprovalSpec()
CANCEL_WAIT_MS = 100
"""How soon a call that waits for a cancel elsewhere in its tree looks again."""

DENIED_BY_POLICY = "A Policy forbids this tool, so the call did not run."
REFUSALS: dict[ApprovalState, str] = {
    "denied": "A person denied this call, so it did not run.",
    "expired": "Nobody approved this call in time, so it did not run.",
}


def _ruling(step: Transition, tool: str) -> tuple[PolicyDecision, list[Rules]]:
    """The strictest word on `tool` in the Policies of this Agent and its ancestors."""
    step.consulted = True
    policies, parent = step.authority.policies, step.session.parent
    if not policies:
        return "allowed", []
    governing = [
        policies[name] for name in (*(parent.governors if parent else ()), step.definition.name) if name in policies
    ]
    decisions = (rule.decision for policy in governing for rule in policy.rules if rule.tool_name == tool)
    return max(decisions, key=_STRICTNESS.__getitem__, default="allowed"), governing


def _doubted(step: Transition, operation: Operation, tool: ToolSpec) -> bool:
    """Whether another call of this tool may have taken effect without anyone knowing."""
    session, name = step.session, tool.name
    if not tool.contract.consequential:
        return bool(tool.agent) and name in session.inherited_doubts
    return (
        name in step.authority.doubts
        or name in session.inherited_doubts
        or any(
            other is not operation and other.name == name and other.in_doubt for other in session.operations.values()
        )
    )


def authorize(step: Transition, operation: Operation, call: Call, tool: ToolSpec) -> bool | str:
    """True if an Attempt may be recorded now, False if it must wait, or else why it never may."""
    decision, governing = _ruling(step, call.name)
    if decision == "denied":
        return DENIED_BY_POLICY
    approval = operation.approval
    if approval and approval.state in REFUSALS:
        return REFUSALS[approval.state]
    basis = " ".join(policy.digest for policy in governing) if governing else ""
    doubted = _doubted(step, operation, tool)
    # A grant stays with its Operation even while it is not needed, so that its use is never counted afresh.
    grant = operation.authorized.grant if operation.authorized else None
    if doubted or call.needs_approval or decision == "requires_approval":
        grant = _grant(step, operation, call, basis, doubted)
        if grant is None:
            terms = tool.approval or _DEFAULT_TERMS
            digest = (governing[-1] if governing else Rules.of(step.definition.name, 0, [])).digest
            expires_at = step.now + terms.expires_ms
            step.emit(ApprovalRequested(operation.turn, operation.number, terms, basis, digest, expires_at, doubted))
            step.flag(operation, operation.approval)
            step.wait_until(expires_at)
            return False
    if tool.contract.consequential and not doubted:
        if step.authority.cancelling:
            step.wait_until(step.now + CANCEL_WAIT_MS)
            return False
        step.unapproved.append(call.name)
    authorized = Authorized(operation.number, step.epoch, basis, grant)
    if authorized != operation.authorized:
        step.emit(authorized)
    return True


def _grant(step: Transition, operation: Operation, call: Call, basis: str, doubted: bool) -> Grant | None:
    """The grant that covers this call, with its use counted. Each Attempt of one Operation shares one use."""
    approval, held = operation.approval, operation.authorized.grant if operation.authorized else None
    fingerprint = sha256(f"{call.name} {call.arguments_json}".encode()).hexdigest()
    if doubted and not (approval and approval.request.covers_doubt):
        return None
    if approval and not (held and held.approval == approval.number):
        request = approval.request
        grant = Grant(approval.number, fingerprint, request.basis, request.expires_at, request.terms.maximum_uses, 1)
    elif held:
        grant = held
    elif shared := step.session.grants.get(fingerprint):
        grant = replace(shared, uses=shared.uses + 1)
    else:
        return None
    return grant if grant.basis == basis and step.now < grant.expires_at else None


def resolve_approval(step: Transition, operation: Operation, state: ApprovalState, by: str = "") -> None:
    step.emit(ApprovalResolved(operation.turn, operation.number, state, by))
    step.flag(operation, operation.approval)
