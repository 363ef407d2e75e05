"""Starting each Schedule's runs exactly once, however many `serve` processes there are and whenever they crash.

A tick is first claimed in the Schedule's row, which names its Session. Starting that Session is safe to repeat, and
every process sees to it before it claims another tick.
"""

import asyncio
import logging
from hashlib import blake2b
from uuid import UUID

from agentruntime.actors.pool import Pool
from agentruntime.errors import Unavailable
from agentruntime.executors.program import Program
from agentruntime.executors.timetable import session_for, start_commands
from agentruntime.kernel.commands import Receipt, Refused, Submission
from agentruntime.kernel.views import moment
from agentruntime.schedules import Schedule
from agentruntime.store.catalog import declared_key
from agentruntime.store.database import now_ms
from agentruntime.store.parts import Store

SHORT_WAIT_SECONDS = 1
LONG_WAIT_SECONDS = 10
"""How soon a run is started whose process crashed just after claiming it."""

log = logging.getLogger(__name__)


class Timekeeper:
    def __init__(self, program: Program, pool: Pool, store: Store) -> None:
        self._program, self._pool, self._store = program, pool, store

    async def run(self) -> None:
        await asyncio.gather(*map(self._keep, self._program.app.schedules))

    async def _keep(self, schedule: Schedule) -> None:
        while not self._pool.draining:
            try:
                seconds = await self._look(schedule)
            except Unavailable:
                seconds = SHORT_WAIT_SECONDS
            except Exception:
                log.exception("the Schedule %s failed", schedule.name)
                seconds = LONG_WAIT_SECONDS
            await asyncio.sleep(seconds)

    async def _look(self, schedule: Schedule) -> float:
        """Do the next thing that is due, and say how long to wait."""
        last, key = await self._store.schedules.last(schedule.name, now_ms())
        busy = bool(key) and await self._is_busy(schedule, key, last)
        now = moment(now_ms())
        if tick := schedule.due(moment(last), now, busy):
            key = session_for(schedule, tick.at) if tick.starts else key
            await self._store.schedules.claim(schedule.name, last, round(tick.at.timestamp() * 1000), key)
            return 0
        following = schedule.following(moment(last))
        seconds = (following - now).total_seconds() if following else LONG_WAIT_SECONDS
        return min(seconds, LONG_WAIT_SECONDS) if seconds > 0 else SHORT_WAIT_SECONDS

    async def _is_busy(self, schedule: Schedule, key: int, tick_at: int) -> bool:
        """Whether the last run is unfinished. If it has not been fully started, this starts it."""
        row = await self._store.sessions.row(key)
        if row is None or (row.status == "open" and not row.erased):
            await self._start(schedule, key, tick_at)
            row = await self._store.sessions.row(key)
        return row is not None and not row.erased and row.status in ("open", "closing")

    async def _start(self, schedule: Schedule, key: int, tick_at: int) -> None:
        catalog, name = self._store.catalog, schedule.target.name
        revision = await catalog.latest(declared_key(schedule.tenant, name))
        if revision is None:
            # A new tenant needs every definition, since the run may start sub-agents.
            definitions = self._program.definitions.items()
            revision = {each: await catalog.declare(schedule.tenant, spec) for each, spec in definitions}[name]
        create, admit, close = start_commands(self._program, schedule, revision.key, moment(tick_at))
        receipt = Receipt(str(UUID(bytes=blake2b(b"schedule %d" % key, digest_size=16).digest())), 0, "admit_input")
        for submission in (Submission(key, create), Submission(key, admit, receipt=receipt), Submission(key, close)):
            reply = await self._pool.submit(submission)
            if isinstance(reply, Refused) and reply.code == "unavailable":
                raise Unavailable(reply.message)
            # A conflict says that this part has been done.
            if isinstance(reply, Refused) and reply.code != "conflict":
                log.error("the Schedule %s could not start %s: %s", schedule.name, name, reply.message)
                return
