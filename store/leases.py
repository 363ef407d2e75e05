"""Which actors are alive, by the database's clock."""

from typing import Literal, NamedTuple

from agentruntime.store.database import Database

Role = Literal["session", "runner"]
START_SECONDS = 120
"""How long an actor's first lease lasts, since a busy cluster may take a while to start its process."""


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

    async def renew(self, worker: int, seconds: float, ready: bool = True) -> list[Worker]:
        """Everyone who has a lease, or nobody if this one has been reaped: it can never be renewed again."""
        rows = await self._database.run("renew", {"id": worker, "seconds": seconds, "ready": ready})
        return [Worker(*row) for row in rows]

    async def workers(self) -> list[Worker]:
        return [Worker(*row) for row in await self._database.run("workers")]

    async def revoke(self, workers: list[int]) -> None:
        """For actors that are known to be dead."""
        await self._database.run("expire", (workers,))
        await self.reap(lapsed=False)

    async def revoke_all(self) -> None:
        await self._database.run("expire_all")
        await self.reap(lapsed=False)

    async def reap(self, lapsed: bool) -> None:
        """End revoked leases, and with `lapsed` those that ran out too. Their Sessions become due."""
        await self._database.run("reap", (lapsed,))
