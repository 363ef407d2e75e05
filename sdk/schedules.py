"""Declaring timetables, and the rules for which tick starts next."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from agentruntime.agents import Definable
from agentruntime.budget import Budget, checked_budget
from agentruntime.errors import DefinitionError
from agentruntime.extensions import Principal
from agentruntime.names import checked_name

MISSED_AFTER = timedelta(minutes=1)
MAX_CAUGHT_UP = 1000
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Tick(NamedTuple):
    at: datetime
    starts: bool
    """False if it is passed over."""


class Schedule:
    """At each tick of `cron` in the time zone `tz`, open a Session on `target` for `principal` and give it `input`.

    While the last run is unfinished, `overlap` has a tick dropped (`skip`), held back (`wait`) or started (`allow`).
    Of the ticks that passed with nothing started, `missed` runs the `latest`, or `all`, or with `skip` none that is
    over a minute late. `overlap` is `wait` by default if `missed` is `all`, and else `skip`.
    """

    def __init__(
        self,
        target: Definable,
        *,
        cron: str,
        tz: str | ZoneInfo = "UTC",
        input: Any = None,
        name: str | None = None,
        overlap: Literal["skip", "wait", "allow"] | None = None,
        missed: Literal["latest", "all", "skip"] = "latest",
        budget: Budget | None = None,
        tenant: str = "local",
        principal: str = "developer",
    ) -> None:
        if not isinstance(target, Definable):
            raise DefinitionError(f"a Schedule starts an Agent or a workflow, not {target!r}")
        self.target, self.input = target, input
        self.name = checked_name(name or target.name, "a Schedule")
        self.tenant, self.principal = checked_name(tenant, "a tenant"), principal
        self.missed, self.overlap = missed, overlap or ("wait" if missed == "all" else "skip")
        owner = f"the Schedule {self.name}"
        self.budget = checked_budget(budget, owner)
        try:
            msgspec.convert(principal, Principal)
        except msgspec.ValidationError:
            raise DefinitionError(f"{owner} has the principal {principal!r}, which no token could have") from None
        if self.overlap not in ("skip", "wait", "allow") or missed not in ("latest", "all", "skip"):
            raise DefinitionError(f"{owner} takes overlap= skip, wait or allow, and missed= latest, all or skip")
        try:
            self.tz = tz if isinstance(tz, ZoneInfo) else ZoneInfo(str(tz).strip())
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise DefinitionError(f"{owner} has the unknown time zone {tz!r}: write one like Europe/Paris") from None
        self.cron = _ALIASES.get(str(cron).strip().lower(), str(cron))
        try:
            never = self.following(datetime(2000, 1, 1, tzinfo=UTC)) is None
        except CronSimError as error:
            raise DefinitionError(f"{owner} has the cron {cron!r}: {error}. Write one like '0 9 * * MON'") from None
        if never:
            raise DefinitionError(f"{owner} has the cron {cron!r}, which never comes")

    def __repr__(self) -> str:
        return f"<Schedule {self.name}>"

    def _ticks(self, start: datetime, reverse: bool = False) -> Iterator[datetime]:
        # In UTC, because times in one zone compare by the wall clock, which repeats an hour each year.
        ticks = (tick.astimezone(UTC) for tick in CronSim(self.cron, start.astimezone(self.tz), reverse))
        return (tick for tick in ticks if (tick < start if reverse else tick > start))

    def following(self, after: datetime) -> datetime | None:
        return next(self._ticks(after), None)

    def due(self, last: datetime, now: datetime, busy: bool) -> Tick | None:
        """The next tick to deal with, given the `last` that was and whether its run is still `busy`."""
        first = self.following(last)
        if first is None or first > now or (busy and self.overlap == "wait"):
            return None
        passed = takewhile(lambda tick: tick >= first, self._ticks(now + timedelta(microseconds=1), reverse=True))
        at = min(islice(passed, MAX_CAUGHT_UP if self.missed == "all" else 1), default=first)
        too_late = self.missed == "skip" and now - at > MISSED_AFTER
        return Tick(at, not too_late and not (busy and self.overlap == "skip"))
