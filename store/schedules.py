"""How far each Schedule has got."""

from agentruntime.store.database import Database


class Schedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def last(self, name: str, now: int) -> tuple[int, int]:
        """Its last tick, and the Session that it last started or 0. A new Schedule counts from `now`."""
        while not (rows := await self._database.run("schedule", (name,))):
            await self._database.run("add_schedule", (name, now))
        return rows[0][0], rows[0][1]

    async def claim(self, name: str, last: int, tick_at: int, session: int) -> None:
        """Move on from the tick `last`, unless another process has."""
        await self._database.run("claim_tick", {"name": name, "last": last, "tick_at": tick_at, "session": session})
