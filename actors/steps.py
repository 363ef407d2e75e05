"""Sending workflows' slices to Ray tasks: at once while a process is free, and else together with others that wait."""

import asyncio
from collections import deque
from itertools import islice
from typing import NamedTuple

from ray.exceptions import RayError

from agentruntime.actors.config import ActorConfig
from agentruntime.actors.tasks import run_slices
from agentruntime.kernel.jobs import Job, SliceWork
from agentruntime.kernel.records import Outcome
from agentruntime.store.batching import spawn

BATCH = 32
SMALL_JOURNAL_BYTES = 16 * 1024
SLOW_AFTER_SECONDS = 5
"""A task that has run this long lets another start, up to two for each core: more would swamp a busy machine."""
MAX_SUSPECTS = 4096

_LOST_TOGETHER = Outcome("cancelled_definite", evidence="the process that it shared with others died", ended=True)


class _Waiter(NamedTuple):
    job: Job
    outcome: asyncio.Future[Outcome]


class Steps:
    """If a shared process dies, no slice in it is blamed, and each one's next Attempt has a process to itself."""

    def __init__(self, config: ActorConfig, cores: int) -> None:
        self._config, self._cores = config, cores
        self._waiting: deque[_Waiter] = deque()
        self._sending: set[asyncio.Task[None]] = set()
        self._quick: set[asyncio.Task[None]] = set()
        self._suspects: dict[int, int] = {}
        """For a Session, the Operation that must run alone."""

    async def run(self, job: Job) -> Outcome:
        """Raises a `RayError` if its own process dies."""
        self._waiting.append(waiter := _Waiter(job, asyncio.get_running_loop().create_future()))
        self._send()
        return await waiter.outcome

    def _may_share(self, waiter: _Waiter) -> bool:
        job = waiter.job
        small = isinstance(job.work, SliceWork) and len(job.work.journal) <= SMALL_JOURNAL_BYTES
        return small and self._suspects.get(job.session) != job.operation

    def _send(self) -> None:
        waiting = self._waiting
        while waiting and len(self._quick) < self._cores and len(self._sending) < 2 * self._cores:
            batch = [waiting.popleft()]
            while waiting and len(batch) < BATCH and self._may_share(batch[0]) and self._may_share(waiting[0]):
                batch.append(waiting.popleft())
            if batch := [each for each in batch if not each.outcome.done()]:
                task = spawn(self._perform(batch))
                self._sending.add(task)
                self._quick.add(task)
                task.add_done_callback(self._ended)

    def _slowed(self, task: asyncio.Task[None]) -> None:
        self._quick.discard(task)
        self._send()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._sending.discard(task)
        self._slowed(task)

    async def _perform(self, batch: list[_Waiter]) -> None:
        task = asyncio.current_task()
        assert task is not None

        def stop_if_unwanted(outcome: asyncio.Future[Outcome]) -> None:
            if outcome.cancelled() and all(each.outcome.done() for each in batch):
                task.cancel()

        for waiter in batch:
            waiter.outcome.add_done_callback(stop_if_unwanted)
        timer = asyncio.get_running_loop().call_later(SLOW_AFTER_SECONDS, self._slowed, task)
        outcomes: list[Outcome]
        try:
            outcomes = await run_slices(self._config, [each.job for each in batch])
        except RayError as error:
            if len(batch) == 1:
                if not batch[0].outcome.done():
                    batch[0].outcome.set_exception(error)
                return
            outcomes = [_LOST_TOGETHER] * len(batch)
            self._suspects.update({each.job.session: each.job.operation for each in batch})
            for session in list(islice(self._suspects, max(len(self._suspects) - MAX_SUSPECTS, 0))):
                del self._suspects[session]
        finally:
            timer.cancel()
        for waiter, outcome in zip(batch, outcomes, strict=False):
            if not waiter.outcome.done():
                waiter.outcome.set_result(outcome)
        self._waiting.extendleft(reversed(batch[len(outcomes) :]))
