"""Postgres, as store/sql/functions.sql behaves: each method is one transaction."""

from dataclasses import dataclass, field

from agentruntime.kernel import records
from agentruntime.kernel.commands import Abort
from agentruntime.kernel.definitions import Authority, Rules
from agentruntime.kernel.fold import fold
from agentruntime.kernel.state import Session, decode_session

MAIL_RETRY_MS = 2000


@dataclass(slots=True)
class Row:
    lineage: tuple
    """Its ancestors and then itself."""
    epoch: int = 0
    head: int = 0
    due: int | None = None
    checkpoint: bytes = b""
    tail: list = field(default_factory=list)


class Store:
    def __init__(self, world):
        self.world = world
        self.rows, self.receipts, self.mail, self.claims, self.matters = {}, {}, {}, {}, {}
        self.policies, self.stamp, self._roots = {}, 0, {}

    def revise(self, name, rules):
        self.stamp += 1
        self.policies = self.policies | {name: Rules.of(name, self.stamp, rules)}

    def _cancel_pending(self, row):
        return any(isinstance(mail.command, Abort) and mail.session in row.lineage for mail in self.mail.values())

    def cancelling(self, row):
        cancels = (mail for mail in self.mail.values() if isinstance(mail.command, Abort))
        return any(self._roots[mail.id] == row.lineage[0] for mail in cancels)

    def _doubts(self, row):
        return frozenset(
            matter.name
            for matter in self.matters.values()
            if matter.need in ("unknown", "doubt")
            and matter.root == row.lineage[0]
            and matter.session != row.lineage[-1]
        )

    def acquire(self, key):
        """What `Writer.load` takes."""
        row = self.rows.get(key)
        if row is None:
            return Session(key), 0, Authority(self.policies, self.stamp)
        row.epoch += 1
        session = decode_session(row.checkpoint) if row.checkpoint else Session(key)
        fold(session, map(records.decode_commit, row.tail))
        facts = self._doubts(row), self._cancel_pending(row), self.cancelling(row)
        return session, row.epoch, Authority(self.policies, self.stamp, *facts)

    def save_checkpoint(self, session):
        row = self.rows[session.key]
        if session.head == row.head:
            row.checkpoint, row.tail = records.encode(session), []

    def fence(self, row, append):
        return row.epoch == append.epoch and row.head == append.after

    def append(self, append):
        session, step = append.session, append.step
        row = self.rows.get(session.key) or Row((*(session.parent.lineage if session.parent else ()), session.key))
        if append.receipt and append.receipt.id in self.receipts:
            return "duplicate"
        if not self.fence(row, append):
            return "rejected"
        if step.consulted and (step.authority.stamp != self.stamp or self._cancel_pending(row)):
            return "rejected"
        in_tree = session.parent or session.has_children
        if step.unapproved and in_tree and (self._doubts(row) & set(step.unapproved) or self.cancelling(row)):
            return "rejected"
        self.rows[session.key] = row
        row.head, row.due = session.head, append.due
        if append.body:
            row.tail.append(append.body)
            self.world.auditor.commit(append)
        if append.receipt:
            self.receipts[append.receipt.id] = append.subject
        for attempt in step.voids:
            self.void(session.key, attempt)
        for mail_id in append.delivered:
            self.mail.pop(mail_id, None)
        for mail in step.mail:
            self._roots[mail.id] = session.root
            self.post(mail)
        for matter in append.matters() if step.flagged else ():
            if matter.open:
                self.matters[matter.session, matter.number] = matter
                self.world.people.notify(matter)
            else:
                self.matters.pop((matter.session, matter.number), None)
        return "committed"

    def post(self, mail):
        if self.mail.setdefault(mail.id, mail) is mail:
            self.world.clock.after(MAIL_RETRY_MS, self._redeliver, mail)

    def _redeliver(self, mail):
        if mail.id in self.mail:
            self.world.hosts.deliver(mail)
            self.world.clock.after(MAIL_RETRY_MS, self._redeliver, mail)

    def void(self, key, attempt):
        """Whether the Attempt will never run."""
        return not self.claims.setdefault((key, attempt), False)

    def claim(self, job):
        authorized = job.work.stamp == self.stamp and not self._cancel_pending(self.rows[job.session])
        return self.claims.setdefault((job.session, job.attempt), authorized)
