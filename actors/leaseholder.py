"""What session actors and runners share: a store, and a lease that they keep renewing."""

import asyncio
import gc
import logging
import os
import resource
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from agentruntime.actors import metrics
from agentruntime.actors.config import ActorConfig
from agentruntime.errors import Unavailable
from agentruntime.store.leases import Worker
from agentruntime.store.parts import Store

RENEWALS_FOR_EACH_LEASE = 5
log = logging.getLogger(__name__)


def prepare_process() -> None:
    """Call once start-up is over, in each process that serves many Sessions at once."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Collections are otherwise frequent, and each full one walks every module.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def vital(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Run a loop that an actor is useless without. If it fails, the process ends, and the pool starts another."""

    async def guarded() -> None:
        try:
            await work
        except Exception:
            log.exception("an actor's own loop failed")
            os._exit(1)

    return asyncio.create_task(guarded())


class Lease:
    def __init__(self, config: ActorConfig, store: Store, worker: int, hear: Callable[[list[Worker]], None]) -> None:
        """`hear` is told who has a lease after each renewal. Nobody, if this one is lost for good."""
        self._seconds, self._leases, self._worker, self._hear = config.lease_seconds, store.leases, worker, hear
        self._wanted = asyncio.Event()
        self.renewed_at = 0.0
        self.lost = False

    async def renew(self) -> None:
        began = time.monotonic()
        workers = await self._leases.renew(self._worker, self._seconds)
        self.renewed_at, self.lost = began, not workers
        self._hear(workers)
        metrics.publish()

    def renew_soon(self) -> None:
        self._wanted.set()

    async def keep(self) -> None:
        while not self.lost:
            try:
                async with asyncio.timeout(self._seconds / RENEWALS_FOR_EACH_LEASE):
                    await self._wanted.wait()
            except TimeoutError:
                pass
            self._wanted.clear()
            try:
                await self.renew()
            except Unavailable:
                self._wanted.set()
            await asyncio.sleep(0.1)
