"""Recovery: finding in Postgres whatever is due, has lost its writer, or was sent and never arrived."""

import asyncio
import logging
import time
from contextlib import suppress

from agentruntime.actors.pool import Pool
from agentruntime.errors import Unavailable
from agentruntime.store.database import now_ms
from agentruntime.store.parts import Store

SWEEP_SECONDS = 0.75
LOOK_AHEAD_MS = 1250
"""A Session is woken before its timer, which its actor then keeps to the millisecond."""
BATCH = 512

log = logging.getLogger(__name__)


class Sweep:
    def __init__(self, pool: Pool, store: Store, lease_seconds: float) -> None:
        self._pool, self._store, self._lease_seconds = pool, store, lease_seconds
        self._waking: set[int] = set()
        self._reachable_since = 0.0
        self._tended_at = self._counted_at = time.monotonic()
        self.reachable = True

    async def run(self) -> None:
        pool = self._pool
        with suppress(Unavailable):
            for key in await self._store.ledger.stalled():
                pool.wake(key, new_code=True)
        while not pool.draining:
            pool.sweep_wanted.clear()
            try:
                await self._tend()
                await self._wake_due()
                self.reachable = True
            except Unavailable:
                self._reachable_since, self.reachable = time.monotonic(), False
            except Exception:
                log.exception("the sweep failed")
            with suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_SECONDS):
                    await pool.sweep_wanted.wait()

    async def _tend(self) -> None:
        pool, store, now = self._pool, self._store, time.monotonic()
        if now - self._tended_at < SWEEP_SECONDS:
            return pool.replenish()
        if now - self._tended_at > self._lease_seconds:
            self._reachable_since = now
        self._tended_at, known = now, pool.known()
        # After an outage or a pause of the machine, every lease looks lapsed until its holder has had time to renew.
        await store.leases.reap(lapsed=now - self._reachable_since > self._lease_seconds / 2)
        pool.tend(known, await store.leases.workers())
        while len(mail := await store.ledger.take_mail(BATCH)) > 0:
            deliveries = [pool.deliver(each) for each in mail]
            if len(mail) < BATCH:
                break
            await asyncio.wait(deliveries, timeout=SWEEP_SECONDS)
        if now - self._counted_at > 10:
            self._counted_at = now
            await pool.count_cores()

    async def _wake_due(self) -> None:
        pool = self._pool
        room = sum(not member.sessions for member in pool.members) if pool.dedicated else BATCH
        found = await self._store.ledger.due(now_ms() + LOOK_AHEAD_MS, room + len(self._waking) + 1)
        due = [key for key in found if key not in self._waking]
        pool.waiting = pool.dedicated and len(due) > room
        wakings = [self._wake(key) for key in due[:room]] if pool.members else []
        if wakings:
            await asyncio.wait(wakings, timeout=SWEEP_SECONDS)
            if len(due) > room:
                pool.sweep_wanted.set()

    def _wake(self, key: int) -> asyncio.Task[None]:
        self._waking.add(key)
        task = self._pool.wake(key)
        task.add_done_callback(lambda _: self._waking.discard(key))
        return task
