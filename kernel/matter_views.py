"""What callers see of Approvals, and of whatever else needs a person."""

from agentruntime import contract, extensions
from agentruntime.kernel import ids
from agentruntime.kernel.attention import Matter
from agentruntime.kernel.state import Approval
from agentruntime.kernel.views import moment, moment_if


def approval(session: int, requester: str, state: Approval) -> contract.Approval:
    request = state.request
    return contract.Approval(
        ids.encode("appr", session, state.number),
        ids.encode("sess", session),
        ids.encode("turn", session, request.turn),
        ids.encode("op", session, request.operation),
        requester,
        request.policy_digest,
        state.state,
        contract.ApprovalAction(request.terms.verb, request.terms.target),
        contract.ApprovalScope(request.terms.maximum_uses),
        moment(request.expires_at),
        moment_if(state.decided_at) if state.by else None,
    )


def decision(session: int, state: Approval) -> extensions.Decision:
    return extensions.Decision(
        ids.encode("appr", session, state.number),
        state.state,
        moment(state.at),
        state.request.terms.role or None,
        state.by or None,
        moment_if(state.decided_at),
    )


def inbox_item(matter: Matter) -> extensions.InboxItem:
    return extensions.InboxItem(
        ids.encode("appr" if matter.approval else "op", matter.session, matter.number),
        "unknown" if matter.need == "doubt" else matter.need,
        matter.tenant,
        matter.principal,
        ids.encode("sess", matter.session),
        ids.encode("sess", matter.root),
        ids.encode("turn", matter.session, matter.turn),
        matter.name,
        matter.summary,
        moment(matter.at),
        matter.role or None,
        moment(matter.approval.request.expires_at) if matter.approval else None,
    )
