"""The Sessions that one actor holds: taking their commands, committing for all at once, and releasing the actions."""

import asyncio
import time
from collections.abc import Callable
from operator import attrgetter

from msgspec.structs import replace

from agentruntime.actors import protocol, tracing
from agentruntime.actors.claims import Claims
from agentruntime.actors.config import ActorConfig, Duty
from agentruntime.actors.dispatch import Dispatch
from agentruntime.actors.loader import ABSENT, BROKEN, Loader
from agentruntime.actors.metrics import COMMIT_TIME, COMMITS, count_turn
from agentruntime.actors.parking import Parking
from agentruntime.actors.resident import Answer, Resident, tell
from agentruntime.actors.roster import Roster
from agentruntime.errors import Unavailable
from agentruntime.executors.place import report
from agentruntime.kernel import commands as c
from agentruntime.kernel import ids
from agentruntime.kernel.state import Session
from agentruntime.kernel.writer import Poisoned, Proposal
from agentruntime.store.batching import FairBatcher, spawn
from agentruntime.store.catalog import declared_key
from agentruntime.store.database import now_ms
from agentruntime.store.folders import session_folder
from agentruntime.store.leases import Worker
from agentruntime.store.ledger import Verdict
from agentruntime.store.parts import Store

IDLE_SECONDS = 2
STAY_FOR_TIMER_MS = 2000
"""Longer than the sweep looks ahead, so that a Session that it wakes for a timer stays for it."""
SESSIONS_PER_COMMIT = 256


class Residence:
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
        self._parks_at_once = duty != "shared"
        self._dispatch = Dispatch(config, Claims(store.ledger), self.submit, self._speak, on_runner_lost)
        self._roster = Roster(duty, self._dispatch, notify)
        self._loader = Loader(worker, duty == "cell", store, self._roster, self._take_up, notify)
        self._parking = Parking(worker, store.ledger, self._roster, self._loader.load)
        self._commits = FairBatcher(self._commit, SESSIONS_PER_COMMIT, attrgetter("tenant"))
        self.residents = self._roster.residents
        self.watched: set[int] = set()
        self.draining = False
        self.traces = tracing.exporter(config, store)

    def hear_of(self, workers: list[Worker]) -> None:
        self._dispatch.hear_of(workers)
        for resident in self.residents.values():
            if resident.starved and self._runner_for(resident):
                self._wake(resident)

    def submit(self, submission: c.Submission, answer: Answer, from_pool: bool = False) -> None:
        key, command = submission.session, submission.command
        resident = self.residents.get(key) or self._roster.admit(key)
        resident.submissions += from_pool
        if isinstance(command, c.Create | c.Spawn | c.Upgrade):
            if (revision := self._store.catalog.known_revision(command.revision)) is None:
                spawn(self._submit_with_revision(submission, command, answer))
                return
            resident.revisions[revision.key] = revision
            if not (resident.epoch or resident.occupied or isinstance(command, c.Upgrade)):
                # If it exists after all, its first commit fails and it is loaded.
                resident.tenant = command.tenant
                resident.load(Session(key), 1, self._store.catalog.known_authority(command.tenant))
        elif isinstance(command, c.Admit) and self._is_overloaded(submission.tenant):
            tell([(answer, c.Refused("unavailable", "too much work is queued: try again shortly"))])
            return
        if resident.draft and not isinstance(command, c.Report):
            resident.write_draft()
        resident.post(submission, answer)
        self._wake(resident)

    def _is_overloaded(self, tenant: str) -> bool:
        dispatch, bounds = self._dispatch, self._config.bounds
        return dispatch.backlog[tenant] >= bounds.backlog_for_tenant or dispatch.whole_backlog >= bounds.backlog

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
            return tell([(answer, c.Refused("unavailable", outage.message))])
        if revision is None:
            return tell([(answer, c.Refused("not_found", "there is no such Agent revision"))])
        self.submit(replace(submission, command=replace(command, revision=revision.key)), answer)

    def _wake(self, resident: Resident) -> None:
        if not resident.occupied and self.residents.get(resident.key) is resident:
            resident.occupied = True
            self._loader.load(resident) if resident.session is None else self._commits.put(resident)

    def _take_up(self, resident: Resident) -> None:
        if resident.seated:
            self._dispatch.adopt(resident)
        self._commits.put(resident)

    def _runner_for(self, resident: Resident) -> int:
        return self._dispatch.runner_for(resident.key) if resident.seated and not self.draining else 0

    def _is_watched(self, key: int) -> bool:
        return key in self.watched or protocol.EVERY_SESSION in self.watched

    def _speak(self, spoke: protocol.Spoke) -> None:
        if self._is_watched(spoke.session):
            self._notify(spoke)

    async def _commit(self, batch: list[Resident]) -> None:
        now = now_ms()
        pending: list[tuple[Resident, Proposal[Answer]]] = []
        for resident in batch:
            try:
                proposal = resident.prepare(now, self._runner_for(resident))
            except Poisoned as poisoned:
                report("the kernel", poisoned.__cause__ or poisoned, ids.encode("sess", resident.key))
                tell([(poisoned.letter.token, BROKEN)] if poisoned.letter else [])
                self._loader.fail(resident)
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
            tell(resident.reject(proposal, verdict == "duplicate"))
            if verdict == "invalid":
                tell(resident.dismiss(BROKEN))
                self._loader.fail(resident)
            else:
                self._loader.load(resident)

    def _release(self, resident: Resident, proposal: Proposal[Answer]) -> None:
        """The one place where a commit's actions go out."""
        step, append, session = proposal.step, proposal.append, proposal.step.session
        tell(resident.confirm(proposal))
        if not session.head:
            if not resident.mailbox:
                return self._roster.evict(resident, ABSENT, stop=True)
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
        else:
            self._rest(resident, step.now, self._parks_at_once)

    def _rest(self, resident: Resident, now: int, park: bool) -> None:
        """It has nothing to commit. It stays for work under way, and for whatever it could soon do from here."""
        soon = resident.due - now < STAY_FOR_TIMER_MS
        stays = resident.attempts or (resident.seated and not self.draining and (soon or resident.starved))
        if (park or self.draining) and not stays:
            self._parking.begin(resident)
        elif soon:
            if resident.timer:
                resident.timer.cancel()
            delay_seconds = max(resident.due - now_ms() + 1, 0) / 1000
            resident.timer = asyncio.get_running_loop().call_later(delay_seconds, self._wake, resident)

    def tend(self) -> None:
        """Call this a few times a second."""
        clock, now = time.monotonic(), now_ms()
        self._dispatch.flush()
        for resident in self.residents.values():
            if resident.draft and resident.draft.is_due(clock):
                resident.write_draft()
                self._wake(resident)
            if not resident.occupied:
                self._rest(resident, now, clock - resident.active_at > IDLE_SECONDS)

    def park_all(self) -> None:
        """Those that are between commits. Their next writers adopt the work that they have under way."""
        for resident in self.residents.values():
            if not resident.occupied:
                self._parking.begin(resident)
