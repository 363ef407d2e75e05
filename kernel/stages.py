"""How each record moves one Operation along. The fold and the timeline's projection share these rules."""

from agentruntime.kernel import records as r
from agentruntime.kernel.state import Approval, Attempt, Operation

OperationRecord = (
    r.Authorized
    | r.AttemptRecorded
    | r.Dispatched
    | r.OutcomeRecorded
    | r.ApprovalRequested
    | r.ApprovalResolved
    | r.Held
    | r.Released
    | r.ChildNeeds
)


def new_operation(record: r.Proposed, number: int, at: int) -> Operation:
    request = record.request
    return Operation(number, at, record.turn, request.act, request.step, request.detached, [])


def update(operation: Operation, record: OperationRecord, number: int, at: int) -> None:
    if isinstance(record, r.OutcomeRecorded):
        for attempt in operation.attempts:
            if attempt.number == record.attempt and attempt.disposition in (None, "unknown"):
                attempt.disposition = record.outcome.disposition
                attempt.ended |= record.outcome.ended
        operation.retry_at = record.retry_at
        if record.resolves:
            operation.result, operation.result_record, operation.resolved_at = record.outcome, number, at
            operation.held, operation.child_need = "", None
        else:
            operation.setback = record.outcome
    elif isinstance(record, r.AttemptRecorded):
        operation.attempts.append(Attempt(number, at, record))
    elif isinstance(record, r.Authorized):
        operation.authorized = record
    elif isinstance(record, r.Dispatched):
        operation.attempts[-1].started = True
    elif isinstance(record, r.ApprovalRequested):
        operation.approval = Approval(number, at, record)
    elif isinstance(record, r.ApprovalResolved):
        assert operation.approval is not None
        operation.approval.state, operation.approval.by, operation.approval.decided_at = record.state, record.by, at
    elif isinstance(record, r.Held):
        operation.held, operation.reason = record.need, record.reason
    elif isinstance(record, r.Released):
        if operation.held == "stalled":
            # Slices of code that did not fit the journal do not count against the code that does.
            operation.attempts = []
        operation.held = ""
    else:
        operation.child_need, operation.child_version = record.need, record.version
