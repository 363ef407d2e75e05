"""One piece of a runner's work."""

import asyncio
import time

from agentruntime.actors import protocol
from agentruntime.actors.link import Outbox
from agentruntime.executors.workbench import Needs
from agentruntime.kernel.commands import Streamed
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import Job, ModelWork
from agentruntime.kernel.records import Outcome
from agentruntime.text import byte_length


class Work:
    """A Job, from when a runner takes it until it has an Outcome."""

    definition: Definition
    needs: Needs

    def __init__(self, job: Job, outbox: Outbox[protocol.News]) -> None:
        self.job, self.outbox, self.tenant, self.session, self.resource = job, outbox, job.tenant, job.session, ""
        self.task: asyncio.Task[None] | None = None
        self.deadline: asyncio.TimerHandle | None = None
        self.told_before = 0
        """How much of its history or journal came with earlier Jobs."""
        self.text: list[str] = []
        self.began, self.size, self.entered, self.announced = 0.0, 0, False, False

    def speak(self, text: str) -> None:
        items, job = self.outbox.items, self.job
        session, last = items[-1] if items else (0, None)
        if session == job.session and isinstance(last, Streamed) and last.attempt == job.attempt:
            last.text += text
        else:
            self.outbox.put((job.session, Streamed(job.operation, job.attempt, self.size, text)))
        self.text.append(text)
        self.size += byte_length(text)

    @property
    def elapsed_ms(self) -> int:
        return int((time.monotonic() - self.began) * 1000) if self.began else 0

    @property
    def overtime(self) -> str:
        return f"it passed its timeout of {self.job.timeout_ms / 1000:g} s"

    def interrupted(self, why: str) -> Outcome:
        what = "the model call" if isinstance(self.job.work, ModelWork) else self.needs.name
        milliseconds = min(self.elapsed_ms, self.job.timeout_ms)
        return Outcome("unknown", f"{what} did not finish: {why}", milliseconds, evidence=why, hint="retry")
