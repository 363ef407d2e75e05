"""One step of one Session: the records that it adds, and the actions that wait on their commit."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agentruntime.kernel import fold, ids
from agentruntime.kernel.commands import Command, Mail
from agentruntime.kernel.definitions import Authority, Definition, Revision
from agentruntime.kernel.jobs import Job
from agentruntime.kernel.records import Record, TurnSummary
from agentruntime.kernel.state import Approval, Operation, Session

NEVER = 2**53


@dataclass(slots=True)
class Transition:
    """Each record changes `session` at once, so a transition whose commit fails is thrown away with its Session."""

    session: Session
    revisions: Mapping[int, Revision]
    authority: Authority
    now: int
    epoch: int
    worker: int
    """The runner that takes new Attempts, or 0 if none may start."""

    records: list[Record] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    mail: list[Mail] = field(default_factory=list)
    stops: list[tuple[int, int]] = field(default_factory=list)
    """The runners and Attempts of work that is no longer wanted."""
    voids: list[int] = field(default_factory=list)
    """Consequential Attempts that must not start, unless they have been claimed already."""
    flagged: dict[int, tuple[Operation, Approval | None]] = field(default_factory=dict)
    """What has come to need a person, or ceased to, by the number of the Operation or the Approval."""
    ended: list[tuple[TurnSummary, str]] = field(default_factory=list)
    consulted: bool = False
    """It relied on `authority`."""
    unapproved: list[str] = field(default_factory=list)
    """Consequential tools that it starts on the understanding that the tree has no doubt about them."""
    late: bool = False
    """It touches an Operation whose Turn has ended."""
    due: int = NEVER
    starved: bool = False
    """An Attempt waits only for a worker."""

    @property
    def definition(self) -> Definition:
        return self.revisions[self.session.revision].definition

    def emit(self, record: Record) -> int:
        self.records.append(record)
        self.session.updated_at = self.now
        fold.apply(self.session, record)
        return self.session.head

    def wait_until(self, time: int) -> bool:
        """Whether `time` is still to come, in which case the Session is due then."""
        if time <= self.now:
            return False
        self.due = min(self.due, time)
        return True

    def flag(self, operation: Operation, approval: Approval | None = None) -> None:
        self.flagged[approval.number if approval else operation.number] = (operation, approval)

    def send(self, session: int, command: Command) -> None:
        """At any one head, a Session sends another at most one command of each kind."""
        mail_id = ids.derived_key(self.session.key, self.session.head, session, type(command).__name__)
        self.mail.append(Mail(mail_id, session, command))
