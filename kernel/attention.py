"""The projection of what needs a person, which is stored with each commit so that inboxes can be listed."""

import json
from typing import Literal

import msgspec

from agentruntime.extensions import Need
from agentruntime.kernel.runtime import ToolUse
from agentruntime.kernel.state import Approval, Operation, Session
from agentruntime.messages import Call, Stored
from agentruntime.text import clip, masked

MAX_SUMMARY_BYTES = 4096


class Matter(Stored):
    """An Approval, or an Operation that is or was in trouble. A `doubt` is an unknown that needs nobody yet."""

    session: int
    number: int
    need: Need | Literal["doubt"]
    open: bool
    tenant: str
    principal: str
    root: int
    turn: int
    operation: int
    name: str
    summary: str
    at: int
    approval: Approval | None = None

    @property
    def role(self) -> str:
        return self.approval.request.terms.role if self.approval else ""


decode_matter = msgspec.msgpack.Decoder(Matter).decode


def summarize(name: str, arguments: dict[str, object]) -> str:
    """A call as a person should read it. Long values are clipped one by one, so that none can hide the others."""
    share = max(MAX_SUMMARY_BYTES // max(len(arguments), 1) - 64, 48)
    shown = (
        f"{clip(key, 48)}={clip(json.dumps(value, ensure_ascii=False), share)}"
        for key, value in masked(arguments).items()
    )
    return clip(f"{name}({', '.join(shown)})", MAX_SUMMARY_BYTES)


def call_summary(call: Call) -> str:
    return call.summary or summarize(call.name, call.arguments)


def matter(session: Session, name: str, operation: Operation, approval: Approval | None) -> Matter:
    """`name` is the Agent's, for what is not about one tool."""
    need: Need | Literal["doubt"] = "doubt"
    summary, is_open = operation.reason, bool(operation.held) or operation.in_doubt
    if approval:
        need, is_open = "approval", approval.state == "pending"
    elif operation.held in ("budget", "stalled") and not operation.in_doubt:
        need = "budget" if operation.held == "budget" else "stalled"
    elif operation.held:
        need = "unknown"
    if isinstance(operation.act, ToolUse) and need != "budget":
        name, summary = operation.name, call_summary(operation.act.call)
        if approval and approval.request.covers_doubt:
            summary += "\nAn earlier call of this tool may have taken effect: its outcome is still unknown."
    return Matter(
        session.key,
        approval.number if approval else operation.number,
        need,
        is_open,
        session.tenant,
        session.principal,
        session.root,
        operation.turn,
        operation.number,
        name,
        summary,
        approval.at if approval else session.updated_at,
        approval,
    )
