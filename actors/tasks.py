"""Work that gets a process to itself, as a Ray task: plain tools, plain models and workflow steps."""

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

from agentruntime.actors import tracing
from agentruntime.actors.claims import Claims
from agentruntime.actors.config import ActorConfig
from agentruntime.actors.versions import load_program
from agentruntime.executors.place import Place
from agentruntime.executors.workbench import Needs
from agentruntime.kernel import ids
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import Job
from agentruntime.kernel.records import Outcome, encode
from agentruntime.store.parts import Store

DEFAULT_SHARE_OF_MEMORY = 0.25
SHARED_SECONDS = 0.02
STEP = Needs("workflow step", "step", True)

_pickled = cache(pickle.dumps)
_decode_task = msgspec.msgpack.Decoder(tuple[bytes, Needs, Job]).decode
_decode_jobs = msgspec.msgpack.Decoder(list[Job]).decode
_decode_outcomes = msgspec.msgpack.Decoder(list[Outcome]).decode
_decode_outcome = msgspec.msgpack.Decoder(Outcome).decode


class _Process:
    """What a Ray worker keeps from one task to the next."""

    def __init__(self, config: ActorConfig) -> None:
        self.loop = uvloop.new_event_loop()
        program = load_program(config)
        self._store = Store(config.store, connections=1)
        self._place = Place(program.app, ThreadPoolExecutor(1, "plain"))
        self._workbench = tracing.workbench(config, program, self._store, self._place)
        self._claims = Claims(self._store.ledger)
        self._data_bytes = 0
        self.loop.run_until_complete(self._store.open())
        atexit.register(self._close)

    def _close(self) -> None:
        with suppress(RuntimeError):
            self.loop.run_until_complete(self._store.close())
            self.loop.run_until_complete(self._place.close())

    async def perform(self, job: Job, needs: Needs) -> Outcome:
        revision = await self._store.catalog.revision(job.revision)
        assert revision is not None
        if not self._data_bytes:
            with suppress(Exception):  # The work itself tries again, and reports what goes wrong.
                await self._place.enter()
            self._data_bytes = getattr(psutil.Process().memory_info(), "data", -1)
        if job.consequential and (refusal := await self._claims.claim(job)):
            return refusal
        return await self._within_limits(revision.definition, job, needs)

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


def perform(task: bytes) -> bytes:
    """Everything comes as one string of bytes, which Ray passes far more cheaply than objects."""
    config, needs, job = _decode_task(task)
    setproctitle(f"ray::{needs.name} {ids.encode('sess', job.session)}")  # The dashboard lists it under its node.
    process = _process(config)
    return encode(process.loop.run_until_complete(process.perform(job, needs)))


def perform_slices(config: bytes, jobs: bytes) -> bytes:
    """It stops early, so that those that are done do not wait long for those that are not."""
    process, outcomes = _process(config), []
    deadline = time.monotonic() + SHARED_SECONDS
    for job in _decode_jobs(jobs):
        outcomes.append(process.loop.run_until_complete(process.perform(job, STEP)))
        if time.monotonic() > deadline:
            break
    return encode(outcomes)


_perform = ray.remote(max_retries=0, num_cpus=0)(lambda *arguments: perform(*arguments))
# A process keeps a GPU's memory, and its choice of GPU, until it exits. Ray sees to that only if told here.
_perform_once = ray.remote(max_retries=0, num_cpus=0, max_calls=1)(lambda *arguments: perform(*arguments))
_perform_slices = ray.remote(max_retries=0, num_cpus=0)(lambda *arguments: perform_slices(*arguments))


@cache
def _task(needs: Needs) -> Any:
    """Its name leaves the Session out: Ray keeps about 40 KB for ever for each distinct task name."""
    function: Any = _perform_slices if needs is STEP else _perform_once if needs.num_gpus else _perform
    return function.options(name=needs.name, num_cpus=needs.num_cpus, num_gpus=needs.num_gpus, memory=needs.memory)


async def run_as_task(config: ActorConfig, needs: Needs, job: Job) -> Outcome:
    """Raises a `RayError` if the process dies. Cancelling this kills it."""
    return _decode_outcome(await _result(_task(needs).remote(encode((_pickled(config), needs, job)))))


async def run_slices(config: ActorConfig, jobs: list[Job]) -> list[Outcome]:
    """The Outcomes of the first few, and at least one. Raises and is cancelled as `run_as_task`."""
    return _decode_outcomes(await _result(_task(STEP).remote(_pickled(config), encode(jobs))))


async def _result(reference: "ray.ObjectRef[bytes]") -> bytes:
    try:
        return await reference
    except asyncio.CancelledError:
        ray.cancel(reference, force=True)
        raise
