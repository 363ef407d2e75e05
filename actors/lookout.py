"""Watching what one `serve` depends on: Ray's head and nodes, and the store's format. It also publishes its metrics."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from agentruntime.actors import metrics
from agentruntime.actors.pool import Pool
from agentruntime.errors import Unavailable
from agentruntime.store.database import now_ms
from agentruntime.store.parts import Store
from agentruntime.store.schema import migrations

LOOK_SECONDS = 2
STORE_LOOK_SECONDS = 5
MIN_HEAD_SILENCE_SECONDS = 5
NEEDS = ("approval", "unknown", "budget", "stalled")

log = logging.getLogger(__name__)


class Lookout:
    def __init__(self, pool: Pool, store: Store, is_ready: Callable[[], bool], lease_seconds: float) -> None:
        self._pool, self._store, self._is_ready = pool, store, is_ready
        self._silence_seconds = max(2 * lease_seconds, MIN_HEAD_SILENCE_SECONDS)

    async def run(self) -> str:
        """Returns, with the reason, once this process should drain and end."""
        watches = [asyncio.create_task(each) for each in (self._watch_head(), self._watch_store(), self._publish())]
        try:
            done, _ = await asyncio.wait(watches, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for watch in watches:
                watch.cancel()
        log.error("%s Stopping.", reason := done.pop().result())
        return reason

    async def _watch_head(self) -> str:
        """Actors outlive the head by a minute, which is time to finish their work. No process can join another."""
        silent_seconds = 0.0
        # Counted in looks, so that a pause of this process is not taken for the head's silence.
        while silent_seconds < self._silence_seconds:
            asking = asyncio.ensure_future(self._pool.staff.nodes.refresh())
            await asyncio.sleep(LOOK_SECONDS)
            while not asking.done() and silent_seconds < self._silence_seconds:
                silent_seconds += LOOK_SECONDS
                await asyncio.wait([asking], timeout=LOOK_SECONDS)
            answered = asking.done() and not asking.exception()
            silent_seconds = 0 if answered else silent_seconds + LOOK_SECONDS
        return "Ray's head is gone. Serve again once a head is up, and every Session carries on."

    async def _watch_store(self) -> str:
        leases, known = self._store.leases, len(migrations())
        while True:
            with suppress(Unavailable):
                if (found := await leases.store_format()) > known:
                    return f"The database now has format {found}, and this release knows only up to {known}."
                needs, overdue, since = await leases.backlog(now := now_ms())
                needs["unknown"] = needs.get("unknown", 0) + needs.get("doubt", 0)
                metrics.NEEDS.set(**{need: needs.get(need, 0) for need in NEEDS})
                metrics.OVERDUE.set(sessions=overdue, seconds=(now - since) / 1000)
            await asyncio.sleep(STORE_LOOK_SECONDS)

    async def _publish(self) -> str:
        pool, staff = self._pool, self._pool.staff
        while True:
            ready = self._is_ready()
            metrics.HEALTH.set(ready=ready, not_ready=not ready)
            metrics.ACTORS.set(session=len(staff.everyone), runner=len(staff.runners))
            metrics.SESSIONS.set(suspect=len(pool.quarantine.waiting))
            metrics.publish()
            await asyncio.sleep(LOOK_SECONDS)
