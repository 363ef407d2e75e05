"""Telling the app's `on_event` of each thing that needs a person, at least once."""

import asyncio
from contextlib import suppress

from agentruntime.app import App
from agentruntime.errors import Unavailable
from agentruntime.executors.place import Place, Places, report
from agentruntime.kernel.attention import Matter
from agentruntime.kernel.matter_views import inbox_item
from agentruntime.store.database import now_ms
from agentruntime.store.matters import Matters

POLL_SECONDS = 1
CALL_SECONDS = 20
RETRY_MS = 30_000
"""After this, a call whose runner has died is made again."""
MAX_BACKOFF_MS = 600_000
BATCH = 64


class Notifier:
    def __init__(self, app: App, matters: Matters, places: Places) -> None:
        self._on_event, self._matters, self._places = app.on_event, matters, places

    async def run(self) -> None:
        """With no `on_event`, what is due is only struck off, so that adding one later does not replay the past."""
        while True:
            due: list[Matter] = []
            with suppress(Unavailable):
                retry_at = now_ms() + RETRY_MS
                due = await self._matters.take_notifications(retry_at, BATCH)
                await asyncio.gather(*(self._tell(matter, retry_at) for matter in due))
            if len(due) < BATCH:
                await asyncio.sleep(POLL_SECONDS if self._on_event else 30)

    async def _tell(self, matter: Matter, retry_at: int) -> None:
        async def call(place: Place) -> None:
            try:
                if self._on_event:
                    await place.call(self._on_event, inbox_item(matter))
            except SystemExit as error:
                raise RuntimeError from error

        again_at = None
        try:
            async with asyncio.timeout(CALL_SECONDS):
                await self._places.run(call)
        except Exception as error:
            report("on_event", error)
            # Waiting as long again as it has waited so far doubles the pause, with no count to store.
            again_at = now_ms() + min(now_ms() - matter.at, MAX_BACKOFF_MS)
        await self._matters.reschedule(matter, retry_at, again_at)
