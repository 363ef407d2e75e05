"""Giving Sessions back to the store, each with the time at which it is next due."""

from collections.abc import Callable

from agentruntime.actors.resident import Resident
from agentruntime.actors.roster import Roster
from agentruntime.errors import Unavailable
from agentruntime.kernel.commands import Again
from agentruntime.kernel.transition import NEVER
from agentruntime.kernel.writer import in_flight
from agentruntime.store.batching import Batcher
from agentruntime.store.database import DatabaseError, now_ms
from agentruntime.store.ledger import Ledger


def _due(resident: Resident) -> int | None:
    if resident.session and (resident.starved or in_flight(resident.session)):
        return resident.session.updated_at
    return None if resident.due == NEVER else resident.due


class Parking:
    def __init__(self, worker: int, ledger: Ledger, roster: Roster, load: Callable[[Resident], None]) -> None:
        self._worker, self._ledger, self._roster, self._load = worker, ledger, roster, load
        self._batcher = Batcher(self._park)

    def begin(self, resident: Resident) -> None:
        resident.occupied = True
        self._batcher.put(resident)

    async def _park(self, batch: list[Resident]) -> None:
        parked = [(each.key, each.epoch, _due(each)) for each in batch]
        try:
            await self._ledger.park(self._worker, parked)
        except (Unavailable, DatabaseError):
            for resident in batch:
                self._load(resident)
            return
        now = now_ms()
        for resident, (_, _, due) in zip(batch, parked, strict=True):
            if resident.mailbox:
                self._load(resident)
            else:
                self._roster.evict(resident, Again("moved"), due is not None and due <= now)
