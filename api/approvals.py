"""Approvals, and the inbox of all that needs a person."""

from typing import Literal, get_args

from agentruntime import contract, extensions
from agentruntime.api.call import Call
from agentruntime.api.routing import Limit, Routes, paged
from agentruntime.errors import NotFound
from agentruntime.kernel import ids, matter_views
from agentruntime.kernel.attention import Matter
from agentruntime.kernel.commands import Decide
from agentruntime.kernel.state import Approval

PAGE = 64

routes = Routes()


async def find(call: Call, approval_id: str) -> tuple[Matter, Approval]:
    """With a role, it belongs to the others who have that role. Without, to its owner."""
    matter, caller = await call.store.matters.get(*ids.decode("appr", approval_id)), call.caller
    if matter and matter.approval and matter.tenant == caller.tenant:
        own = matter.principal == caller.principal
        if (matter.role in caller.roles and not own) if matter.role else own:
            return matter, matter.approval
    raise NotFound("there is no such Approval")


def _view(matter: Matter) -> contract.Approval:
    assert matter.approval is not None
    return matter_views.approval(matter.session, matter.principal, matter.approval)


@routes.add("GET", "/v1/approvals")
async def list_approvals(
    call: Call,
    after: contract.ApprovalID | None = None,
    state: Literal["pending"] | None = None,
    session_id: contract.SessionID | None = None,
) -> contract.ApprovalPage:
    """Pending ones first, then the rest, each newest first. `session_id` takes in its descendants' too."""
    caller, root = call.caller, ids.key_of("sess", session_id) if session_id else None
    last = (await find(call, after))[0] if after else None
    position = (last.session, last.number) if last else None
    found: list[Matter] = []
    for pending in (True,) if state else (True, False) if last is None or last.open else (False,):
        found += await call.store.matters.page(
            *caller[:3], needs=["approval"], open=pending, root=root, after=position, limit=PAGE + 1 - len(found)
        )
        position = None
    return contract.ApprovalPage([_view(matter) for matter in found[:PAGE]], len(found) > PAGE)


@routes.add("GET", "/v1/approvals/{approval_id}")
async def inspect_approval(call: Call, approval_id: str) -> contract.Approval:
    return _view((await find(call, approval_id))[0])


@routes.add("GET", "/v1/approvals/{approval_id}/preview")
async def preview_approval(call: Call, approval_id: str) -> extensions.ApprovalPreview:
    """What the call would do, for the person deciding."""
    return extensions.ApprovalPreview((await find(call, approval_id))[0].summary)


@routes.add("GET", "/v1/approvals/{approval_id}/decision")
async def inspect_decision(call: Call, approval_id: str) -> extensions.Decision:
    """Who decided, and when."""
    matter, approval = await find(call, approval_id)
    return matter_views.decision(matter.session, approval)


@routes.add("POST", "/v1/approvals/{approval_id}/decide")
async def decide_approval(call: Call, approval_id: str, body: contract.DecideApproval) -> contract.Approval:
    matter, approval = await find(call, approval_id)
    command = Decide(matter.operation, approval.number, body.decision == "approved", call.caller.principal)
    await call.submit(matter.session, command, call.receipt("decide_approval", approval_id, body), as_owner=False)
    return await inspect_approval(call, approval_id)


@routes.add("GET", "/v1/inbox")
async def inbox(
    call: Call,
    session_id: contract.SessionID | None = None,
    after: contract.ApprovalID | None = None,
    limit: Limit = 100,
) -> extensions.InboxPage:
    """All that waits for the caller, newest first. An admin also sees the tenant's unknown outcomes and budgets."""
    found = await call.store.matters.page(
        *call.caller[:3],
        needs=get_args(extensions.Need),
        root=ids.key_of("sess", session_id) if session_id else None,
        after=ids.decode("appr", after) if after else None,
        limit=limit + 1,
    )
    found, following = paged(found, limit, lambda matter: ids.encode("appr", matter.session, matter.number))
    return extensions.InboxPage([matter_views.inbox_item(matter) for matter in found], following)
