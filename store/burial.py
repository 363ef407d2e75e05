"""Ending a Session that cannot be loaded, without loading it.

Its log is kept, and gains the events that end it. No writer takes it up again, and for readers an empty checkpoint
stands in for all that went before. Calls that may have taken effect stay listed until an admin settles them.
"""

from contextlib import suppress

from agentruntime.contract import Failure
from agentruntime.errors import Unavailable
from agentruntime.kernel import attention, ids, stages
from agentruntime.kernel import commands as c
from agentruntime.kernel import records as r
from agentruntime.kernel.jobs import NEVER_STARTED, WORKER_LOST
from agentruntime.kernel.outcomes import finding
from agentruntime.kernel.remains import Remains
from agentruntime.kernel.state import Operation, Session
from agentruntime.kernel.writer import Mark
from agentruntime.store.database import Transaction, now_ms
from agentruntime.store.ledger import Claim
from agentruntime.store.parts import Store
from agentruntime.store.schema import migrations
from agentruntime.store.sessions import CHECKPOINT_FORMAT, Duplicate, add_receipt

BURIED = -1
"""Its strikes."""
ROWS_PER_READ = 256
REASON = "the runtime could not load this Session"


class _Overtaken(Exception):
    """The Session has moved on, or a newer release has the store: that one may well load it."""


async def drop_mail(store: Store, key: int) -> None:
    """For a buried Session, whose mail would otherwise come up for ever."""
    with suppress(Unavailable):
        await store.database.run("drop_mail", (key,))


async def bury(store: Store, key: int) -> bool:
    """False if it was overtaken."""
    row, remains = await store.sessions.row(key), Remains()
    if row is None or row.erased:
        return False
    while rows := await store.database.run("remains", (key, remains.head, ROWS_PER_READ)):
        for head, body in rows:
            remains.read(head, body)
    times = row.created_at, max(now_ms(), row.updated_at)
    tomb = Session(key, row.head, remains.events, *times, row.tenant, row.principal, row.agent, row.revision)
    tomb.status, tomb.parent = row.status, remains.parent
    records = [each for operation in remains.effects() for each in await _account_for(store, key, operation)]
    mail: list[c.Mail] = []
    if row.status in ("open", "closing"):
        tomb.status, failure = "failed", Failure("internal", REASON, False)
        for turn, position in remains.unfinished.items():
            summary = r.TurnSummary(turn, position, "failed", completed_at=tomb.updated_at, failure=failure)
            records.append(r.TurnEnded(summary))
        records.append(r.StatusChanged("failed"))
        for (child,) in await store.database.run("open_children", {"root": (row.lineage or [key])[0], "key": key}):
            mail.append(c.Mail(ids.derived_key(key, child, "buried"), child, c.Abort()))
    if (parent := remains.parent) and not remains.parent_told:
        outcome = r.Outcome("failed_definite", REASON, spent=remains.spent, uncertain=remains.unaccounted_usage())
        report = c.Report(parent.operation, parent.attempt, outcome)
        mail.append(c.Mail(ids.derived_key(key, "buried"), parent.lineage[-1], report))
    with suppress(_Overtaken):
        async with store.database.transaction() as transaction:
            await _engrave(transaction, tomb, records)
            await transaction.run("hide_remains", {"key": key, "unreadable": remains.unreadable})
            for operation in remains.effects():
                if operation.in_doubt:
                    matter = attention.matter(tomb, operation.name, operation, None)
                    columns = (matter.number, matter.root, matter.at, matter.at, row.tenant, row.principal, matter.name)
                    await transaction.run("list_unknown", (key, *columns, r.encode(matter)))
            for each in mail:
                await transaction.run(
                    "post_mail", {"id": each.id, "session": each.session, "body": r.encode(each.command)}
                )
        return True
    return False


async def _account_for(store: Store, key: int, operation: Operation) -> list[r.Record]:
    """Void its Attempt if that has not started, and else leave it to a person."""
    records: list[stages.OperationRecord] = []
    if (attempt := operation.open_attempt) and not attempt.record.reconciles:
        [holder] = await store.ledger.claim([Claim(key, attempt.number)])
        outcome = WORKER_LOST if holder else NEVER_STARTED
        records.append(r.OutcomeRecorded(operation.number, attempt.number, outcome))
        stages.update(operation, records[-1], 0, 0)
    if operation.in_doubt and not operation.held:
        records.append(r.Held(operation.turn, operation.number, "unknown", REASON))
        stages.update(operation, records[-1], 0, 0)
    return list(records)


async def settle(store: Store, submission: c.Submission) -> c.Reply:
    """Record an admin's finding about a buried Session's call."""
    key, command = submission.session, submission.command
    assert isinstance(command, c.Settle)
    try:
        tomb, matter = await store.sessions.state(key), await store.matters.get(key, command.operation)
        if matter is None or not matter.open:
            return c.Refused("conflict", "the Operation's outcome is not unknown")
        tomb.updated_at = max(now_ms(), tomb.updated_at)
        async with store.database.transaction() as transaction:
            if submission.receipt:
                await add_receipt(transaction, submission.receipt, key, matter.turn)
            await _engrave(transaction, tomb, [finding(command), r.Noted("operation.settled", matter.turn)])
            await transaction.run("close_matter", (key, matter.number))
    except Duplicate:
        return c.Again("duplicate")
    except _Overtaken:
        return c.Again("moved")
    except Unavailable as outage:
        return c.Refused("unavailable", outage.message)
    return c.Done(tomb.updated_at, matter.turn)


async def _engrave(transaction: Transaction, tomb: Session, records: list[r.Record]) -> None:
    """Add to the log, and move the checkpoint past that, so that nothing is ever folded."""
    commit = r.Commit(tomb.head, tomb.events, tomb.updated_at, records)
    tomb.head, tomb.events = commit.head, tomb.events + sum(isinstance(each, r.Visible) for each in records)
    row = {"key": tomb.key, "after": commit.after, "head": tomb.head, "at": commit.at, "status": tomb.status}
    if not await transaction.run("bury", {**row, "format": len(migrations())}):
        raise _Overtaken
    if records:
        marks = Mark.EVENT | Mark.TURN_END | Mark.LATE
        await transaction.run("epitaph", (tomb.key, tomb.head, commit.at, int(marks), r.encode(commit)))
    await transaction.run("seal", (tomb.key, tomb.head, CHECKPOINT_FORMAT + r.encode(tomb)))
