"""The single writer of one Session, without its I/O: commands in, a commit out, and actions once that is durable.

The session actor, the local runtime and the simulator all drive this same code:

    post(...)  ->  prepare()  ->  the store appends  ->  confirm(), or reject() and then load()
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from agentruntime.errors import NotFound, RequestError
from agentruntime.kernel import attention, turns
from agentruntime.kernel import commands as c
from agentruntime.kernel import records as r
from agentruntime.kernel.decide import decide
from agentruntime.kernel.definitions import Authority, Revision
from agentruntime.kernel.state import Attempt, Operation, Session
from agentruntime.kernel.transition import NEVER, Transition
from agentruntime.text import clip

MAX_COMMANDS_PER_COMMIT = 256
CHECKPOINT_AFTER_BYTES = 64 * 1024
NO_SESSION = "there is no such Session"

Token = TypeVar("Token")


class Mark(IntFlag):
    """What a row of the log holds, so that a reader can skip the rows that it has no use for."""

    EVENT = 1
    TURN_END = 2
    TEXT = 4
    ARTIFACT = 8
    LATE = 16


_EVENT = int(Mark.EVENT)
_MARKS: dict[type, int] = dict.fromkeys(r.Visible.__subclasses__(), _EVENT) | {
    r.TurnEnded: int(Mark.EVENT | Mark.TURN_END),
    r.Chunked: int(Mark.TEXT),
    r.TextReset: int(Mark.TEXT),
    r.ArtifactStored: int(Mark.ARTIFACT),
}


@dataclass(slots=True)
class Append:
    """All that one commit asks of the store. It stands or falls whole."""

    session: Session
    """The state after it, for the columns that project it."""
    epoch: int
    after: int
    body: bytes
    marks: int
    due: int | None
    receipt: c.Receipt | None
    subject: int
    delivered: list[int]
    """The mail that it consumes."""
    step: Transition
    title: str | None = None

    def matters(self) -> list[attention.Matter]:
        name = self.step.definition.name
        return [attention.matter(self.session, name, *flagged) for flagged in self.step.flagged.values()]


class Letter(NamedTuple, Generic[Token]):
    """A submission, and whatever its sender needs to be given the reply."""

    submission: c.Submission
    token: Token


@dataclass(slots=True)
class Proposal(Generic[Token]):
    step: Transition
    answers: list[tuple[Letter[Token], c.Reply]] = field(default_factory=list)
    append: Append | None = None
    """None if nothing changed, in which case it can be confirmed at once."""


class Poisoned(Exception):
    """The kernel itself failed on a command. The writer has let go of its state and of that command."""

    def __init__(self, letter: Letter[Any] | None) -> None:
        self.letter = letter


class Writer(Generic[Token]):
    __slots__ = (
        "authority",
        "checkpoint_bytes",
        "due",
        "epoch",
        "key",
        "mailbox",
        "revisions",
        "session",
        "starved",
        "tail_bytes",
        "watchers",
    )

    def __init__(self, key: int, revisions: Mapping[int, Revision]) -> None:
        self.key, self.revisions = key, revisions
        self.session: Session | None = None
        self.epoch, self.authority = 0, Authority()
        self.mailbox: deque[Letter[Token]] = deque()
        self.watchers: list[tuple[int, Token]] = []
        self.due, self.starved = NEVER, False
        self.tail_bytes = self.checkpoint_bytes = 0

    def post(self, submission: c.Submission, token: Token) -> None:
        self.mailbox.append(Letter(submission, token))

    def load(self, session: Session, epoch: int, authority: Authority, tail_bytes: int = 0) -> None:
        """Take up committed state. A Session that does not exist yet is one with no records."""
        self.session, self.epoch, self.authority, self.tail_bytes = session, epoch, authority, tail_bytes

    def prepare(self, now: int, worker: int) -> Proposal[Token]:
        """Decide what is in the mailbox. Until the Proposal is confirmed or rejected, prepare no other."""
        session = self.session
        assert session is not None
        after, events = session.head, session.events
        # A new Session's first commit starts nothing, so that only its own existence can make that commit fail.
        worker = worker if after else 0
        step = Transition(session, self.revisions, self.authority, max(now, session.updated_at), self.epoch, worker)
        proposal: Proposal[Token] = Proposal(step)
        receipt, subject, delivered, letter, advanced = None, 0, [], None, False
        try:
            while self.mailbox and len(proposal.answers) < MAX_COMMANDS_PER_COMMIT:
                # A commit stands or falls with its receipt, so it carries only one.
                if receipt and self.mailbox[0].submission.receipt:
                    break
                letter = self.mailbox.popleft()
                submission, reply = letter.submission, _answer(step, letter.submission)
                proposal.answers.append((letter, reply))
                if isinstance(reply, c.Done):
                    advanced = True
                    if submission.receipt:
                        receipt, subject = submission.receipt, reply.subject
                    if submission.mail:
                        delivered.append(submission.mail)
                letter = None
            if not advanced and session.head:
                turns.advance(step)
            if step.records or receipt or delivered or _is_behind(proposal):
                marks = Mark.LATE.value if step.late else 0
                for record in step.records:
                    marks |= _MARKS.get(type(record), 0)
                body = r.encode(r.Commit(after, events, step.now, step.records)) if step.records else b""
                due = _due_if_lost(step)
                proposal.append = Append(
                    session, self.epoch, after, body, marks, due, receipt, subject, delivered, step
                )
                if session.positions == 1 and marks & _EVENT:
                    proposal.append.title = _title(step.records)
        except Exception as error:
            self.reject(proposal)
            raise Poisoned(letter) from error
        return proposal

    def confirm(self, proposal: Proposal[Token]) -> list[tuple[Token, c.Reply]]:
        """The commit is durable. Gives the replies that are ready. The other actions are on `proposal.step`."""
        step = proposal.step
        self.due, self.starved = step.due, step.starved
        if step.consulted and (self.authority.doubts or self.authority.cancelling):
            # They may be settled by the next call. If they are not, the store refuses it and they are loaded again.
            self.authority = replace(self.authority, doubts=frozenset(), cancelling=False)
        if proposal.append:
            self.tail_bytes += len(proposal.append.body)
        replies: list[tuple[Token, c.Reply]] = []
        for (submission, token), reply in proposal.answers:
            if submission.watch and isinstance(reply, c.Done):
                self.watchers.append((reply.subject, token))
            else:
                replies.append((token, reply))
        if self.watchers:
            replies += self._answer_watchers(step)
        return replies

    def _answer_watchers(self, step: Transition) -> list[tuple[Token, c.Reply]]:
        replies: list[tuple[Token, c.Reply]] = []
        for summary, text in step.ended:
            done = c.Done(step.now, summary.number, summary, text)
            replies += [(token, done) for turn, token in self.watchers if turn == summary.number]
            self.watchers = [watcher for watcher in self.watchers if watcher[0] != summary.number]
        session = step.session
        running = session.turn.number if session.turn else 0
        if self.watchers and session.need():
            replies += [(token, _progress(step, turn)) for turn, token in self.watchers]
            self.watchers = []
        elif gone := [each for each in self.watchers if each[0] != running and each[0] not in session.queue]:
            # Their Turns ended in a commit that this writer never saw confirmed, so they must look in the store.
            replies += [(token, c.Done(0, turn)) for turn, token in gone]
            self.watchers = [each for each in self.watchers if each[0] == running or each[0] in session.queue]
        return replies

    def reject(self, proposal: Proposal[Token], duplicate: bool = False) -> list[tuple[Token, c.Reply]]:
        """The commit failed, or may have. Its commands go back in the mailbox, to be decided on reloaded state."""
        self.session = None
        replies: list[tuple[Token, c.Reply]] = []
        receipt = proposal.append.receipt if proposal.append and duplicate else None
        for letter, _ in reversed(proposal.answers):
            if receipt and letter.submission.receipt is receipt:
                replies.append((letter.token, c.Again("duplicate")))
            else:
                self.mailbox.appendleft(letter)
        return replies

    def dismiss(self, reply: c.Reply) -> list[tuple[Token, c.Reply]]:
        """Let the Session go. Unread commands get `reply`, and watchers are told to look in the store."""
        replies = [(token, reply) for _, token in self.mailbox] + self.dismiss_watchers()
        self.mailbox.clear()
        self.session = None
        return replies

    def dismiss_watchers(self) -> list[tuple[Token, c.Reply]]:
        watchers, self.watchers = self.watchers, []
        return [(token, c.Done(0, turn)) for turn, token in watchers]

    def checkpoint(self) -> bytes | None:
        """The committed state, when the log has grown enough since the last one to pay for writing it."""
        if self.tail_bytes < max(CHECKPOINT_AFTER_BYTES, self.checkpoint_bytes // 4):
            return None
        content = r.encode(self.session)
        self.tail_bytes, self.checkpoint_bytes = 0, len(content)
        return content


def in_flight(session: Session) -> list[tuple[Operation, Attempt]]:
    """The Attempts that a runner should be working on."""
    return [
        (operation, attempt)
        for operation in session.operations.values()
        if (attempt := operation.open_attempt) and attempt.record.worker
    ]


def _is_behind(proposal: Proposal[Any]) -> bool:
    """A Report on an Attempt beyond the head is acknowledged only if the fence shows that no other writer made it."""
    head = proposal.step.session.head
    commands = (letter.submission.command for letter, _ in proposal.answers)
    return any(isinstance(command, c.Report) and 0 < head < command.attempt for command in commands)


def _due_if_lost(step: Transition) -> int | None:
    """When someone must take the Session up, if this writer is gone."""
    if step.jobs or step.starved or in_flight(step.session):
        return step.now
    return None if step.due == NEVER else step.due


def _answer(step: Transition, submission: c.Submission) -> c.Reply:
    session, command = step.session, submission.command
    try:
        if not isinstance(command, c.Create | c.Spawn) and (
            not session.head
            or (submission.tenant and submission.tenant != session.tenant)
            or (submission.principal and submission.principal != session.principal)
        ):
            raise NotFound(NO_SESSION)
        subject = decide(step, command)
    except RequestError as refusal:
        return c.Refused(refusal.code, refusal.message)
    if subject and not submission.watch:
        return _progress(step, subject)
    return c.Done(step.now, subject)


def _progress(step: Transition, number: int) -> c.Done:
    session = step.session
    turn = session.turn if session.turn and session.turn.number == number else session.queue.get(number)
    if turn:
        return c.Done(step.now, number, session.summary(turn), need=session.need())
    return c.Done(step.now, number, *next((each for each in step.ended if each[0].number == number), (None, "")))


def _title(records: list[r.Record]) -> str | None:
    for record in records:
        if isinstance(record, r.InputAdmitted) and isinstance(first := record.parts[0], str):
            return clip(" ".join(first[:200].split()), 80)
    return None
