"""Which actors are alive, by the database's clock."""

from datetime import datetime
from typing import Literal, NamedTuple

import psycopg

from agentruntime.store.database import Database

Role = Literal["session", "runner"]
START_SECONDS = 120
"""How long an actor's first lease lasts, since a busy cluster may take a while to start its process."""
SUSPECT_STRIKES = 2
"""A Session is a suspect once this many of its writers have died with no commit of its own in between."""


class Worker(NamedTuple):
    id: int
    role: Role
    pool: int
    ready: bool


class Leases:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def enlist(self, role: Role, pool: int) -> int:
        [(worker,)] = await self._database.run("enlist", (role, pool, START_SECONDS))
        return int(worker)

    async def renew(self, worker: int, seconds: float) -> list[Worker]:
        """Everyone who has a lease, or nobody if this one has been reaped: it can never be renewed again."""
        return [Worker(*row) for row in await self._database.run("renew", {"id": worker, "seconds": seconds})]

    async def workers(self) -> list[Worker]:
        return [Worker(*row) for row in await self._database.run("workers")]

    async def retire(self, worker: int) -> None:
        """It keeps its lease, and is given no more work."""
        await self._database.run("retire", (worker,))

    async def revoke(self, workers: list[int]) -> None:
        """For actors that are known to be dead."""
        await self._database.run("expire", (workers,))
        await self.reap()

    async def revoke_all(self) -> None:
        await self._database.run("expire_all")
        await self.reap()

    async def reap(self, lapsed_before: datetime | None = None) -> datetime:
        """End revoked leases, and those that ran out before a time. Their Sessions become due. Gives the time now."""
        [(now,)] = await self._database.run("reap", (lapsed_before,))
        assert isinstance(now, datetime)
        return now

    async def store_id(self) -> str:
        """Empty for a database that no `serve` has prepared."""
        try:
            return str((await self._database.run("store"))[0][0])
        except psycopg.ProgrammingError:
            return ""

    async def store_format(self) -> int:
        return int((await self._database.run("store"))[0][1])

    async def backlog(self, now: int) -> tuple[dict[str, int], int, int]:
        """What needs a person, by kind; how many Sessions are due and have no writer; and since when."""
        [(count, since)] = await self._database.run("overdue", (now,))
        return dict(await self._database.run("open_needs")), count, since or now
