"""Sending a runner only the messages that are new since the Session's last model call.

Otherwise each call would copy the whole conversation between processes.
"""

import time
from typing import NamedTuple

from agentruntime.actors.protocol import Run
from agentruntime.kernel.jobs import ModelWork
from agentruntime.messages import Message

KEEP_SECONDS = 900
"""For the messages of a Session whose actor died before it could say that it had left."""


class Shared(NamedTuple):
    """What a session actor has last sent."""

    worker: int
    attempt: int
    messages: list[Message]


def abridge(order: Run, work: ModelWork, worker: int, before: Shared | None) -> Shared:
    messages = work.messages
    if before and before.worker == worker and messages[: len(before.messages)] == before.messages:
        order.follows, work.messages = before.attempt, messages[len(before.messages) :]
    return Shared(worker, order.job.attempt, messages)


class Histories:
    """What a runner has last been sent, for each Session, oldest first."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[int, list[Message], float]] = {}

    def complete(self, order: Run, work: ModelWork) -> bool:
        """Put back what was left out. If that is not here, the Attempt cannot start, and the next one has it all."""
        attempt, messages, _ = self._kept.pop(order.job.session, (0, [], 0))
        if order.follows:
            if order.follows != attempt:
                return False
            work.messages = messages + work.messages
        self._kept[order.job.session] = (order.job.attempt, work.messages[:], time.monotonic())
        return True

    def drop(self, session: int) -> None:
        self._kept.pop(session, None)

    def tidy(self) -> None:
        before = time.monotonic() - KEEP_SECONDS
        while self._kept and self._kept[oldest := next(iter(self._kept))][2] < before:
            del self._kept[oldest]
