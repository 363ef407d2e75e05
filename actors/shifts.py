"""Giving work a process to itself: plain tools, plain models and workflow steps.

A shift is a Ray task that takes one tool's Jobs over a link, one at a time, and ends once no more come. A call thus
has its process alone, and a busy tool does not pay for a task on each call.
"""

import asyncio
import itertools
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

import ray
from msgspec.structs import replace
from ray.exceptions import RayError

from agentruntime.actors import protocol, tasks
from agentruntime.actors.claims import Claims
from agentruntime.actors.config import ActorConfig
from agentruntime.actors.link import Address, Outbox, listen
from agentruntime.executors.workbench import Needs
from agentruntime.kernel.jobs import NEVER_STARTED, Job, SliceWork
from agentruntime.kernel.records import Outcome
from agentruntime.store.batching import spawn

LINGER_SECONDS = 0.05
"""How long a shift waits for another Job."""
MAX_LINGERING = 4
"""With this many waiting, a new shift takes the place of one of them, so that waiting starts no more processes."""


class ProcessLost(Exception):
    """The process died, or could not be made ready."""


class Overtime(ProcessLost):
    """It had had its Job for longer than the Job may take, and a process ends itself then."""


class _Shift:
    outbox: Outbox[Job | None]
    process = ""

    def __init__(self, needs: Needs, task: "ray.ObjectRef[bytes]") -> None:
        self.needs, self.task, self.over = needs, task, False
        self.jobs_sent, self.deadline = 0, 0.0
        self.job: Job | None = None
        self.outcome: asyncio.Future[Outcome] | None = None

    def send(self, journal_from: int) -> None:
        job = self.job
        if job and isinstance(work := job.work, SliceWork):
            job = replace(job, work=replace(work, journal=work.journal_from(journal_from), skipped=journal_from))
        self.outbox.put(job)

    def kill(self) -> None:
        self.over = True
        ray.cancel(self.task, force=True)


class Shifts:
    _address: Address

    def __init__(self, config: ActorConfig, claims: Claims) -> None:
        self._config, self._claims, self._loop = config, claims, asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._shifts: dict[int, _Shift] = {}
        self._coming: defaultdict[Needs, list[_Shift]] = defaultdict(list)
        self._waiting: defaultdict[Needs, deque[asyncio.Future[_Shift]]] = defaultdict(deque)
        self._lingering: dict[_Shift, asyncio.TimerHandle] = {}

    async def open(self) -> None:
        self._address = await listen(self._hear)

    async def run(self, needs: Needs, job: Job, journal_from: int = 0) -> Outcome:
        """Raises `ProcessLost`. Cancelling this kills the process.

        A slice goes with its journal from `journal_from` on. A process that needs more of it asks.
        """
        shift = self._lingering_for(needs) or await self._wait_for_shift(needs)
        try:
            # The claim names the process, so the Job goes to that one or to none.
            outcome = await self._claims.claim(job, shift.process) if job.consequential else None
            if outcome is None and not shift.over:
                shift.job, shift.outcome = job, self._loop.create_future()
                shift.jobs_sent += 1
                shift.deadline = time.monotonic() + job.timeout_ms / 1000
                shift.send(journal_from)
                outcome = await shift.outcome
        except BaseException:
            shift.kill()
            raise
        # What a tool has declared goes back to Ray's scheduler after each call.
        self._dismiss(shift) if needs.declares_resources else self._offer(shift)
        return outcome or NEVER_STARTED

    def _lingering_for(self, needs: Needs) -> _Shift | None:
        """The one used last, which for a workflow is likeliest to have its coroutine."""
        for shift in reversed(self._lingering):
            if shift.needs == needs:
                self._lingering.pop(shift).cancel()
                return shift
        return None

    async def _wait_for_shift(self, needs: Needs) -> _Shift:
        waiting, coming = self._waiting[needs], self._coming[needs]
        waiter: asyncio.Future[_Shift] = self._loop.create_future()
        waiting.append(waiter)
        if len(coming) < len(waiting):
            self._begin(needs)
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter.cancelled():
                with suppress(ValueError):
                    waiting.remove(waiter)
                if needs.declares_resources and len(coming) > len(waiting):
                    coming.pop().kill()  # Or the autoscaler would start a node for it.
            elif not waiter.exception():
                self._offer(waiter.result())
            raise

    def _begin(self, needs: Needs) -> None:
        if len(self._lingering) >= MAX_LINGERING:
            self._dismiss(next(iter(self._lingering)))
        number = next(self._numbers)
        shift = self._shifts[number] = _Shift(needs, tasks.begin_shift(self._config, needs, self._address, number))
        self._coming[needs].append(shift)
        spawn(self._await_end(number, shift))

    def _hear(self, outbox: Outbox[Any], frame: bytes) -> None:
        for number, news in protocol.decode_shift_news(frame):
            shift = self._shifts.get(number)
            if shift is None or shift.over:
                continue
            if isinstance(news, str):
                shift.outbox, shift.process = outbox, news
                self._coming[shift.needs].remove(shift)
                self._offer(shift)
            elif isinstance(news, int):
                shift.send(news)
            elif shift.outcome and not shift.outcome.done():
                shift.outcome.set_result(news)

    def _next_waiter(self, needs: Needs) -> asyncio.Future[_Shift] | None:
        waiting = self._waiting[needs]
        while waiting:
            if not (waiter := waiting.popleft()).done():
                return waiter
        return None

    def _offer(self, shift: _Shift) -> None:
        if shift.over:
            return
        if waiter := self._next_waiter(shift.needs):
            waiter.set_result(shift)
        else:
            self._lingering[shift] = self._loop.call_later(LINGER_SECONDS, self._dismiss, shift)

    def _dismiss(self, shift: _Shift) -> None:
        if timer := self._lingering.pop(shift, None):
            timer.cancel()
        if shift.process and not shift.over:
            shift.outbox.put(None)
        shift.over = True

    async def _await_end(self, number: int, shift: _Shift) -> None:
        jobs_done, last = 0, None
        with suppress(RayError):
            jobs_done, last = protocol.decode_shift_end(await shift.task)
        del self._shifts[number]
        shift.over, coming = True, self._coming[shift.needs]
        self._dismiss(shift)
        if shift in coming:
            coming.remove(shift)
            if len(coming) < len(self._waiting[shift.needs]) and (waiter := self._next_waiter(shift.needs)):
                waiter.set_exception(ProcessLost())
        elif shift.outcome and not shift.outcome.done():
            if last and jobs_done == shift.jobs_sent:
                shift.outcome.set_result(last)
            else:
                shift.outcome.set_exception(Overtime() if time.monotonic() >= shift.deadline else ProcessLost())
