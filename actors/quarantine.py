"""Trying Sessions whose writers keep dying, in an actor that holds nobody else.

Most suspects were only the neighbours of a death, so they are tried in groups, which get smaller each time one kills
the actor. A Session is failed only for deaths that it met alone, while all else stayed well.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from agentruntime.actors.members import Member
from agentruntime.actors.metrics import EVENTS
from agentruntime.errors import AgentRuntimeError, Unavailable
from agentruntime.kernel import ids
from agentruntime.kernel.commands import Again, Fail, Reply, Submission
from agentruntime.store.batching import spawn
from agentruntime.store.burial import bury
from agentruntime.store.leases import SUSPECT_STRIKES
from agentruntime.store.parts import Store

GROUP_SIZES = (128, 8, 1)
TRIAL_SECONDS = 0.25
"""Time for a suspect to hear from its runners, after it has been loaded."""
WITNESS_SECONDS = 0.5
"""If other actors are being killed too, the pool knows by then."""
CONVICTIONS = 3
WAIT_SECONDS = 20
"""How long a command waits for its Session's trial. It is safe to repeat, though it may yet be applied."""

_GO_AGAIN = Again("moved")
log = logging.getLogger(__name__)


@dataclass
class _Case:
    strikes: int
    letters: list[tuple[Submission, asyncio.Future[Reply]]] = field(default_factory=list)


class Quarantine:
    def __init__(
        self, store: Store, start_cell: Callable[[], Awaitable[Member]], calm_since: Callable[[float], Awaitable[bool]]
    ) -> None:
        """`calm_since` says whether storage and every other actor have been well since a time."""
        self._store, self._start_cell, self._calm_since = store, start_cell, calm_since
        self.cell: Member | None = None
        self.waiting: dict[int, _Case] = {}
        self._convictions: Counter[int] = Counter()
        self._court: asyncio.Task[None] | None = None

    async def submit(self, submission: Submission, strikes: int) -> Reply:
        answer: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.waiting.setdefault(submission.session, _Case(strikes)).letters.append((submission, answer))
        if self._court is None or self._court.done():
            self._court = spawn(self._sit())
        await asyncio.wait([answer], timeout=WAIT_SECONDS)
        return answer.result() if answer.done() else _GO_AGAIN

    @property
    def idle(self) -> bool:
        return self._court is None or self._court.done()

    async def _sit(self) -> None:
        while self.waiting:
            strikes = min(case.strikes for case in self.waiting.values())
            size = GROUP_SIZES[min(strikes - SUSPECT_STRIKES, len(GROUP_SIZES) - 1)]
            keys = [key for key, case in self.waiting.items() if case.strikes == strikes][:size]
            cases = {key: self.waiting.pop(key) for key in keys}
            try:
                await self._try(cases, alone=size == 1)
            except AgentRuntimeError:
                await asyncio.sleep(TRIAL_SECONDS)
            finally:
                for case in cases.values():
                    for _, answer in case.letters:
                        _settle(answer, _GO_AGAIN)

    async def _try(self, cases: dict[int, _Case], alone: bool) -> None:
        if not alone:
            for key in cases:
                self._convictions.pop(key, None)
        EVENTS.add("suspect_tried", len(cases))
        cell = await self._cell()
        began = time.monotonic()
        if await self._survives(cell, [letter for case in cases.values() for letter in case.letters]):
            for key in cases:
                self._convictions.pop(key, None)
        elif alone:
            [key] = cases
            await asyncio.sleep(WITNESS_SECONDS)
            self._convictions[key] += await self._calm_since(began)
            if self._convictions[key] >= CONVICTIONS:
                await self._fail(key)
                del self._convictions[key]

    async def _cell(self) -> Member:
        if self.cell is None or self.cell.link.lost:
            self.cell = await self._start_cell()
        return self.cell

    async def _survives(self, cell: Member, letters: list[tuple[Submission, asyncio.Future[Reply]]]) -> bool:
        """A suspect that parks has been cleared. One that hangs the actor costs it its lease, which is a death too."""
        replies = [cell.submit(submission) for submission, _ in letters]
        while not cell.link.lost:
            await asyncio.sleep(TRIAL_SECONDS)
            if not cell.sessions:
                break
            await cell.unless_lost(cell.handle.park_all.remote())
        await asyncio.wait(replies, timeout=TRIAL_SECONDS * 8)
        for reply, (_, answer) in zip(replies, letters, strict=True):
            if reply.done() and not isinstance(reply.result(), Again):
                _settle(answer, reply.result())
        if cell.link.lost:
            # Now, so that those who go again find the strike that this earns them.
            with suppress(Unavailable):
                await self._store.leases.revoke([cell.worker])
        return not cell.link.lost

    async def _fail(self, key: int) -> None:
        """The kernel ends it if it can be loaded at all, since that also stops its work and its children."""
        log.error("%s has killed %d actors of its own, and is failed", ids.encode("sess", key), CONVICTIONS)
        EVENTS.add("session_failed")
        row = await self._store.sessions.row(key)
        if row and row.status in ("open", "closing"):
            answer: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
            if await self._survives(await self._cell(), [(Submission(key, Fail()), answer)]):
                return
        await bury(self._store, key)


def _settle(answer: asyncio.Future[Reply], reply: Reply) -> None:
    if not answer.done():
        answer.set_result(reply)
