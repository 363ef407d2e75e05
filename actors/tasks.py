"""The Ray task that works a shift: it does a runner's Jobs one at a time, each within its time and memory limits."""

import asyncio
import atexit
import pickle
import resource
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import msgspec
import psutil
import ray
import uvloop
from ray._raylet import setproctitle  # type: ignore[attr-defined]

from agentruntime.actors import protocol, tracing
from agentruntime.actors.claims import this_process
from agentruntime.actors.config import ActorConfig
from agentruntime.actors.link import Address, Link
from agentruntime.actors.versions import load_program
from agentruntime.errors import Unavailable
from agentruntime.executors.place import Place
from agentruntime.executors.workbench import Needs
from agentruntime.kernel import ids
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import NEVER_STARTED, Job, SliceWork
from agentruntime.kernel.records import Outcome, encode
from agentruntime.store.parts import Store

DEFAULT_SHARE_OF_MEMORY = 0.25

_pickled = cache(pickle.dumps)
_decode_task = msgspec.msgpack.Decoder(tuple[bytes, Needs, Address, int]).decode


class _Line:
    """A process's link to one runner, which it keeps from one shift to the next."""

    def __init__(self, runner: Address) -> None:
        async def find() -> Address:
            return runner

        def receive(jobs: list[Job | None]) -> None:
            for job in jobs:
                self.jobs.put_nowait(job)

        self.jobs: asyncio.Queue[Job | None] = asyncio.Queue()
        self.link: Link[tuple[int, str | int | Outcome], Job | None] = Link(
            find, protocol.decode_jobs, receive, lambda: receive([None])
        )


class _Process:
    """What a Ray worker keeps from one task to the next."""

    def __init__(self, config: ActorConfig) -> None:
        self.loop = uvloop.new_event_loop()
        program = load_program(config)
        self._store = Store(config.store, connections=1)
        self._place = Place(program.app, ThreadPoolExecutor(1, "plain"))
        self._workbench = tracing.workbench(config, program, self._store, self._place)
        self._lines: dict[Address, _Line] = {}
        self._data_bytes = 0
        self.loop.run_until_complete(self._store.open())
        atexit.register(self._close)

    def _close(self) -> None:
        with suppress(RuntimeError):
            self.loop.run_until_complete(self._store.close())
            self.loop.run_until_complete(self._place.close())

    async def work_shift(self, needs: Needs, runner: Address, number: int) -> tuple[int, Outcome | None]:
        if not self._data_bytes:
            with suppress(Exception):  # The work itself tries again, and reports what goes wrong.
                await self._place.enter()
            self._data_bytes = getattr(psutil.Process().memory_info(), "data", -1)
        self._lines = {address: line for address, line in self._lines.items() if not line.link.lost}
        line = self._lines.get(runner) or self._lines.setdefault(runner, _Line(runner))
        line.link.send((number, this_process()))
        jobs_done, outcome = 0, None
        while job := await line.jobs.get():
            if isinstance(work := job.work, SliceWork):
                needed_from = self._workbench.slicer.needs_journal_from(job.session, work)
                if needed_from < work.skipped:
                    line.link.send((number, needed_from))
                    continue
            outcome = await self._perform(job, needs)
            jobs_done += 1
            line.link.send((number, outcome))
        return jobs_done, outcome if line.link.lost else None

    async def _perform(self, job: Job, needs: Needs) -> Outcome:
        setproctitle(f"ray::{needs.name} {ids.encode('sess', job.session)}")  # The dashboard lists it under its node.
        try:
            revision = await self._store.catalog.revision(job.revision)
        except Unavailable:
            revision = None
        return await self._within_limits(revision.definition, job, needs) if revision else NEVER_STARTED

    async def _within_limits(self, definition: Definition, job: Job, needs: Needs) -> Outcome:
        # The kernel enforces both limits, so they hold whatever the code does, and even if its runner is gone.
        began = time.monotonic()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, job.timeout_ms / 1000)
        try:
            with self._memory_limit(needs):
                outcome = await self._workbench.perform(definition, job, lambda text: None)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        outcome.milliseconds = int((time.monotonic() - began) * 1000)
        return outcome

    @contextmanager
    def _memory_limit(self, needs: Needs) -> Iterator[None]:
        before = resource.getrlimit(resource.RLIMIT_DATA)
        # A GPU's driver maps far more than it uses.
        if self._data_bytes > 0 and not needs.num_gpus and before[1] == resource.RLIM_INFINITY:
            limit = self._data_bytes + (needs.memory or _default_memory()) + 64 * 2**20
            resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, before)


@cache
def _default_memory() -> int:
    return int(psutil.virtual_memory().total * DEFAULT_SHARE_OF_MEMORY)


@cache
def _process(config: bytes) -> _Process:
    return _Process(pickle.loads(config))


def work_shift(task: bytes) -> bytes:
    """Everything comes as one string of bytes, which Ray passes far more cheaply than objects."""
    config, needs, runner, number = _decode_task(task)
    process = _process(config)
    return encode(process.loop.run_until_complete(process.work_shift(needs, runner, number)))


_work_shift: Any = ray.remote(max_retries=0, num_cpus=0)(lambda task: work_shift(task))
# A process keeps a GPU's memory, and its choice of GPU, until it exits. Ray sees to that only if told here.
_work_last_shift: Any = ray.remote(max_retries=0, num_cpus=0, max_calls=1)(lambda task: work_shift(task))


@cache
def _task(needs: Needs) -> Any:
    """Its name leaves the Session out: Ray keeps about 40 KB for ever for each distinct task name."""
    function = _work_last_shift if needs.num_gpus else _work_shift
    return function.options(name=needs.name, num_cpus=needs.num_cpus, num_gpus=needs.num_gpus, memory=needs.memory)


def begin_shift(config: ActorConfig, needs: Needs, runner: Address, number: int) -> "ray.ObjectRef[bytes]":
    task: ray.ObjectRef[bytes] = _task(needs).remote(encode((_pickled(config), needs, runner, number)))
    return task
