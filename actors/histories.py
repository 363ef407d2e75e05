"""Sending a runner only the part of a Session's history, or of a workflow's journal, that is new since the last Job.

Otherwise each model call or slice would copy all of it between processes.
"""

import time
from typing import Any, NamedTuple

from agentruntime.actors.protocol import Run
from agentruntime.kernel.jobs import ModelWork, SliceWork

KEEP_SECONDS = 900
"""For the history of a Session whose actor died before it could say that it had left."""

Retelling = ModelWork | SliceWork


class Shared(NamedTuple):
    """What a session actor has last sent."""

    worker: int
    attempt: int
    history: list[Any]


def _history(work: Retelling) -> list[Any]:
    return work.messages if isinstance(work, ModelWork) else work.journal


def abridge(order: Run, work: Retelling, worker: int, before: Shared | None) -> Shared:
    history = _history(work)
    shared = Shared(worker, order.job.attempt, history[:])
    if before and before.worker == worker and history[: len(before.history)] == before.history:
        order.follows = before.attempt
        del history[: len(before.history)]
    return shared


class Histories:
    """What a runner has last been sent, for each Session, oldest first."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[int, list[Any], float]] = {}

    def complete(self, order: Run, work: Retelling) -> int | None:
        """Put back what was left out, and say how many items that was.

        None if they are not here. Then the Attempt cannot start, and the next one has it all.
        """
        attempt, earlier, _ = self._kept.pop(order.job.session, (0, [], 0))
        if not order.follows:
            earlier = []
        elif order.follows != attempt:
            return None
        history = _history(work)
        history[:0] = earlier
        self._kept[order.job.session] = (order.job.attempt, history[:], time.monotonic())
        return len(earlier)

    def drop(self, session: int) -> None:
        self._kept.pop(session, None)

    def tidy(self) -> None:
        before = time.monotonic() - KEEP_SECONDS
        while self._kept and self._kept[oldest := next(iter(self._kept))][2] < before:
            del self._kept[oldest]
