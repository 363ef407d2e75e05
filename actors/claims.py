"""Who may run a consequential Attempt, and whether whoever did can still be at it."""

import asyncio
import itertools
import os
import secrets
from functools import cache
from pathlib import Path

import psutil
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from agentruntime.kernel.jobs import NEVER_STARTED, Job, ToolWork
from agentruntime.kernel.records import Outcome
from agentruntime.store.batching import BatchedCall
from agentruntime.store.database import Outage, now_ms
from agentruntime.store.ledger import Claim, Ledger

RETRY_SECONDS = 0.25
ASK_NODE_SECONDS = 10


@cache
def _process_space() -> str:
    """Names the set of processes that this one can see: one boot of one kernel, and one PID namespace."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    if not boot.exists():
        return str(ray.get_runtime_context().get_node_id())
    return f"{boot.read_text().strip()}/{Path('/proc/self/ns/pid').stat().st_ino}"


@cache
def this_process() -> str:
    return f"{ray.get_runtime_context().get_node_id()} {_process_space()} {os.getpid()}"


def _is_gone(space: str, pid: int) -> bool:
    """A reused ID looks alive, which errs on the safe side."""
    try:
        return space == _process_space() and psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


_ask_node = ray.remote(num_cpus=0, max_retries=0)(_is_gone)


class Claims:
    def __init__(self, ledger: Ledger) -> None:
        self._call = BatchedCall(ledger.claim)
        self._name, self._counter = secrets.token_hex(4), itertools.count()

    async def _holder(self, claim: Claim) -> str | None:
        while True:
            try:
                return await self._call(claim)
            except Outage:
                await asyncio.sleep(RETRY_SECONDS)

    async def claim(self, job: Job, process: str) -> Outcome | None:
        """None if that process, and no other, may now run the Job."""
        assert isinstance(job.work, ToolWork)
        mine = f"{process} {self._name}.{next(self._counter)}"
        holder = await self._holder(Claim(job.session, job.attempt, mine, job.work.stamp))
        if holder is None:
            return NEVER_STARTED
        if holder != mine:
            return Outcome("unknown", evidence="another worker had claimed it")
        if job.work.not_after and now_ms() >= job.work.not_after:
            return Outcome("cancelled_definite", evidence="its idempotency horizon passed while it waited", ended=True)
        return None

    async def void(self, session: int, attempt: int) -> bool:
        """Whether the Attempt was unclaimed. If so, it now can never start."""
        return await self._holder(Claim(session, attempt)) is None

    async def has_ended(self, session: int, attempt: int) -> bool:
        """Whether the Attempt can provably do nothing more. A node that does not answer proves nothing."""
        holder = await self._holder(Claim(session, attempt))
        if holder is None:
            return True
        node, space, pid, _ = holder.split()
        if space == _process_space():
            return _is_gone(space, int(pid))
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        try:
            async with asyncio.timeout(ASK_NODE_SECONDS):
                return bool(await _ask_node.options(scheduling_strategy=there).remote(space, int(pid)))
        except (RayError, TimeoutError):
            return False
