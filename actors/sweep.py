"""Recovery: finding in Postgres whatever is due, has lost its writer, or was sent and never arrived."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import datetime, timedelta

from agentruntime.actors.pool import Pool
from agentruntime.errors import Unavailable
from agentruntime.store.database import now_ms
from agentruntime.store.leases import Worker
from agentruntime.store.parts import Store

SWEEP_SECONDS = 0.75
GAP_SECONDS = 4
"""A longer gap between two looks at the leases means that the store, or this machine, stood still."""
LOOK_AHEAD_MS = 1250
"""A Session is woken before its timer, which its actor then keeps to the millisecond."""
BATCH = 512

log = logging.getLogger(__name__)


class Sweep:
    def __init__(self, pool: Pool, store: Store, lease_seconds: float) -> None:
        self._pool, self._store, self._lease_seconds = pool, store, lease_seconds
        self._waking: set[int] = set()
        self._tended_at = time.monotonic()
        self._reachable_since = self._tended_at - lease_seconds / 2
        self._store_time: datetime | None = None
        self._pools: set[int] = set()
        self._code_changed = True
        self.reachable = True

    async def run(self) -> None:
        pool = self._pool
        while not pool.draining:
            pool.sweep_wanted.clear()
            try:
                await self._tend()
                await self._wake_stalled()
                await self._wake_due()
                self.reachable = True
            except Unavailable:
                self._note_outage()
                self.reachable = False
            except Exception:
                log.exception("the sweep failed")
            with suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_SECONDS):
                    await pool.sweep_wanted.wait()

    def _note_outage(self) -> None:
        self._reachable_since = self._pool.staff.disturbed_at = time.monotonic()

    async def _tend(self) -> None:
        pool, store, now = self._pool, self._store, time.monotonic()
        if now - self._tended_at < SWEEP_SECONDS:
            return pool.staff.replenish()
        if now - self._tended_at > GAP_SECONDS:
            self._note_outage()
        self._tended_at, known = now, pool.known()
        # After an outage or a pause of the machine, every lease looks lapsed until its holder has had time to renew.
        # The bound is for a pause that begins while this statement is on its way.
        settled = now - self._reachable_since > self._lease_seconds
        bound = self._store_time + timedelta(seconds=GAP_SECONDS) if settled and self._store_time else None
        self._store_time = await store.leases.reap(bound)
        workers = await store.leases.workers()
        pool.tend(known, workers)
        self._note_pools(workers)
        if len(mail := await store.ledger.take_mail(BATCH)) == BATCH:
            self._tended_at -= SWEEP_SECONDS
            pool.sweep_wanted.set()
        if mail:
            await asyncio.wait([pool.deliver(each) for each in mail], timeout=SWEEP_SECONDS)

    def _note_pools(self, workers: list[Worker]) -> None:
        """During a deploy, a workflow may stall on the old code of a `serve` that is about to leave."""
        pools = {worker.pool for worker in workers}
        self._code_changed |= bool(self._pools - pools) and self._pool.ready
        self._pools = pools

    async def _wake_stalled(self) -> None:
        if self._code_changed:
            for key in await self._store.ledger.stalled():
                self._pool.wake(key, new_code=True)
            self._code_changed = False

    async def _wake_due(self) -> None:
        pool = self._pool
        room = sum(not member.sessions for member in pool.staff.members) if pool.dedicated else BATCH
        found = await self._store.ledger.due(now_ms() + LOOK_AHEAD_MS, room + len(self._waking) + 1)
        due = [key for key in found if key not in self._waking]
        pool.waiting = pool.dedicated and len(due) > room
        if pool.waiting:
            pool.staff.grow()
        wakings = [self._wake(key) for key in due[:room]] if pool.staff.members else []
        if wakings:
            await asyncio.wait(wakings, timeout=SWEEP_SECONDS)
            if len(due) > room:
                pool.sweep_wanted.set()

    def _wake(self, key: int) -> asyncio.Task[None]:
        self._waking.add(key)
        task = self._pool.wake(key)
        task.add_done_callback(lambda _: self._waking.discard(key))
        return task
