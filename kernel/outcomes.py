"""Recording Outcomes, and deciding which one is an Operation's result."""

from msgspec.structs import replace

from agentruntime.contract import ArtifactReference
from agentruntime.extensions import Disposition
from agentruntime.kernel import authority, budgets, ids, streams
from agentruntime.kernel.commands import Settle
from agentruntime.kernel.records import ArtifactStored, File, Held, Noted, Outcome, OutcomeRecorded, Released
from agentruntime.kernel.runtime import ModelCall, Summarize, ToolUse
from agentruntime.kernel.state import Attempt, Operation
from agentruntime.kernel.transition import Transition
from agentruntime.messages import Attachment

MAX_BACKOFF_MS = 30_000
MAX_RETRY_AFTER_MS = 600_000
MAX_FALSE_STARTS = 20
"""Attempts that never started do not count towards `max_attempts`, but they cannot go on for ever either."""


def conclude(step: Transition, operation: Operation, disposition: Disposition, text: str, evidence: str = "") -> None:
    """Resolve an Operation by the kernel's own finding."""
    _record(step, operation, OutcomeRecorded(operation.number, 0, Outcome(disposition, text, evidence=evidence), True))


def finding(command: Settle) -> OutcomeRecorded:
    disposition: Disposition = "succeeded" if command.succeeded else "failed_definite"
    outcome = Outcome(disposition, command.text, evidence="a person's finding")
    return OutcomeRecorded(command.operation, 0, outcome, True, by=command.by)


def settle(step: Transition, operation: Operation, command: Settle) -> None:
    _record(step, operation, finding(command))
    step.emit(Noted("operation.settled", operation.turn))


def give_up(step: Transition, operation: Operation, disposition: Disposition, text: str, evidence: str) -> None:
    """No further Attempt will be made. That is a definite end only if no earlier one may have taken effect."""
    if operation.unaccounted():
        step.emit(Held(operation.turn, operation.number, "unknown", evidence))
        step.flag(operation)
        step.late |= operation.consumed or operation.detached
    else:
        conclude(step, operation, disposition, text, evidence)


def exhaust(step: Transition, operation: Operation) -> None:
    """Its contract allows no further Attempt."""
    setback = operation.setback
    assert setback is not None
    count = len(operation.attempts)
    why = setback.evidence or setback.text
    if isinstance(operation.act, ToolUse):
        give_up(step, operation, "failed_definite", f"The call failed: {why}.", why)
    else:
        text = f"{setback.text or why} (gave up after {count} attempt{'s' * (count > 1)})"
        outcome = Outcome("failed_definite", text, hint="retry")
        _record(step, operation, OutcomeRecorded(operation.number, 0, outcome, True))


def _record(step: Transition, operation: Operation, record: OutcomeRecorded) -> None:
    if not isinstance(operation.act, ToolUse):
        if operation.held:
            step.flag(operation)
        step.emit(record)
        return
    troubled, first = bool(operation.held) or operation.in_doubt, record.resolves and operation.result is None
    step.late |= operation.consumed or operation.detached
    if record.resolves and operation.awaits_approval:
        authority.resolve_approval(step, operation, "cancelled")
    step.emit(record)
    if troubled or operation.in_doubt:
        step.flag(operation)
    tool = step.definition.tools.get(operation.name)
    if first and tool and tool.closing_event:
        step.emit(Noted(tool.closing_event, operation.turn))


def _keep(step: Transition, file: File) -> Attachment:
    artifact = ids.encode("art", step.session.key, step.emit(ArtifactStored(file)))
    return Attachment(ArtifactReference(artifact, file.media_type, file.size_bytes, file.sha256))


def report(step: Transition, operation: Operation, attempt: Attempt, outcome: Outcome) -> None:
    """Take in what a worker, a child Session or recovery says of an Attempt. Hearing it twice changes nothing."""
    first_word = attempt.disposition is None
    if not first_word and not _is_news(attempt, outcome):
        return
    if outcome.files:
        outcome = replace(outcome, files=(), attachments=tuple(_keep(step, file) for file in outcome.files))
    record = OutcomeRecorded(operation.number, attempt.number, outcome, retry_at=operation.retry_at)
    model = isinstance(operation.act, ModelCall | Summarize)
    if first_word:
        step.session.updated_at = step.now
        record.spent, record.uncertain = budgets.settlement(
            step.definition, step.session, operation, attempt, outcome, model
        )
    result = operation.result
    if result is None:
        record.resolves = _is_final(operation, attempt, outcome)
        if not record.resolves and first_word:
            record.retry_at = step.now + _backoff_ms(step, operation, outcome)
    elif not operation.held and _contradicts(operation, attempt, outcome, result):
        # This comes first, since the Outcome would otherwise retire the Operation.
        step.emit(Held(operation.turn, operation.number, "conflict", "its Outcomes contradict each other"))
    _record(step, operation, record)
    if isinstance(operation.act, ModelCall):
        streams.end_reply(step, outcome)
    elif operation.held == "unknown" and not operation.in_doubt:
        step.emit(Released(operation.number))
    elif outcome.hint == "stalled":
        step.emit(Held(operation.turn, operation.number, "stalled", outcome.text))
        step.flag(operation)


def _is_news(attempt: Attempt, outcome: Outcome) -> bool:
    """Only an Attempt that may have had an effect is worth a second word, and only a more definite one."""
    if attempt.disposition != "unknown" or not attempt.record.contract.consequential:
        return False
    if attempt.record.reconciles:
        return outcome.disposition == "succeeded"
    return outcome.disposition != "unknown" or (outcome.ended and not attempt.ended)


def _is_final(operation: Operation, attempt: Attempt, outcome: Outcome) -> bool:
    if outcome.disposition == "succeeded" or attempt.record.child:
        return True
    if not attempt.record.contract.consequential:
        return outcome.disposition != "cancelled_definite" and outcome.hint not in ("retry", "stalled", "fallback")
    if outcome.disposition != "failed_definite":
        return False
    if attempt.record.reconciles:
        return outcome.ended
    # The Operation fails only when each of its Attempts has.
    return all(
        other is attempt or other.record.reconciles or other.disposition not in (None, "unknown")
        for other in operation.attempts
    )


def _contradicts(operation: Operation, attempt: Attempt, outcome: Outcome, result: Outcome) -> bool:
    if not attempt.record.contract.consequential or outcome.disposition == "unknown":
        return False
    if outcome.disposition == "succeeded":
        return result.disposition != "succeeded"
    if result.disposition != "succeeded" or attempt.record.reconciles:
        return False
    runs = (each for each in operation.attempts if each is not attempt and not each.record.reconciles)
    return all(each.disposition in ("failed_definite", "cancelled_definite") for each in runs)


def _backoff_ms(step: Transition, operation: Operation, outcome: Outcome) -> int:
    """The first retry after a lost worker is at once. Others double, spread by Session so that they do not bunch."""
    tries = len(operation.attempts)
    if outcome.hint in ("stalled", "fallback") or (tries == 1 and outcome.disposition != "failed_definite"):
        return min(outcome.retry_after_ms, MAX_RETRY_AFTER_MS)
    delay = min(250 << min(tries - 1, 8), MAX_BACKOFF_MS)
    return max(delay + step.session.key % delay // 2, min(outcome.retry_after_ms, MAX_RETRY_AFTER_MS))
