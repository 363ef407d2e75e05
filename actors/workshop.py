"""What a runner does: async work itself, and the rest as Ray tasks that it owns.

It keeps each Outcome until it hears that it is committed, so work outlives the session actor that asked for it.
"""

import asyncio
import os
import time

from agentruntime.actors import protocol, tracing
from agentruntime.actors.claims import Claims, this_process
from agentruntime.actors.config import ActorConfig
from agentruntime.actors.histories import Histories, Retelling
from agentruntime.actors.lanes import Lanes
from agentruntime.actors.link import Outbox
from agentruntime.actors.metrics import ATTEMPTS
from agentruntime.actors.scheduler import Scheduler
from agentruntime.actors.shifts import Overtime, ProcessLost, Shifts
from agentruntime.actors.work import Work
from agentruntime.errors import Unavailable
from agentruntime.executors.place import report
from agentruntime.executors.program import Program
from agentruntime.executors.workbench import STEP, Needs
from agentruntime.kernel import ids
from agentruntime.kernel.commands import Mail, Report, Started, Streamed
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import NEVER_STARTED, ModelWork, ToolWork
from agentruntime.kernel.records import Outcome
from agentruntime.store.batching import spawn
from agentruntime.store.parts import Store

TICK_SECONDS = 0.25
POST_AFTER_SECONDS = 3
"""An Outcome that nobody has acknowledged by then goes into the Session's mail."""
WAIT_FOR_PROCESS_SECONDS = 120
WAIT_FOR_RESOURCES_SECONDS = 3600
"""How long Ray may look for a process with the CPUs, GPUs and memory that a tool declares."""
STEPS_FOR_EACH_CORE = 2
"""A workflow's code only computes, so more would only swamp a busy machine."""
QUICK_TIMEOUT_MS = 2000
MAX_RATE_LIMIT_SECONDS = 60
MAX_KNOWN_NEEDS = 4096


class Workshop:
    def __init__(self, config: ActorConfig, program: Program, store: Store, lanes: Lanes) -> None:
        self._config, self._store, self._lanes, self._loop = config, store, lanes, asyncio.get_running_loop()
        self._workbench = tracing.workbench(config, program, store, lanes, self._pause)
        self._claims, self._histories = Claims(store.ledger), Histories()
        self._works: dict[tuple[int, int], Work] = {}
        self._unacknowledged: dict[tuple[int, int], tuple[Report, float]] = {}
        self._scheduler = Scheduler[Work](config.bounds, self._start, asyncio.get_running_loop().call_soon)
        self._needs: dict[tuple[int, type | int, str, bool], Needs] = {}
        self._pauses: dict[str, asyncio.TimerHandle] = {}
        self._busy = asyncio.Event()
        self.shifts = Shifts(config, self._claims)

    def hear(self, outbox: Outbox[protocol.News], orders: bytes) -> None:
        for order in protocol.decode_orders(orders):
            if isinstance(order, protocol.Run):
                self._accept(order, outbox)
            elif isinstance(order, protocol.Acknowledge):
                self._forget(order)
            elif isinstance(order, protocol.Leave):
                self._histories.drop(order.session)
            elif isinstance(order, protocol.Stop):
                self._stop(order)
            else:
                self._hand_over(order, outbox)
        self._busy.set()

    async def drain(self) -> None:
        """Return once all work is done and its Outcomes are safe."""
        while self._works or self._unacknowledged:
            await self._post_unacknowledged(0.5)
            await asyncio.sleep(0.05)
        await self._workbench.close()

    def measure(self) -> None:
        ATTEMPTS.set(running=self._scheduler.running, queued=self._scheduler.queued)

    def _accept(self, order: protocol.Run, outbox: Outbox[protocol.News]) -> None:
        job = order.job
        work = self._works[job.session, job.attempt] = Work(job, outbox)
        if isinstance(job.work, Retelling):
            if (told_before := self._histories.complete(order, job.work)) is None:
                self._finish(work, NEVER_STARTED)
                return
            work.told_before = told_before
        if revision := self._store.catalog.known_revision(job.revision):
            self._schedule(work, revision.definition)
        else:
            spawn(self._fetch_and_schedule(work))

    async def _fetch_and_schedule(self, work: Work) -> None:
        try:
            revision = await self._store.catalog.revision(work.job.revision)
        except Unavailable:
            revision = None
        if (work.session, work.job.attempt) in self._works:
            self._schedule(work, revision.definition) if revision else self._finish(work, NEVER_STARTED)

    def _schedule(self, work: Work, definition: Definition) -> None:
        job, what = work.job, work.job.work
        tool = (what.call.name, what.reconciles is None) if isinstance(what, ToolWork) else ("", True)
        kind = (job.revision, what.fallback if isinstance(what, ModelWork) else type(what), *tool)
        if (needs := self._needs.get(kind)) is None:
            if len(self._needs) >= MAX_KNOWN_NEEDS:
                self._needs.clear()
            needs = self._needs[kind] = self._workbench.needs(definition, job)
            self._define(needs)
        work.definition, work.needs, work.resource = definition, needs, needs.resource
        self._scheduler.submit(work)

    def _define(self, needs: Needs) -> None:
        bounds, cores = self._config.bounds, os.cpu_count() or 1
        if needs.process:
            each_core = STEPS_FOR_EACH_CORE if needs.resource == STEP.resource else bounds.processes_for_each_core
            bound = needs.max_concurrency or cores * each_core
            # One tenant's slow work never takes every process.
            for_tenant = bound - bound // 4
        else:
            bound = for_tenant = needs.max_concurrency or bounds.running_for_model
        self._scheduler.define(needs.resource, bound, for_tenant)

    def _pause(self, resource: str, seconds: float) -> None:
        """A provider has asked us to slow down, which concerns that model alone."""
        loop = asyncio.get_running_loop()
        until = loop.time() + min(seconds or 1, MAX_RATE_LIMIT_SECONDS)
        if (earlier := self._pauses.get(resource)) is None or earlier.when() < until:
            if earlier:
                earlier.cancel()
            self._scheduler.pause(resource, True)
            self._pauses[resource] = loop.call_at(until, self._scheduler.pause, resource, False)

    def _start(self, work: Work) -> None:
        work.task = self._loop.create_task(self._run(work))

    async def _run(self, work: Work) -> None:
        job, what = work.job, work.job.work
        ended = work.entered = True
        try:
            if (job.session, job.attempt) not in self._works:
                return
            if isinstance(what, ToolWork) and what.reconciles:
                # Before asking, since "it did not happen" says nothing of what a live worker does next.
                ended = all([await self._claims.has_ended(job.session, attempt) for attempt in what.reconciles])
            outcome = await (self._run_as_task(work) if work.needs.process else self._run_here(work))
            if not ended:
                outcome.ended = False
        except Exception as error:
            outcome = work.interrupted(report("the runner", error, ids.encode("sess", job.session)))
        finally:
            self._scheduler.finish(work)
        self._finish(work, outcome)

    async def _run_here(self, work: Work) -> Outcome:
        job = work.job
        if job.consequential and (refusal := await self._claims.claim(job, this_process())):
            return refusal
        work.began = time.monotonic()
        if job.timeout_ms < QUICK_TIMEOUT_MS:
            self._set_deadline(work)
        try:
            outcome = await self._workbench.perform(work.definition, job, work.speak)
        finally:
            if work.deadline:
                work.deadline.cancel()
        outcome.milliseconds = work.elapsed_ms
        return outcome

    def _set_deadline(self, work: Work) -> None:
        work.deadline = self._loop.call_later((work.job.timeout_ms - work.elapsed_ms) / 1000, self._time_out, work)

    def _time_out(self, work: Work) -> None:
        """Report now, since the code may not heed its cancellation. If it finishes after all, that is reported too."""
        assert work.task is not None
        self._finish(work, work.interrupted(work.overtime))
        work.task.cancel()

    async def _run_as_task(self, work: Work) -> Outcome:
        job, work.began = work.job, time.monotonic()
        # The task ends itself at its deadline. This is for one that never starts, or whose process is frozen.
        wait_seconds = WAIT_FOR_RESOURCES_SECONDS if work.needs.declares_resources else WAIT_FOR_PROCESS_SECONDS
        try:
            async with asyncio.timeout(job.timeout_ms / 1000 + wait_seconds):
                return await self.shifts.run(work.needs, job, work.told_before)
        except (ProcessLost, TimeoutError) as error:
            if job.consequential and await self._claims.void(job.session, job.attempt):
                return NEVER_STARTED
            return work.interrupted(work.overtime if isinstance(error, Overtime | TimeoutError) else "its process died")

    def _finish(self, work: Work, outcome: Outcome) -> None:
        job = work.job
        if self._works.pop((job.session, job.attempt), None) or job.consequential:
            news = Report(job.operation, job.attempt, outcome)
            self._unacknowledged[job.session, job.attempt] = (news, time.monotonic())
            work.outbox.put((job.session, news))
            if job.consequential:
                self._busy.set()

    def _forget(self, order: protocol.Acknowledge) -> None:
        # A late Outcome may have taken the place of the one that is acknowledged.
        held = self._unacknowledged.get(key := (order.session, order.attempt))
        if held and held[0].outcome.disposition == order.disposition:
            del self._unacknowledged[key]

    def _stop(self, order: protocol.Stop) -> None:
        """A consequential Attempt that has started runs on: cutting it short would only make its outcome unknown."""
        work = self._works.get((order.session, order.attempt))
        if work is None or (work.task and work.job.consequential):
            return
        if work.task and work.entered:
            work.task.cancel()
        elif work.resource and not work.task:
            self._scheduler.withdraw(work)
        if work.job.consequential:
            self._finish(work, NEVER_STARTED)
        else:
            del self._works[order.session, order.attempt]

    def _hand_over(self, order: protocol.Adopt, outbox: Outbox[protocol.News]) -> None:
        key = (order.session, order.attempt)
        if work := self._works.get(key):
            work.outbox = outbox
            if work.text:
                outbox.put((order.session, Streamed(work.job.operation, order.attempt, 0, "".join(work.text))))
        elif finished := self._unacknowledged.get(key):
            outbox.put((order.session, finished[0]))
        else:
            outbox.put((order.session, protocol.Stranger(order.attempt)))

    async def tick(self) -> None:
        while True:
            if not (self._works or self._unacknowledged):
                self._busy.clear()
                await self._busy.wait()
            await asyncio.sleep(TICK_SECONDS)
            self._lanes.check()
            self._histories.tidy()
            self._mind_slow_work()
            await self._post_unacknowledged(POST_AFTER_SECONDS)

    def _mind_slow_work(self) -> None:
        """Quick work is worth neither a timer nor a commit that says it has started."""
        before = time.monotonic() - TICK_SECONDS
        for work in self._works.values():
            job = work.job
            if 0 < work.began < before and not work.announced:
                work.announced = True
                if isinstance(job.work, ToolWork):
                    work.outbox.put((job.session, Started(job.operation, job.attempt)))
                if not (work.deadline or work.needs.process):
                    self._set_deadline(work)

    async def _post_unacknowledged(self, after_seconds: float) -> None:
        before = time.monotonic() - after_seconds
        for key, (news, at) in list(self._unacknowledged.items()):
            if at > before:
                break
            if key in self._unacknowledged:
                try:
                    await self._store.ledger.post(Mail(ids.derived_key(*key, news.outcome.disposition), key[0], news))
                except Unavailable:
                    break
                self._forget(protocol.Acknowledge(*key, news.outcome.disposition))
