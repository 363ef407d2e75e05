"""Limits on what a Session may spend."""

from dataclasses import asdict, dataclass
from typing import Literal

import msgspec

from agentruntime.contract import BudgetLimits
from agentruntime.errors import DefinitionError


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits over a Session's whole life, its descendants included.

    A step is one model Attempt or one workflow step. `seconds` is time spent working, not waiting. `depth` is how
    many levels of sub-agents may sit below the Session.
    """

    tokens: int | None = None
    usd: float | None = None
    steps: int | None = None
    seconds: float | None = None
    depth: int | None = None
    on_exhausted: Literal["pause", "fail"] = "pause"

    def __post_init__(self) -> None:
        if self.on_exhausted not in ("pause", "fail"):
            raise DefinitionError(f'on_exhausted is "pause" or "fail", not {self.on_exhausted!r}')
        self.limits()

    def limits(self) -> BudgetLimits:
        given = asdict(self)
        del given["on_exhausted"]
        try:
            return msgspec.convert(given, BudgetLimits)
        except msgspec.ValidationError as error:
            raise DefinitionError(f"this Budget is meaningless: {error}") from None


def checked_budget(budget: object, owner: str) -> Budget:
    """One with no limits, if none is given."""
    if not isinstance(budget, Budget | None):
        raise DefinitionError(f"{owner}'s budget must be a Budget(...)")
    return budget or Budget()
