"""The session actor's and the runner's jobs, in one process and on a virtual clock."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import msgspec
from msgspec.structs import replace

from agentruntime.errors import REQUEST_ERRORS
from agentruntime.executors.completion import unheard
from agentruntime.executors.place import Place
from agentruntime.executors.program import Program
from agentruntime.executors.strands import running_loop
from agentruntime.executors.timetable import session_for, start_commands
from agentruntime.executors.workbench import Workbench
from agentruntime.kernel import commands as c
from agentruntime.kernel.definitions import Authority, Definition
from agentruntime.kernel.fold import fold
from agentruntime.kernel.jobs import NEVER_STARTED, Job
from agentruntime.kernel.matter_views import inbox_item
from agentruntime.kernel.records import Outcome, encode
from agentruntime.kernel.state import Session
from agentruntime.kernel.transition import NEVER
from agentruntime.kernel.views import moment
from agentruntime.kernel.writer import Writer
from agentruntime.testing.memory import Memory

TENANT, PRINCIPAL = "local", "developer"
WORKER = 1
LIFESPAN: Any = object()
"""As `deps`: enter the app's own lifespan."""

_decode_job = msgspec.msgpack.Decoder(Job).decode
_decode_outcome = msgspec.msgpack.Decoder(Outcome).decode


class _Inline(Executor):
    """Runs plain functions on the test's own thread, where its fixtures were made and its debugger stops."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    with running_loop(None):
                        future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        # Outside any task, so that the function can use `asyncio.run`: from Python 3.14, a thread has one at a time.
        asyncio.get_running_loop().call_soon(run)
        return future


class Host:
    """One incarnation of the runtime. It keeps nothing that matters: that is all in `memory`."""

    def __init__(self, program: Program, memory: Memory, deps: Any, now: int, epoch: int, forgetful: bool) -> None:
        self.program, self.memory, self.now, self.epoch, self._forgetful = program, memory, now, epoch, forgetful
        self._place = Place(program.app, _Inline())
        if deps is not LIFESPAN:
            self._place.deps, self._place.entered = deps, True
        self._workbench = Workbench(program, memory, self._place)
        self._writers: dict[int, Writer[None]] = {}
        self._queued: dict[tuple[int, int], Job] = {}
        self._running: dict[tuple[int, int], tuple[Job, asyncio.Task[Outcome]]] = {}
        self._news: list[Any] = []
        for definition in program.definitions.values():
            memory.declare(TENANT, definition, now)
        for schedule in program.app.schedules:
            memory.ticks.setdefault(schedule.name, (moment(now), 0))
        stalled = {matter.session for matter in memory.matters.values() if matter.need == "stalled"}
        memory.mail += (c.Submission(key, c.Wake(new_code=True)) for key in sorted(stalled))

    async def close(self) -> None:
        """Work that has not begun is void, and work under way is lost."""
        for job in self._queued.values():
            self._report(job, NEVER_STARTED)
        for job, task in self._running.values():
            lost = Outcome("unknown", evidence="its worker was lost", hint="retry", ended=True)
            self._report(job, lost if task.cancel() or task.cancelled() or task.exception() else task.result())
        await asyncio.gather(*(task for _, task in self._running.values()), return_exceptions=True)
        self._queued, self._running = {}, {}
        await self._workbench.close()
        await self._place.close()

    def session(self, key: int) -> Session:
        self.memory.log(key)
        session = self._writer(key).session
        assert session is not None
        return session

    def definition(self, session: Session) -> Definition:
        return self.memory.revisions[session.revision].definition

    def _writer(self, key: int) -> Writer[None]:
        if key not in self._writers:
            self._writers[key] = Writer(key, self.memory.revisions)
        writer = self._writers[key]
        if writer.session is None:
            log = self.memory.logs.get(key)
            writer.load(fold(Session(key), log.commits() if log else ()), self.epoch, Authority())
        return writer

    def submit(self, key: int, command: c.Command) -> c.Done:
        """Commit one command. Raises if it is refused."""
        reply = self._commit(c.Submission(key, command))
        if isinstance(reply, c.Refused):
            raise REQUEST_ERRORS[reply.code](reply.message)
        assert isinstance(reply, c.Done)
        return reply

    def _commit(self, submission: c.Submission) -> c.Reply:
        key, memory = submission.session, self.memory
        if isinstance(command := submission.command, c.Spawn):
            submission = replace(submission, command=replace(command, revision=memory.latest[command.agent].key))
        writer = self._writer(key)
        assert writer.session is not None
        root = writer.session.root
        doubtful = (each for each in memory.matters.values() if each.need in ("unknown", "doubt"))
        doubts = frozenset(each.name for each in doubtful if each.root == root and each.session != key)
        writer.authority = Authority(doubts=doubts)
        writer.post(submission, None)
        proposal = writer.prepare(self.now, WORKER)
        if proposal.append:
            self._news += map(inbox_item, memory.append(proposal.append))
        [(_, reply)] = writer.confirm(proposal)
        step = proposal.step
        memory.due.pop(key, None)
        if step.starved:
            memory.mail.append(c.Submission(key, c.Wake()))
        elif step.due != NEVER:
            memory.due[key] = step.due
        for job in step.jobs:
            self._queued[key, job.attempt] = _decode_job(encode(job))
        for _, attempt in step.stops:
            self._stop(key, attempt)
        if self._forgetful:
            writer.session = None
            self._workbench.slicer.forget()
        return reply

    def _stop(self, key: int, attempt: int) -> None:
        if job := self._queued.pop((key, attempt), None):
            self._report(job, NEVER_STARTED)
        elif (running := self._running.get((key, attempt))) and not running[0].consequential:
            running[1].cancel()

    def _report(self, job: Job, outcome: Outcome) -> None:
        report = c.Report(job.operation, job.attempt, _decode_outcome(encode(outcome)))
        self.memory.mail.append(c.Submission(job.session, report))

    async def perform(self, job: Job) -> Outcome:
        began = time.monotonic()
        try:
            async with asyncio.timeout(job.timeout_ms / 1000):
                outcome = await self._workbench.perform(self.memory.revisions[job.revision].definition, job, unheard)
        except TimeoutError:
            why = f"it passed its timeout of {job.timeout_ms / 1000:g} s"
            outcome = Outcome("unknown", evidence=why, hint="retry", ended=True)
        outcome.milliseconds = int((time.monotonic() - began) * 1000)
        return outcome

    async def step(self, until: int) -> bool:
        """Do the next thing: one commit, some work, or a move of the clock up to `until`. False if there is none."""
        memory = self.memory
        if memory.mail:
            self._commit(memory.mail.popleft())
        elif self._news:
            item = self._news.pop(0)
            if self.program.app.on_event:
                await self._place.call(self.program.app.on_event, item)
        elif self._queued or self._running:
            await self._work()
        elif not self._tick_schedules():
            return self._pass_time(until)
        return True

    async def _work(self) -> None:
        for key, job in self._queued.items():
            self._running[key] = (job, asyncio.create_task(self.perform(job)))
        self._queued = {}
        await asyncio.wait([task for _, task in self._running.values()], return_when=asyncio.FIRST_COMPLETED)
        for key, (job, task) in list(self._running.items()):
            if task.done():
                del self._running[key]
                if not task.cancelled():
                    self._report(job, task.result())

    def _tick_schedules(self) -> bool:
        for schedule in self.program.app.schedules:
            last, key = self.memory.ticks[schedule.name]
            busy = bool(key) and self.session(key).status in ("open", "closing")
            if tick := schedule.due(last, moment(self.now), busy):
                if tick.starts:
                    key = session_for(schedule, tick.at)
                    revision = self.memory.latest[schedule.target.name].key
                    for command in start_commands(self.program, schedule, revision, tick.at):
                        self.submit(key, command)
                self.memory.ticks[schedule.name] = (tick.at, key)
                return True
        return False

    def _pass_time(self, until: int) -> bool:
        """A test should not have to know of the pause before a retry, so the clock passes those by itself."""
        due = self.memory.due
        retries = (each.retry_at for key in due for each in self.session(key).operations.values() if not each.result)
        until = max(until, self.now, max(retries, default=0))
        ticks = filter(None, (each.following(moment(self.now)) for each in self.program.app.schedules))
        soonest = min([*due.values(), *(round(tick.timestamp() * 1000) for tick in ticks)], default=NEVER)
        self.now = max(self.now, min(soonest, until))
        self.memory.mail += (c.Submission(key, c.Wake()) for key, at in due.items() if at <= self.now)
        return soonest <= until
