"""Finding what needs a person."""

from collections.abc import Collection, Sequence

from agentruntime.kernel.attention import Matter, decode_matter
from agentruntime.store.database import Database, now_ms


class Matters:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, session: int, number: int) -> Matter | None:
        return next((decode_matter(body) for (body,) in await self._database.run("matter", (session, number))), None)

    async def page(
        self,
        tenant: str,
        principal: str,
        roles: Collection[str],
        *,
        needs: Sequence[str],
        open: bool = True,
        root: int | None = None,
        after: tuple[int, int] | None = None,
        limit: int,
    ) -> list[Matter]:
        """Those that the principal may see, newest first."""
        session, number = after or (None, 0)
        query = {"tenant": tenant, "principal": principal, "roles": list(roles), "admin": "admin" in roles}
        query |= {"needs": list(needs), "open": open, "root": root, "session": session, "number": number}
        return [decode_matter(body) for (body,) in await self._database.run("matters", {**query, "limit": limit})]

    async def take_notifications(self, retry_at: int, limit: int) -> list[Matter]:
        """Those that the app has yet to be told of. Each comes up again at `retry_at` unless rescheduled."""
        rows = await self._database.run("take_notifications", {"now": now_ms(), "retry_at": retry_at, "limit": limit})
        return [decode_matter(body) for (body,) in rows]

    async def reschedule(self, matter: Matter, retry_at: int, again_at: int | None) -> None:
        """With no `again_at`, the app has been told."""
        await self._database.run("reschedule_notification", (again_at, matter.session, matter.number, retry_at))
