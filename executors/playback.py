"""Holding a workflow's code to its journal.

A result is given to the code only when no strand can run, and in the recorded order. So what the code does depends
on those results alone, and not on where slices ended or which process ran them. A Playback may therefore be behind
the journal or ahead of it: what it has asked for stays `unrecorded` until it reads that the journal has it too.
"""

import math
import time
from collections import deque
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

from agentruntime.contract import ArtifactReference
from agentruntime.executors.shapes import Adapter, Mismatch
from agentruntime.executors.strands import Strand, Strands
from agentruntime.kernel.journal import Asked, Entry, Kept, Returned, Sliced
from agentruntime.kernel.runtime import Request
from agentruntime.workflows import Workflow

Position = tuple[int, float]
"""How many results the code has been given, and how many times it has been resumed since the last."""


@dataclass(slots=True)
class Step:
    asked: Asked
    strand: Strand
    request: Request | None = None
    artifact: tuple[str, bytes] | None = None
    accepts: Adapter | None = None
    """For a wait, the type of its signal."""

    def __str__(self) -> str:
        return label(self.asked)


class Said(NamedTuple):
    position: Position
    text: str
    event: str


def label(asked: Asked) -> str:
    return f"step {asked.step} ({asked.name})"


def is_instant(asked: Asked) -> bool:
    """It is over once it is recorded."""
    return asked.name.partition(" ")[0] in ("artifact", "detach")


class Playback:
    def __init__(self, workflow: Workflow, started_at: int, state_version: int) -> None:
        self.workflow, self.strands = workflow, Strands()
        self.now, self.version, self.state_version = started_at, workflow.version, state_version
        self.open: dict[int, Step] = {}
        self.unrecorded: deque[Step] = deque()
        self.said: deque[Said] = deque()
        self.outstanding = 0
        """Recorded steps whose results the journal does not have yet."""
        self.steps = self.given = self.ticks = 0
        self.recorded_by = ""
        """The digest of the code that ran the last recorded slice."""
        self._reached: Position = (-1, 0)
        self._expected: deque[tuple[Asked, int]] = deque()
        self._results: deque[tuple[int, Returned | ArtifactReference | None]] = deque()
        self._kept: deque[ArtifactReference] = deque()

    @property
    def position(self) -> Position:
        return self.given, self.ticks

    @property
    def replaying(self) -> bool:
        """The code has not yet got past the point that the journal shows it to have reached."""
        return bool(self._expected) or self.position <= self._reached

    @property
    def idle(self) -> bool:
        return not (self.strands.ready or self._results)

    def read(self, entry: Entry) -> None:
        if isinstance(entry, Returned):
            self._results.append((entry.step, entry))
            self.outstanding -= 1
        elif isinstance(entry, Kept):
            self._kept += entry.references
        else:
            self._read_slice(entry)

    def _read_slice(self, entry: Sliced) -> None:
        workflow = self.workflow
        if entry.version != workflow.version and entry.version not in workflow.migrations:
            where = label(entry.asked[0]) if entry.asked else "its start"
            raise Mismatch(
                f"{where} was recorded by version {entry.version}, and the code is version {workflow.version} "
                f"with no Migration({entry.version})"
            )
        if not self.recorded_by:
            self.version, self.state_version = entry.version, entry.state_version
        self.recorded_by, self._reached = entry.code_digest, (entry.given, entry.ticks or math.inf)
        while self.said and self.said[0].position <= self._reached:
            self.said.popleft()
        for asked in entry.asked:
            if self.unrecorded:
                self._compare(self.unrecorded.popleft().asked, asked, entry.version)
            else:
                self._expected.append((asked, entry.version))
            if is_instant(asked):
                self._results.append((asked.step, self._kept.popleft() if asked.name == "artifact" else None))
            else:
                self.outstanding += 1

    def _compare(self, asked: Asked, recorded: Asked, version: int) -> None:
        kind, space, target = recorded.name.partition(" ")
        migration = self.workflow.migrations.get(version)
        renamed = migration.renamed.get(target, target) if migration else target
        if asked.name != kind + space + renamed:
            raise Mismatch(f"{label(recorded)} was recorded, and the code now asks for {asked.name} there")
        if asked.fingerprint != recorded.fingerprint and not (
            migration and ((target or kind) in migration.changed or renamed in migration.changed)
        ):
            raise Mismatch(f"{label(recorded)} was recorded with other arguments than the code now gives")

    def ask(self, name: str, arguments: str | bytes) -> Step:
        """Take a step for the current strand, which must then park. The caller says how it is done."""
        if self.strands.failure:
            return Step(Asked(0, name, ""), self.strands.current)
        self.steps += 1
        content = arguments.encode() if isinstance(arguments, str) else arguments
        step = Step(Asked(self.steps, name, blake2b(content, digest_size=8).hexdigest()), self.strands.current)
        self.open[self.steps] = step
        if not self._expected:
            self.unrecorded.append(step)
            return step
        try:
            self._compare(step.asked, *self._expected.popleft())
        except Mismatch as mismatch:
            self.strands.halt(mismatch)
        return step

    def say(self, text: str = "", event: str = "") -> None:
        if self.position > self._reached and not self.strands.failure:
            self.said.append(Said(self.position, text, event))

    def run(self, seconds: float) -> None:
        """Go on until the code waits, ends or fails, or has broken new ground and used up its time."""
        strands, deadline = self.strands, time.monotonic() + seconds
        with strands.isolated():
            while not (strands.failure or self.idle):
                if not strands.ready:
                    self._give(*self._results.popleft())
                self.ticks += 1
                strands.tick()
                if time.monotonic() > deadline and not self.replaying and not self.idle:
                    return
        if self._expected and not strands.failure:
            raise self._not_asked()

    def _give(self, number: int, result: Returned | ArtifactReference | None) -> None:
        if (step := self.open.pop(number, None)) is None:
            raise self._not_asked()
        self.given, self.ticks = self.given + 1, 0
        if isinstance(result, Returned):
            self.now = max(self.now, result.at)
        self.strands.wake(step.strand, result)

    def _not_asked(self) -> Mismatch:
        return Mismatch(f"{self.next_recorded} was recorded, and the code no longer asks for it there")

    @property
    def next_recorded(self) -> str:
        return label(self._expected[0][0]) if self._expected else f"the wait after step {self.steps}"
