"""The Ray actor that is the single writer of the Sessions placed on it."""

import asyncio
import logging
import os
from functools import partial

from agentruntime.actors import protocol
from agentruntime.actors.config import ActorConfig, Duty
from agentruntime.actors.leaseholder import Lease, prepare_process, vital
from agentruntime.actors.link import Address, Outbox, listen
from agentruntime.actors.metrics import SESSIONS
from agentruntime.actors.residence import Residence
from agentruntime.errors import Unavailable
from agentruntime.kernel import ids
from agentruntime.kernel.commands import Again, Reply
from agentruntime.store.leases import Worker
from agentruntime.store.parts import Store

TICK_SECONDS = 0.25

log = logging.getLogger(__name__)


def _answer(outbox: Outbox[tuple[int, Reply]], number: int, reply: Reply) -> None:
    outbox.put((number, reply))


class SessionActor:
    def __init__(self, config: ActorConfig, worker: int, duty: Duty) -> None:
        self._config, self._worker, self._duty = config, worker, duty
        self._busy = asyncio.Event()

    def __repr__(self) -> str:
        return f"SessionActor({self._worker}, {self._duty})"

    async def start(self) -> str:
        store = Store(self._config.store)
        await store.open()
        self._lease = Lease(self._config, store, self._worker, self._hear_of)
        self._residence = Residence(self._config, self._worker, self._duty, store, self._notify, self._lease.renew_soon)
        # This one has no connection: it holds the notices until the pool's link is there.
        self._notices: Outbox[protocol.Notice] = Outbox(lambda frame: None)
        self._forwarded = await listen(partial(self._take, False))
        await self._lease.renew()
        self._loops = [vital(self._lease.keep()), vital(self._tick())]
        prepare_process()
        return ""

    async def exchange(self) -> Address:
        """Where its own pool submits commands."""
        return await listen(partial(self._take, True))

    async def forwarded(self) -> Address:
        """Where other pools do, once they have found that a Session is here."""
        return self._forwarded

    async def notices(self) -> Address:
        """Where its own pool hears of commits, mail and parkings."""
        return await listen(self._take_interests)

    def _take(self, from_pool: bool, outbox: Outbox[tuple[int, Reply]], submissions: bytes) -> None:
        for number, submission in protocol.decode_submissions(submissions):
            if from_pool or submission.session in self._residence.residents:
                self._residence.submit(submission, partial(_answer, outbox, number), from_pool)
            else:
                outbox.put((number, Again("moved")))
        self._busy.set()

    def _take_interests(self, outbox: Outbox[protocol.Notice], interests: bytes) -> None:
        if outbox is not self._notices:
            outbox.items, self._notices = self._notices.items, outbox
            outbox.flush_soon()
        for interest in protocol.decode_interests(interests):
            if interest.wanted:
                self._residence.watched.add(interest.session)
                # The pool may have missed a commit while this was on its way.
                self._notify(protocol.Committed(interest.session))
            else:
                self._residence.watched.discard(interest.session)

    async def sessions(self) -> list[str]:
        """The IDs of the Sessions that it holds now."""
        return [ids.encode("sess", key) for key in self._residence.residents]

    async def look_again(self) -> bool:
        """Renew the lease now, and so learn of new runners. Gives whether the store answered."""
        try:
            await self._lease.renew()
        except Unavailable:
            return False
        return True

    async def park_all(self) -> None:
        self._residence.park_all()

    async def drain(self) -> None:
        """Start no more work, and return once what is under way has finished and every Session has parked."""
        self._residence.draining = True
        while self._residence.residents:
            self._residence.tend()
            await asyncio.sleep(0.05)
        if self._residence.traces:
            await self._residence.traces.flush()

    def _notify(self, notice: protocol.Notice) -> None:
        if isinstance(notice, protocol.Parked) or not self._notices.congested:
            self._notices.put(notice)

    def _hear_of(self, workers: list[Worker]) -> None:
        # On a clean stop its lease may be revoked before Ray has ended it, and Ray reports an exit as a crash.
        if not workers and not self._residence.draining:
            log.warning("this actor's lease ran out, and its Sessions have gone to others")
            os._exit(0)
        self._residence.hear_of(workers)
        SESSIONS.set(held=len(self._residence.residents))

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._residence.tend()
            if not self._residence.residents:
                self._busy.clear()
                await self._busy.wait()
            elif any(resident.starved for resident in self._residence.residents.values()):
                self._lease.renew_soon()
