"""Which Sessions one actor holds. Where seats are limited, any beyond them only have their commands committed."""

from collections.abc import Callable

from agentruntime.actors import protocol
from agentruntime.actors.config import Duty
from agentruntime.actors.dispatch import Dispatch
from agentruntime.actors.resident import Resident, tell
from agentruntime.kernel.commands import Reply

SEATS: dict[Duty, int] = {"dedicated": 1, "lobby": 0}


class Roster:
    def __init__(self, duty: Duty, dispatch: Dispatch, notify: Callable[[protocol.Notice], None]) -> None:
        self._dispatch, self._notify = dispatch, notify
        self._seats, self._seated = SEATS.get(duty), 0
        self.residents: dict[int, Resident] = {}

    def admit(self, key: int) -> Resident:
        resident = self.residents[key] = Resident(key)
        resident.seated = self._seats is None or self._seated < self._seats
        self._seated += resident.seated
        return resident

    def evict(self, resident: Resident, reply: Reply, due: bool = False, stop: bool = False) -> None:
        """Its unread commands get `reply`. With `stop`, its work is stopped, since no other writer will follow."""
        tell(resident.dismiss(reply))
        self._dispatch.forget(resident, stop)
        if resident.timer:
            resident.timer.cancel()
        self._seated -= resident.seated
        del self.residents[resident.key]
        self._notify(protocol.Parked(resident.key, resident.submissions, due))
