"""The Ray actor that does work. Ray wraps each method of an actor, so the work itself is in `Workshop`."""

import asyncio
import os

import ray

from agentruntime.actors.config import ActorConfig
from agentruntime.actors.lanes import Lanes
from agentruntime.actors.leaseholder import Lease, prepare_process, vital
from agentruntime.actors.link import Address, listen
from agentruntime.actors.notifier import Notifier
from agentruntime.actors.shifts import Overtime, ProcessLost
from agentruntime.actors.versions import load_program
from agentruntime.actors.workshop import Workshop
from agentruntime.errors import SetupError
from agentruntime.executors.place import Place
from agentruntime.executors.workbench import STEP
from agentruntime.kernel.jobs import Job
from agentruntime.kernel.records import Outcome
from agentruntime.store.parts import Store

WAIT_TO_INQUIRE_SECONDS = 18
"""For a process. With the question's own time, it is less than the 30 seconds after which the client gives up."""


class Runner:
    def __init__(self, config: ActorConfig, worker: int) -> None:
        self._config, self._worker = config, worker
        self._inquiries = asyncio.Semaphore(os.cpu_count() or 1)

    def __repr__(self) -> str:
        return f"Runner({self._worker})"

    async def start(self) -> str:
        """Gives the reason if the app cannot run here."""
        config = self._config
        try:
            program = load_program(config)
            self._lanes = Lanes(program.app)
            await self._lanes.run(Place.enter)
        except SetupError as error:
            return str(error)
        except Exception as error:
            return f"The app's lifespan raised {type(error).__name__}: {error}. Fix that and start again."
        self._store = Store(config.store)
        await self._store.open()
        self._workshop = Workshop(config, program, self._store, self._lanes)
        await self._workshop.shifts.open()
        self._address = await listen(self._workshop.hear)
        self._lease = Lease(config, self._store, self._worker, lambda workers: self._workshop.measure())
        await self._lease.renew()
        notifier = Notifier(program.app, self._store.matters, self._lanes)
        self._loops = [vital(self._lease.keep()), vital(self._workshop.tick()), vital(notifier.run())]
        prepare_process()
        return ""

    async def exchange(self) -> Address:
        """Where session actors hand it work."""
        return self._address

    @ray.method(enable_task_events=False)
    async def live(self) -> None:
        """Never returns, so that its caller learns at once of the runner's death."""
        await asyncio.Event().wait()

    async def inquire(self, job: Job) -> Outcome:
        """Put a question to a workflow's code. It gets a process as a step does, but is no Attempt and has no log."""
        seconds = job.timeout_ms / 1000
        try:
            async with asyncio.timeout(seconds + WAIT_TO_INQUIRE_SECONDS), self._inquiries:
                return await self._ask(job)
        except Overtime:
            why = f"the workflow's code ran for over {seconds:g} s"
        except ProcessLost:
            why = "the process that ran the workflow's code died, twice"
        except TimeoutError:
            why = "no process was free for the workflow's code in time"
        return Outcome("unknown", evidence=why)

    async def _ask(self, job: Job) -> Outcome:
        """A question changes nothing, so it can be put again if its process dies."""
        try:
            return await self._workshop.shifts.run(STEP, job)
        except Overtime:
            raise
        except ProcessLost:
            return await self._workshop.shifts.run(STEP, job)

    async def drain(self) -> None:
        """Return once all work is done and its Outcomes are safe, and the app's lifespan has ended."""
        await self._workshop.drain()
        await self._lanes.close()
