"""One Turn as a chat front end sees it: messages, tool calls, an end, and pauses for a person."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from agentruntime.actors.protocol import Spoke
from agentruntime.api import events
from agentruntime.api.backend import Backend
from agentruntime.errors import Unavailable
from agentruntime.kernel import records as r
from agentruntime.kernel.attention import Matter, matter
from agentruntime.kernel.runtime import ModelCall, ToolUse
from agentruntime.kernel.state import Session
from agentruntime.messages import Call

MAX_EARLY_PIECES = 4096


@dataclass
class Said:
    message: int
    """The number of the Attempt that makes the message, or of a workflow's first chunk."""
    text: str


@dataclass
class Retracted:
    """The Attempt failed, so what it said is void."""

    message: int


@dataclass
class Replied:
    """The message is whole."""

    message: int
    calls: tuple[Call, ...]


@dataclass
class Resulted:
    operation: int
    call_id: str
    text: str


@dataclass
class Paused:
    waits: list[tuple[Matter, str]]
    """What needs a person, each with the ID of the Turn's own tool call that it holds up, if any."""
    head: int


Happening = Said | Retracted | Replied | Resulted | Paused | r.TurnSummary


class _TurnReader(events.Reader):
    marks = 0

    def __init__(self, session: int, turn: int, shown: int) -> None:
        super().__init__(session, turn - 1)
        self.happenings: list[Happening] = []
        self.troubled = False
        self._number, self._shown = turn, shown
        self._calls: dict[int, str] = {}
        self._asking = self._message = self._start = self._said_bytes = self._offset = self._progress = 0
        self._is_agent = False
        self._early: list[tuple[int, bytes]] = []

    def read(self, commit: r.Commit) -> list[tuple[int, events.Item]]:
        for number, record in commit.numbered():
            if number > self.head and not self.ended:
                count = len(self.happenings)
                self._hear(number, record)
                if number <= self._shown and not self.ended:
                    del self.happenings[count:]
        self.head = max(self.head, commit.head)
        return []

    def _hear(self, number: int, record: r.Record) -> None:
        if isinstance(record, r.ApprovalRequested | r.Held | r.ChildNeeds):
            self.troubled = True
        elif isinstance(record, r.AttemptRecorded) and record.operation == self._asking:
            self._message, self._start, self._said_bytes, self._early = number, self._offset, 0, []
        elif isinstance(record, r.OutcomeRecorded):
            self._hear_outcome(record)
        elif getattr(record, "turn", 0) != self._number:
            return
        elif isinstance(record, r.Proposed):
            if isinstance(act := record.request.act, ModelCall):
                self._asking, self._is_agent = number, True
            elif isinstance(act, ToolUse) and self._is_agent:
                self._calls[number] = act.call.id
        elif isinstance(record, r.Chunked):
            self._offset = record.offset + record.size_bytes
            if self._message:
                self._say(record.offset, record.text.encode())
            elif not self._is_agent and number > self._shown:
                self._progress = self._progress or number
                self.happenings.append(Said(self._progress, record.text))
        elif isinstance(record, r.TextReset):
            self._offset = 0
        elif isinstance(record, r.TurnEnded):
            self.happenings.append(record.summary)
            self.ended = True

    def _hear_outcome(self, record: r.OutcomeRecorded) -> None:
        outcome = record.outcome
        if record.resolves and record.operation in self._calls:
            self.happenings.append(Resulted(record.operation, self._calls.pop(record.operation), outcome.text))
        elif self._message and record.attempt == self._message:
            if outcome.disposition == "succeeded" or outcome.interrupted:
                self._say(self._start, outcome.text.encode())
                self.happenings.append(Replied(self._message, outcome.calls))
            elif self._said_bytes:
                self.happenings.append(Retracted(self._message))
            self._message = 0

    def overhear(self, spoke: Spoke) -> list[tuple[int, events.Item]]:
        if spoke.attempt == self._message and len(self._early) < MAX_EARLY_PIECES:
            self._say(spoke.offset, spoke.text.encode())
            self.wants_chunk |= len(self._early) == 1
        return []

    def _say(self, offset: int, content: bytes) -> None:
        """Deltas may be lost and chunks repeat them, so a piece waits until all before it has been said."""
        pieces, self._early = sorted([*self._early, (offset - self._start, content)]), []
        for start, piece in pieces:
            if start > self._said_bytes:
                self._early.append((start, piece))
            elif new := piece[self._said_bytes - start :]:
                self._said_bytes += len(new)
                self.happenings.append(Said(self._message, new.decode()))


async def waits(backend: Backend, state: Session) -> list[tuple[Matter, str]]:
    """It asks child Sessions themselves, since what a parent knows of them lags behind a decision."""
    found = []
    for operation in state.awaited():
        call_id = operation.act.call.id if isinstance(operation.act, ToolUse) and not state.workflow else ""
        if operation.held or operation.awaits_approval:
            approval = operation.approval if operation.awaits_approval else None
            found.append((matter(state, "", operation, approval), call_id))
        elif operation.child_need:
            child = await backend.store.sessions.state(operation.attempts[-1].record.child)
            found += [(each, call_id) for each, _ in await waits(backend, child)]
    return found


async def happenings(
    backend: Backend, session: int, turn: int, shown: int = 0
) -> AsyncGenerator[list[Happening], None]:
    """Batches of what follows record `shown`, up to the Turn's summary or a `Paused`. An empty one is a keep-alive."""
    reader, given_at = _TurnReader(session, turn, shown), time.monotonic()
    async with aclosing(events.follow(backend, session, reader.head, reader)) as batches:
        async for _ in batches:
            batch, reader.happenings = reader.happenings, []
            if reader.troubled and not reader.ended:
                state = await backend.store.sessions.state(session)
                if state.head <= reader.head:
                    if found := await waits(backend, state):
                        yield [*batch, Paused(found, reader.head)]
                        return
                    reader.troubled = state.need() is not None
            if batch or time.monotonic() - given_at > events.KEEP_ALIVE_SECONDS:
                given_at = time.monotonic()
                yield batch
            if batch and isinstance(batch[-1], r.TurnSummary):
                return
    raise Unavailable("the stream ended before its Turn did: the server is stopping, or the Session was erased")
