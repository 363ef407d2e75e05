"""Ending a Session that cannot be loaded, without loading it.

Its log is kept, and gains the events that end it. No writer takes it up again, and for readers an empty checkpoint
stands in for all that went before.
"""

from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from agentruntime.contract import Failure
from agentruntime.errors import Unavailable
from agentruntime.kernel import ids
from agentruntime.kernel import records as r
from agentruntime.kernel.commands import Abort, Mail, Report
from agentruntime.kernel.state import Session
from agentruntime.kernel.writer import Mark
from agentruntime.store.database import now_ms
from agentruntime.store.parts import Store
from agentruntime.store.schema import migrations
from agentruntime.store.sessions import CHECKPOINT_FORMAT

BURIED = -1
"""Its strikes."""
ROWS_PER_READ = 256
REASON = "the runtime could not load this Session"


@dataclass
class _Remains:
    """What can be told from the rows of a log that still decode."""

    head: int = 0
    events: int = 0
    positions: int = 0
    parent: r.Parent | None = None
    unfinished: dict[int, int] = field(default_factory=dict)
    unreadable: list[int] = field(default_factory=list)

    def read(self, head: int, body: bytes) -> None:
        after, self.head = self.head, head
        try:
            commit = r.decode_commit(body)
        except msgspec.DecodeError:
            # Any of its records may have been an event, and no sequence number may be used twice.
            self.events += head - after
            self.unreadable.append(head)
            return
        self.events = commit.events + sum(isinstance(record, r.Visible) for record in commit.records)
        for number, record in commit.numbered():
            if isinstance(record, r.Created):
                self.parent = record.parent
            elif isinstance(record, r.InputAdmitted):
                self.positions += 1
                self.unfinished[number] = self.positions
            elif isinstance(record, r.TurnEnded):
                self.unfinished.pop(record.turn, None)


async def drop_mail(store: Store, key: int) -> None:
    """For a buried Session, whose mail would otherwise come up for ever."""
    with suppress(Unavailable):
        await store.database.run("drop_mail", (key,))


async def bury(store: Store, key: int) -> bool:
    """False if the Session moves on meanwhile, or if a newer release has the store: that one may well load it."""
    row, remains = await store.sessions.row(key), _Remains()
    if row is None or row.erased:
        return False
    while rows := await store.database.run("remains", (key, remains.head, ROWS_PER_READ)):
        for head, body in rows:
            remains.read(head, body)
    now, failure, status = max(now_ms(), row.updated_at), Failure("internal", REASON, False), row.status
    records: list[r.Record] = []
    mail: list[Mail] = []
    if status in ("open", "closing"):
        for turn, position in remains.unfinished.items():
            records.append(r.TurnEnded(r.TurnSummary(turn, position, "failed", completed_at=now, failure=failure)))
        records.append(r.StatusChanged(status := "failed"))
        for (child,) in await store.database.run("open_children", {"root": (row.lineage or [key])[0], "key": key}):
            mail.append(Mail(ids.derived_key(key, child, "buried"), child, Abort()))
        if parent := remains.parent:
            report = Report(parent.operation, parent.attempt, r.Outcome("failed_definite", REASON))
            mail.append(Mail(ids.derived_key(key, "buried"), parent.lineage[-1], report))
    head, events = row.head + len(records), remains.events + len(records)
    state = Session(key, head, events, row.created_at, now, row.tenant, row.principal, row.agent, row.revision)
    state.status = status
    async with store.database.transaction() as transaction:
        change = {"key": key, "after": row.head, "head": head, "at": now, "status": status}
        if not await transaction.run("bury", {**change, "format": len(migrations())}):
            return False
        if records:
            body = r.encode(r.Commit(row.head, remains.events, now, records))
            await transaction.run("epitaph", (key, head, now, int(Mark.EVENT | Mark.TURN_END), body))
        tomb = {"key": key, "head": head, "body": CHECKPOINT_FORMAT + r.encode(state), "unreadable": remains.unreadable}
        await transaction.run("seal", tomb)
        for each in mail:
            await transaction.run("post_mail", {"id": each.id, "session": each.session, "body": r.encode(each.command)})
    return True
