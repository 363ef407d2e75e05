"""Becoming a Session's writer and reading its state, and what happens when that cannot be done."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from agentruntime.actors import protocol
from agentruntime.actors.metrics import EVENTS
from agentruntime.actors.resident import Answer, Resident, tell
from agentruntime.actors.roster import Roster
from agentruntime.errors import Unavailable
from agentruntime.executors.place import report
from agentruntime.kernel import commands as c
from agentruntime.kernel import ids
from agentruntime.kernel.state import Session
from agentruntime.kernel.writer import NO_SESSION
from agentruntime.store import burial
from agentruntime.store.batching import Batcher, spawn
from agentruntime.store.database import DatabaseError, Outage
from agentruntime.store.leases import SUSPECT_STRIKES
from agentruntime.store.ledger import Acquired
from agentruntime.store.parts import Store

RETRY_SECONDS = 0.25
MAX_FAILURES = 3

ABSENT = c.Refused("not_found", NO_SESSION)
ENDED = c.Refused("conflict", "the Session has ended, and cannot be loaded")
BROKEN = c.Refused("internal", "the runtime failed on this command, and the Session is unchanged")

log = logging.getLogger(__name__)


class Loader:
    def __init__(
        self,
        worker: int,
        takes_suspects: bool,
        store: Store,
        roster: Roster,
        on_loaded: Callable[[Resident], None],
        notify: Callable[[protocol.Notice], None],
    ) -> None:
        self._worker, self._takes_suspects, self._store = worker, takes_suspects, store
        self._roster, self._on_loaded, self._notify = roster, on_loaded, notify
        self._batcher = Batcher(self._acquire)

    def load(self, resident: Resident) -> None:
        resident.session = None
        self._batcher.put(resident)

    async def _acquire(self, batch: list[Resident]) -> None:
        try:
            found = await self._store.ledger.acquire(self._worker, [each.key for each in batch], self._takes_suspects)
        except (Unavailable, DatabaseError) as error:
            if isinstance(error, DatabaseError):
                report("acquiring Sessions", error)
            for resident in batch:
                self._ride_out(resident, Outage())
            return
        for resident, acquired in zip(batch, found, strict=True):
            if acquired is None:
                self._meet_absent(resident)
            elif acquired.strikes == burial.BURIED:
                self._meet_buried(resident)
            elif not acquired.writer and acquired.strikes >= SUSPECT_STRIKES:
                self._roster.evict(resident, c.Again("suspect", strikes=acquired.strikes))
            elif acquired.writer != self._worker:
                self._roster.evict(resident, c.Again("moved", acquired.writer))
            else:
                spawn(self._restore(resident, acquired))

    def _meet_absent(self, resident: Resident) -> None:
        creating = any(isinstance(letter.submission.command, c.Create | c.Spawn) for letter in resident.mailbox)
        resident.failures += 1
        # A creation that keeps being rejected is that of an erased Session, or of an erased Session's child.
        if creating and resident.failures < MAX_FAILURES:
            resident.load(Session(resident.key), 1, resident.authority)
            self._on_loaded(resident)
        else:
            self._roster.evict(resident, ABSENT, stop=True)

    def _meet_buried(self, resident: Resident) -> None:
        async def settle(submission: c.Submission, answer: Answer) -> None:
            tell([(answer, await burial.settle(self._store, submission))])

        for letter in resident.take_letters(c.Settle):
            spawn(settle(*letter))
        spawn(burial.drop_mail(self._store, resident.key))
        self._roster.evict(resident, ENDED, stop=True)

    async def _restore(self, resident: Resident, acquired: Acquired) -> None:
        store = self._store
        try:
            session = await store.sessions.restore(resident.key, acquired.checkpoint, acquired.digest, acquired.tail)
            if revision := resident.revisions.get(session.revision) or await store.catalog.revision(session.revision):
                resident.revisions[revision.key] = revision
            authority = await store.catalog.authority(acquired.tenant, acquired.stamp)
        except Unavailable as outage:
            return self._ride_out(resident, outage)
        except Exception as error:
            report("loading a Session", error, ids.encode("sess", resident.key))
            if isinstance(error, DatabaseError):
                return self._ride_out(resident, Outage())
            return self.fail(resident)
        if acquired.doubts or acquired.cancelled or acquired.cancelling:
            cancels = {"cancelled": acquired.cancelled, "cancelling": acquired.cancelling}
            authority = replace(authority, doubts=frozenset(acquired.doubts), **cancels)
        resident.tenant = session.tenant
        resident.load(session, acquired.epoch, authority, sum(map(len, acquired.tail)))
        self._on_loaded(resident)

    def _ride_out(self, resident: Resident, outage: Unavailable) -> None:
        """Callers are told to come back. Outcomes are kept, and the load is tried again."""
        kept = resident.take_letters(c.Report, c.Streamed)
        tell(resident.dismiss(c.Refused("unavailable", outage.message)))
        resident.mailbox += kept
        # It stays even with nothing to do: the store may have made this actor its writer before the answer was lost.
        asyncio.get_running_loop().call_later(RETRY_SECONDS, self.load, resident)

    def fail(self, resident: Resident) -> None:
        """Our own code has failed on this Session. If it keeps doing so, the Session ends, visibly."""
        resident.failures += 1
        if resident.failures == MAX_FAILURES:
            log.error("%s cannot be kept running, and is failed", ids.encode("sess", resident.key))
            EVENTS.add("session_failed")
            tell(resident.dismiss(BROKEN))
            resident.post(c.Submission(resident.key, c.Fail()), None)
        if resident.failures <= MAX_FAILURES:
            self.load(resident)
        else:
            spawn(self._bury(resident))

    async def _bury(self, resident: Resident) -> None:
        try:
            buried = await burial.bury(self._store, resident.key)
        except Unavailable as outage:
            return self._ride_out(resident, outage)
        if not buried:
            tell(resident.dismiss(BROKEN))
            return self._ride_out(resident, Outage())
        self._notify(protocol.Committed(resident.key))
        self._roster.evict(resident, BROKEN, stop=True)
