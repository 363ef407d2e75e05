"""The Sessions that one actor holds: loading them, committing for all at once, and parking them."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from operator import attrgetter

from msgspec.structs import replace

from agentruntime.actors import protocol, tracing
from agentruntime.actors.claims import Claims
from agentruntime.actors.config import ActorConfig, Duty
from agentruntime.actors.dispatch import Dispatch
from agentruntime.actors.metrics import COMMIT_TIME, COMMITS, EVENTS, count_turn
from agentruntime.actors.resident import Answer, Resident
from agentruntime.errors import Unavailable
from agentruntime.executors.place import report
from agentruntime.kernel import commands as c
from agentruntime.kernel import ids
from agentruntime.kernel.state import Session
from agentruntime.kernel.transition import NEVER
from agentruntime.kernel.writer import NO_SESSION, Poisoned, Proposal, in_flight
from agentruntime.store.batching import Batcher, FairBatcher, spawn
from agentruntime.store.burial import BURIED, bury, drop_mail
from agentruntime.store.catalog import declared_key
from agentruntime.store.database import DatabaseError, Outage, now_ms
from agentruntime.store.folders import session_folder
from agentruntime.store.leases import SUSPECT_STRIKES, Worker
from agentruntime.store.ledger import Acquired, Verdict
from agentruntime.store.parts import Store

IDLE_SECONDS = 2
STAY_FOR_TIMER_MS = 2000
"""Longer than the sweep looks ahead, so that a Session that it wakes for a timer stays for it."""
RETRY_SECONDS = 0.25
MAX_FAILURES = 3
SESSIONS_PER_COMMIT = 256
SEATS: dict[Duty, int] = {"dedicated": 1, "lobby": 0}

ABSENT = c.Refused("not_found", NO_SESSION)
ENDED = c.Refused("conflict", "the Session has ended, and cannot be loaded")
BROKEN = c.Refused("internal", "the runtime failed on this command, and the Session is unchanged")
log = logging.getLogger(__name__)


def _tell(replies: Iterable[tuple[Answer, c.Reply]]) -> None:
    for answer, reply in replies:
        if answer:
            answer(reply)


class Residence:
    """Where seats are limited, only that many Sessions start work here. Any other only has its commands committed."""

    def __init__(
        self,
        config: ActorConfig,
        worker: int,
        duty: Duty,
        store: Store,
        notify: Callable[[protocol.Notice], None],
        on_runner_lost: Callable[[], None],
    ) -> None:
        self._config, self._worker, self._store, self._notify = config, worker, store, notify
        self._seats, self._is_cell = SEATS.get(duty), duty == "cell"
        self.residents: dict[int, Resident] = {}
        self.watched: set[int] = set()
        self.draining = False
        self.traces = tracing.exporter(config, store)
        self._seated = 0
        self._dispatch = Dispatch(config, Claims(store.ledger), self.submit, self._speak, on_runner_lost)
        self._loads, self._parkings = Batcher(self._load), Batcher(self._park)
        self._commits = FairBatcher(self._commit, SESSIONS_PER_COMMIT, attrgetter("tenant"))

    def hear_of(self, workers: list[Worker]) -> None:
        self._dispatch.hear_of(workers)
        for resident in self.residents.values():
            if resident.starved and self._runner_for(resident):
                self._wake(resident)

    def submit(self, submission: c.Submission, answer: Answer, from_pool: bool = False) -> None:
        key, command = submission.session, submission.command
        resident = self.residents.get(key) or self._admit(key)
        resident.submissions += from_pool
        if isinstance(command, c.Create | c.Spawn | c.Upgrade) and command.revision not in resident.revisions:
            spawn(self._submit_with_revision(submission, command, answer))
        elif isinstance(command, c.Admit) and self._is_overloaded(submission.tenant):
            _tell([(answer, c.Refused("unavailable", "too much work is queued: try again shortly"))])
        else:
            if not resident.epoch and not resident.occupied and isinstance(command, c.Create | c.Spawn):
                # If it exists after all, its first commit fails and it is loaded.
                resident.tenant = command.tenant
                resident.load(Session(key), 1, self._store.catalog.known_authority(command.tenant))
            if resident.draft and not isinstance(command, c.Report):
                resident.write_draft()
            resident.post(submission, answer)
            self._wake(resident)

    def _admit(self, key: int) -> Resident:
        resident = self.residents[key] = Resident(key, self._store.catalog.revisions)
        resident.seated = self._seats is None or self._seated < self._seats
        self._seated += resident.seated
        return resident

    def _is_overloaded(self, tenant: str) -> bool:
        backlog, bounds = self._dispatch.backlog, self._config.bounds
        return backlog[tenant] >= bounds.backlog_for_tenant or (
            len(self.residents) >= bounds.backlog and backlog.total() >= bounds.backlog
        )

    async def _submit_with_revision(
        self, submission: c.Submission, command: c.Create | c.Spawn | c.Upgrade, answer: Answer
    ) -> None:
        catalog = self._store.catalog
        try:
            if isinstance(command, c.Spawn):
                revision = await catalog.latest(declared_key(command.tenant, command.agent))
            else:
                revision = await catalog.revision(command.revision)
        except Unavailable as outage:
            return _tell([(answer, c.Refused("unavailable", outage.message))])
        if revision is None:
            return _tell([(answer, c.Refused("not_found", "there is no such Agent revision"))])
        catalog.revisions[revision.key] = revision
        self.submit(replace(submission, command=replace(command, revision=revision.key)), answer)

    def _wake(self, resident: Resident) -> None:
        if not resident.occupied and self.residents.get(resident.key) is resident:
            resident.occupied = True
            (self._loads if resident.session is None else self._commits).put(resident)

    def _runner_for(self, resident: Resident) -> int:
        return self._dispatch.runner_for(resident.key) if resident.seated and not self.draining else 0

    def _is_watched(self, key: int) -> bool:
        return key in self.watched or protocol.EVERY_SESSION in self.watched

    def _speak(self, spoke: protocol.Spoke) -> None:
        if self._is_watched(spoke.session):
            self._notify(spoke)

    # Loading

    async def _load(self, batch: list[Resident]) -> None:
        try:
            found = await self._store.ledger.acquire(self._worker, [each.key for each in batch], self._is_cell)
        except (Unavailable, DatabaseError) as error:
            if isinstance(error, DatabaseError):
                report("acquiring Sessions", error)
            for resident in batch:
                self._ride_out(resident, Outage())
            return
        for resident, acquired in zip(batch, found, strict=True):
            if acquired is None:
                self._load_absent(resident)
            elif acquired.strikes == BURIED:
                spawn(drop_mail(self._store, resident.key))
                self._evict(resident, ENDED, stop=True)
            elif not acquired.writer and acquired.strikes >= SUSPECT_STRIKES:
                self._evict(resident, c.Again("suspect", strikes=acquired.strikes))
            elif acquired.writer != self._worker:
                self._evict(resident, c.Again("moved", acquired.writer))
            else:
                spawn(self._restore(resident, acquired))

    def _load_absent(self, resident: Resident) -> None:
        creating = any(isinstance(letter.submission.command, c.Create | c.Spawn) for letter in resident.mailbox)
        resident.failures += 1
        # A creation that keeps being rejected is that of an erased Session, or of an erased Session's child.
        if creating and resident.failures < MAX_FAILURES:
            resident.load(Session(resident.key), 1, resident.authority)
            self._commits.put(resident)
        else:
            self._evict(resident, ABSENT)

    async def _restore(self, resident: Resident, acquired: Acquired) -> None:
        store = self._store
        try:
            session = await store.sessions.restore(resident.key, acquired.checkpoint, acquired.digest, acquired.tail)
            await store.catalog.revision(session.revision)
            authority = await store.catalog.authority(acquired.tenant, acquired.stamp)
        except Unavailable as outage:
            return self._ride_out(resident, outage)
        except Exception as error:
            report("loading a Session", error, ids.encode("sess", resident.key))
            if isinstance(error, DatabaseError):
                return self._ride_out(resident, Outage())
            return self._fail(resident)
        if acquired.doubts or acquired.cancelled:
            authority = replace(authority, doubts=frozenset(acquired.doubts), cancelled=acquired.cancelled)
        resident.tenant = session.tenant
        resident.load(session, acquired.epoch, authority, sum(map(len, acquired.tail)))
        if resident.seated:
            self._dispatch.adopt(resident)
        self._commits.put(resident)

    def _ride_out(self, resident: Resident, outage: Unavailable) -> None:
        """Callers are told to come back. Outcomes are kept, and the load is tried again."""
        letters = list(resident.mailbox)
        resident.mailbox.clear()
        for letter in letters:
            if isinstance(letter.submission.command, c.Report | c.Streamed):
                resident.mailbox.append(letter)
            else:
                _tell([(letter.token, c.Refused("unavailable", outage.message))])
        _tell(resident.dismiss_watchers())
        # It stays even with nothing to do: the store may have made this actor its writer before the answer was lost.
        asyncio.get_running_loop().call_later(RETRY_SECONDS, self._loads.put, resident)

    # Committing

    async def _commit(self, batch: list[Resident]) -> None:
        now = now_ms()
        pending: list[tuple[Resident, Proposal[Answer]]] = []
        for resident in batch:
            try:
                proposal = resident.prepare(now, self._runner_for(resident))
            except Poisoned as poisoned:
                report("the kernel", poisoned.__cause__ or poisoned, ids.encode("sess", resident.key))
                _tell([(poisoned.letter.token, BROKEN)] if poisoned.letter else [])
                self._fail(resident)
                continue
            if proposal.append is None:
                self._release(resident, proposal)
            else:
                pending.append((resident, proposal))
        if not pending:
            return
        verdicts: list[Verdict]
        began = time.monotonic()
        try:
            verdicts = await self._store.ledger.append(
                self._worker, [each.append for _, each in pending if each.append]
            )
        except Unavailable:
            verdicts = ["rejected"] * len(pending)
        COMMIT_TIME.add((time.monotonic() - began) * 1000)
        COMMITS.add("committed", verdicts.count("committed"))
        for (resident, proposal), verdict in zip(pending, verdicts, strict=True):
            if verdict == "committed":
                self._release(resident, proposal)
                continue
            COMMITS.add(verdict)
            _tell(resident.reject(proposal, verdict == "duplicate"))
            if verdict == "invalid":
                _tell(resident.dismiss(BROKEN))
                self._fail(resident)
            else:
                self._loads.put(resident)

    def _fail(self, resident: Resident) -> None:
        """Our own code has failed on this Session. If it keeps doing so, the Session ends, visibly."""
        resident.failures += 1
        if resident.failures == MAX_FAILURES:
            log.error("%s cannot be kept running, and is failed", ids.encode("sess", resident.key))
            EVENTS.add("session_failed")
            _tell(resident.dismiss(BROKEN))
            resident.post(c.Submission(resident.key, c.Fail()), None)
        if resident.failures <= MAX_FAILURES:
            self._loads.put(resident)
        else:
            spawn(self._bury(resident))

    async def _bury(self, resident: Resident) -> None:
        try:
            buried = await bury(self._store, resident.key)
        except Unavailable as outage:
            return self._ride_out(resident, outage)
        if not buried:
            _tell(resident.dismiss(BROKEN))
            return self._ride_out(resident, Outage())
        self._notify(protocol.Committed(resident.key))
        self._evict(resident, BROKEN, stop=True)

    def _release(self, resident: Resident, proposal: Proposal[Answer]) -> None:
        """The one place where a commit's actions go out."""
        step, append, session = proposal.step, proposal.append, proposal.step.session
        _tell(resident.confirm(proposal))
        if not session.head:
            if not resident.mailbox:
                return self._evict(resident, ABSENT)
        elif append:
            resident.failures = 0
            if step.jobs or step.stops:
                self._dispatch.release(resident, step)
            for summary, _ in step.ended:
                count_turn(session.key, summary)
                if self.traces:
                    self.traces.put(session.key, session.parent, step.revisions[session.revision], summary)
            for mail in step.mail:
                self._notify(protocol.Posted(mail))
            if self.watched and append.body and self._is_watched(session.key):
                self._notify(protocol.Committed(session.key, append.body if len(append.body) < 2**16 else b""))
            if state := resident.checkpoint():
                folder = session_folder(session.tenant, session.principal, session.key)
                spawn(self._store.sessions.save_checkpoint(session.key, session.head, folder, state))
        resident.occupied, resident.active_at = False, time.monotonic()
        if resident.mailbox or (resident.starved and self._runner_for(resident)):
            self._wake(resident)
        elif (self._seats is not None or self._is_cell or self.draining) and self._may_park(resident, step.now):
            self._start_parking(resident)
        elif resident.due - step.now < STAY_FOR_TIMER_MS:
            self._set_timer(resident)

    def _set_timer(self, resident: Resident) -> None:
        if resident.timer:
            resident.timer.cancel()
        delay = (resident.due - now_ms() + 1) / 1000
        resident.timer = asyncio.get_running_loop().call_later(max(delay, 0), self._wake, resident)

    # Parking

    def tend(self) -> None:
        """Call this a few times a second."""
        clock, now = time.monotonic(), now_ms()
        self._dispatch.flush()
        for resident in self.residents.values():
            if resident.draft and resident.draft.is_due(clock):
                resident.write_draft()
                self._wake(resident)
            if resident.occupied:
                continue
            if (self.draining or clock - resident.active_at > IDLE_SECONDS) and self._may_park(resident, now):
                self._start_parking(resident)
            elif resident.due - now < STAY_FOR_TIMER_MS:
                self._set_timer(resident)

    def release(self) -> None:
        for resident in self.residents.values():
            if not resident.occupied:
                self._start_parking(resident)

    def _may_park(self, resident: Resident, now: int) -> bool:
        if resident.attempts:
            return False
        return not resident.seated or self.draining or not (resident.starved or resident.due - now < STAY_FOR_TIMER_MS)

    def _start_parking(self, resident: Resident) -> None:
        resident.occupied = True
        self._parkings.put(resident)

    @staticmethod
    def _due(resident: Resident) -> int | None:
        if resident.session and (resident.starved or in_flight(resident.session)):
            return resident.session.updated_at
        return None if resident.due == NEVER else resident.due

    async def _park(self, batch: list[Resident]) -> None:
        parked = [(each.key, each.epoch, self._due(each)) for each in batch]
        try:
            await self._store.ledger.park(self._worker, parked)
        except (Unavailable, DatabaseError):
            for resident in batch:
                resident.session = None
                self._loads.put(resident)
            return
        now = now_ms()
        for resident, (_, _, due) in zip(batch, parked, strict=True):
            if resident.mailbox:
                resident.session = None
                self._loads.put(resident)
            else:
                self._evict(resident, c.Again("moved"), due is not None and due <= now)

    def _evict(self, resident: Resident, reply: c.Reply, due: bool = False, stop: bool = False) -> None:
        _tell(resident.dismiss(reply))
        self._dispatch.forget(resident, stop=stop or reply is ABSENT)
        if resident.timer:
            resident.timer.cancel()
        self._seated -= resident.seated
        del self.residents[resident.key]
        self._notify(protocol.Parked(resident.key, resident.submissions, due))
