"""How each record changes a Session. Nothing here decides anything, so an old log always folds to the same state."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_type_hints

from agentruntime.kernel import history, journal, stages
from agentruntime.kernel import records as r
from agentruntime.kernel.amounts import NOTHING
from agentruntime.kernel.runtime import Change, ModelCall, Slice, Summarize, ToolUse
from agentruntime.kernel.state import Operation, Session, Turn

MAX_SETTLED = 256
MAX_GRANTS = 256

Rule = TypeVar("Rule", bound=Callable[[Session, Any], None])
RULES: dict[type, Callable[[Session, Any], None]] = {}


def _rule(function: Rule) -> Rule:
    RULES[get_type_hints(function)["record"]] = function
    return function


def apply(session: Session, record: r.Record) -> None:
    """The record's number becomes `session.head`. Its time is `session.updated_at`, which the caller sets."""
    session.head += 1
    if isinstance(record, r.Visible):
        session.events += 1
    RULES[type(record)](session, record)


def fold(session: Session, commits: Iterable[r.Commit]) -> Session:
    for commit in commits:
        if commit.after != session.head:
            raise ValueError(f"the log has a hole: a commit follows record {commit.after}, not {session.head}")
        session.updated_at = commit.at
        for record in commit.records:
            apply(session, record)
    return session


def running(session: Session) -> Turn:
    assert session.turn is not None
    return session.turn


def _update(session: Session, record: stages.OperationRecord) -> Operation:
    operation = session.operations.get(record.operation)
    if operation is None:
        operation = session.operations[record.operation] = session.settled.pop(record.operation)
    stages.update(operation, record, session.head, session.updated_at)
    return operation


def _only_update(session: Session, record: stages.OperationRecord) -> None:
    _update(session, record)


RULES.update(
    dict.fromkeys(
        (r.Dispatched, r.ApprovalRequested, r.ApprovalResolved, r.Held, r.Released, r.ChildNeeds), _only_update
    )
)
RULES.update(dict.fromkeys((r.TurnQueued, r.ArtifactStored, r.Noted), lambda session, record: None))


def _retire(session: Session, operation: Operation) -> None:
    """Forget an Operation that has nothing outstanding."""
    if not operation.consumed or operation.result is None or operation.held or operation.open_attempt:
        return
    del session.operations[operation.number]
    if isinstance(operation.act, ToolUse) and operation.unaccounted():
        session.settled[operation.number] = operation
        if len(session.settled) > MAX_SETTLED:
            del session.settled[next(iter(session.settled))]


@_rule
def _created(session: Session, record: r.Created) -> None:
    session.created_at = session.updated_at
    session.tenant, session.principal = record.tenant, record.principal
    session.agent, session.revision, session.workflow = record.agent, record.revision, record.workflow
    session.account.limits, session.parent = record.limits, record.parent
    if inherited := record.inheritance:
        history.rewrite(session, inherited.history)
        session.values, session.inherited_doubts = dict(inherited.values), inherited.doubts


@_rule
def _input_admitted(session: Session, record: r.InputAdmitted) -> None:
    session.positions += 1
    session.queue[session.head] = Turn(session.head, session.positions, record, record.context_json)


@_rule
def _turn_started(session: Session, record: r.TurnStarted) -> None:
    turn = session.turn = session.queue.pop(record.turn)
    turn.started_at = session.updated_at
    if session.workflow:
        turn.initial_values = dict(session.values)
    else:
        history.append(session, history.user_message(turn.input.parts))


@_rule
def _turn_ended(session: Session, record: r.TurnEnded) -> None:
    if session.queue.pop(record.summary.number, None) is None:
        session.turn = None
    if session.parent and record.summary.position == 1:
        session.ending = record.summary


@_rule
def _status_changed(session: Session, record: r.StatusChanged) -> None:
    session.status = record.status


@_rule
def _suspended(session: Session, record: r.Suspended) -> None:
    turn = running(session)
    turn.trigger, turn.checkpoint = record.trigger, record.checkpoint
    if record.change is not None:
        _change(session, turn, record.change)


def _change(session: Session, turn: Turn, change: Change) -> None:
    if change.compaction:
        history.compact(session, change.compaction)
    for message in change.messages:
        history.append(session, message)
    if change.absorb_steering:
        for message in turn.steering:
            history.append(session, message)
        turn.steering = []
    if change.state:
        session.values_version += 1
        for key, value in change.state.items():
            if value is None:
                session.values.pop(key, None)
            else:
                session.values[key] = value
    if change.journal:
        _add_to_journal(turn, change.journal)


@_rule
def _proposed(session: Session, record: r.Proposed) -> None:
    operation = session.operations[session.head] = stages.new_operation(record, session.head, session.updated_at)
    operation.values_version, operation.context_json = session.values_version, running(session).context_json


@_rule
def _authorized(session: Session, record: r.Authorized) -> None:
    earlier = session.operations[record.operation].authorized
    operation = _update(session, record)
    # A grant that is only bound to a new epoch has the count of its own use, which others may have passed since.
    if (grant := record.grant) and not (earlier and earlier.grant == grant):
        session.grants.pop(grant.fingerprint, None)
        if grant.uses < grant.maximum_uses:
            session.grants[grant.fingerprint] = grant
            if len(session.grants) > MAX_GRANTS:
                del session.grants[next(iter(session.grants))]
        session.inherited_doubts = tuple(name for name in session.inherited_doubts if name != operation.name)


@_rule
def _attempt_recorded(session: Session, record: r.AttemptRecorded) -> None:
    operation = _update(session, record)
    if record.reserved is not NOTHING:
        session.account.reserved += record.reserved
    if record.child:
        session.has_children = True
    elif isinstance(operation.act, ModelCall):
        turn = running(session)
        turn.reply_offset, turn.corrected = turn.offset, False


@_rule
def _outcome_recorded(session: Session, record: r.OutcomeRecorded) -> None:
    known = session.operations.get(record.operation)
    attempt = known.open_attempt if known else None
    operation, outcome, account = _update(session, record), record.outcome, session.account
    if attempt and attempt.number == record.attempt:
        account.reserved -= attempt.record.reserved
        account.spent += record.spent
        if record.uncertain is not NOTHING:
            account.uncertain += record.uncertain
        if attempt.record.child:
            account.deepest = max(account.deepest, outcome.depth + 1)
        elif isinstance(operation.act, ModelCall | Summarize) and outcome.disposition in ("succeeded", "unknown"):
            _count_usage(running(session), outcome)
    if operation.consumed:
        if record.resolves and not session.workflow and (message := history.result_message(operation, outcome)):
            history.correct(session, message)
        _retire(session, operation)


def _count_usage(turn: Turn, outcome: r.Outcome) -> None:
    turn.model_calls += 1
    turn.instructions = turn.instructions or outcome.instructions
    if turn.input_tokens is not None:
        turn.input_tokens = None if outcome.input_tokens is None else turn.input_tokens + outcome.input_tokens
    if turn.output_tokens is not None:
        turn.output_tokens = None if outcome.output_tokens is None else turn.output_tokens + outcome.output_tokens


@_rule
def _consumed(session: Session, record: r.Consumed) -> None:
    for number in record.operations:
        operation = session.operations[number]
        operation.consumed = True
        if not operation.detached:
            turn, outcome = running(session), operation.result
            turn.trigger = None
            if not session.workflow:
                _remember(session, operation, outcome)
            elif outcome:
                _journal(session, turn, operation, outcome)
            if session.parent and turn.position == 1 and outcome and isinstance(operation.act, ModelCall | Slice):
                session.answer = outcome.text
        _retire(session, operation)


def _remember(session: Session, operation: Operation, outcome: r.Outcome | None) -> None:
    if message := history.result_message(operation, outcome):
        history.append(session, message)
        if outcome and outcome.input_tokens and outcome.output_tokens is not None and not running(session).corrected:
            session.measured_tokens = outcome.input_tokens + outcome.output_tokens
            # The provider frames the reply only when it is sent back, so it has not counted that yet.
            session.measured_bytes = session.history_bytes - history.FRAMING_BYTES * (1 + 4 * len(outcome.calls))


def _journal(session: Session, turn: Turn, operation: Operation, outcome: r.Outcome) -> None:
    references = tuple(attachment.reference for attachment in outcome.attachments)
    if not isinstance(operation.act, Slice):
        whole = references if outcome.clipped else ()
        entry = journal.Returned(operation.step, session.updated_at, outcome.disposition, outcome.text, whole)
        _add_to_journal(turn, journal.encode(entry))
    elif references:
        _add_to_journal(turn, journal.encode(journal.Kept(references)))


def _add_to_journal(turn: Turn, entry: bytes) -> None:
    turn.journal.append(entry)
    turn.journal_bytes += len(entry)


@_rule
def _parent_told(session: Session, record: r.ParentTold) -> None:
    session.parent_knows = record.need
    if record.final:
        session.answer, session.ending = "", None


@_rule
def _chunked(session: Session, record: r.Chunked) -> None:
    turn = running(session)
    turn.chunks, turn.offset = record.number, record.offset + record.size_bytes
    if not session.workflow:
        turn.text += record.text.encode()


@_rule
def _text_reset(session: Session, record: r.TextReset) -> None:
    turn = running(session)
    turn.text, turn.offset = bytearray(), 0


@_rule
def _steered(session: Session, record: r.Steered) -> None:
    turn = running(session)
    turn.steering.append(history.user_message(record.parts))
    turn.context_json = record.context_json or turn.context_json


@_rule
def _signal_received(session: Session, record: r.SignalReceived) -> None:
    session.signals.append(record)


@_rule
def _signal_taken(session: Session, record: r.SignalTaken) -> None:
    del session.signals[record.index]


@_rule
def _limits_changed(session: Session, record: r.LimitsChanged) -> None:
    session.account.limits = record.limits


@_rule
def _usage_settled(session: Session, record: r.UsageSettled) -> None:
    session.account.uncertain -= record.released
    session.account.spent += record.spent


@_rule
def _upgraded(session: Session, record: r.Upgraded) -> None:
    session.revision = record.revision
    session.grants = {}
    session.measured_tokens = session.measured_bytes = 0
