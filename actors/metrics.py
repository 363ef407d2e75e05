"""Metrics, through `ray.util.metrics`. Recording one there is slow, so each process counts in plain numbers.

`publish` hands over what has changed. Ray exports each name with `ray_` before it, and a counter with `_total` after.
"""

import logging
from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from typing import Protocol

from ray.util import metrics

from agentruntime.kernel import ids
from agentruntime.kernel.records import TurnSummary

PREFIX = "agentruntime_"

log = logging.getLogger(__name__)


class _Metric(Protocol):
    def publish(self) -> None: ...


_all: list[_Metric] = []


class Count:
    def __init__(self, name: str, description: str, label: str) -> None:
        self.name, self._description, self._label = PREFIX + name, description, label
        self._unpublished: Counter[str] = Counter()
        self._counter: metrics.Counter | None = None
        _all.append(self)

    def add(self, label: str, amount: int = 1) -> None:
        self._unpublished[label] += amount

    def publish(self) -> None:
        for label, amount in self._unpublished.items():
            if amount > 0:
                self._counter = self._counter or metrics.Counter(self.name, self._description, (self._label,))
                self._counter.inc(amount, {self._label: label})
        self._unpublished.clear()


class Durations:
    """A histogram, as a counter for each upper bound, which is all that `histogram_quantile` needs."""

    def __init__(self, name: str, description: str, bounds_ms: tuple[int, ...]) -> None:
        self._bounds_ms, self._counts = bounds_ms, [0] * (len(bounds_ms) + 1)
        self._labels = [*(f"{bound / 1000:g}" for bound in bounds_ms), "+Inf"]
        self._buckets = Count(f"{name}_seconds_bucket", description, "le")
        _all.insert(0, self)

    def add(self, milliseconds: float) -> None:
        self._counts[bisect_left(self._bounds_ms, milliseconds)] += 1

    def publish(self) -> None:
        if any(self._counts):
            for label, count in zip(self._labels, accumulate(self._counts), strict=True):
                self._buckets.add(label, count)
            self._counts = [0] * len(self._counts)


class Level:
    def __init__(self, name: str, description: str, label: str) -> None:
        self.name, self._description, self._label = PREFIX + name, description, label
        self._values: dict[str, float] = {}
        self._gauge: metrics.Gauge | None = None
        _all.append(self)

    def set(self, **values: float) -> None:
        self._values.update(values)

    def publish(self) -> None:
        """Ray drops a gauge that has not been set since its last export, so only a zero can be left to rest."""
        for label, value in self._values.items():
            self._gauge = self._gauge or metrics.Gauge(self.name, self._description, (self._label,))
            self._gauge.set(value, {self._label: label})
        self._values = {label: value for label, value in self._values.items() if value}


def publish() -> None:
    for metric in _all:
        metric.publish()


TURNS = Count("turns", "Turns that have ended", "state")
TOKENS = Count("tokens", "Tokens that providers reported for Turns that have ended", "direction")
COMMITS = Count("commits", "Commits, by what the database made of them", "verdict")
EVENTS = Count("incidents", "Actors lost, suspect Sessions tried and Sessions failed", "kind")
TURN_TIME = Durations(
    "turn", "From a Turn's start to its end", (10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 600_000)
)
COMMIT_TIME = Durations("commit", "One statement's batch of commits", (1, 2, 5, 10, 25, 50, 100, 250, 1000, 5000))
SESSIONS = Level("sessions", "Sessions that an actor holds, or that await a trial", "stage")
ATTEMPTS = Level("attempts", "Attempts in a runner's scheduler", "stage")
ACTORS = Level("actors", "One API process's actors", "role")
HEALTH = Level("health", "1 for each API process, by whether it can run a Turn", "state")
NEEDS = Level("needs", "What waits for a person, in the whole store", "need")
OVERDUE = Level("overdue", "Sessions that are due and have no writer, in the whole store", "measure")


def count_turn(session: int, summary: TurnSummary) -> None:
    TURNS.add(summary.state)
    if summary.started_at:
        TURN_TIME.add(summary.completed_at - summary.started_at)
    if summary.input_tokens:
        TOKENS.add("input", summary.input_tokens)
        TOKENS.add("output", summary.output_tokens or 0)
    if summary.failure:
        turn, code = ids.encode("turn", session, summary.number), summary.failure.code
        log.warning("%s of %s failed: %s", turn, ids.encode("sess", session), code)
