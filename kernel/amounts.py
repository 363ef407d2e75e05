"""What work costs, and the account that a Session keeps of it. All figures are whole numbers."""

from typing import Literal

from agentruntime.contract import BudgetLimits
from agentruntime.messages import Stored, StoredValue

Metric = Literal["tokens", "nanodollars", "steps", "milliseconds"]
CUMULATIVE: tuple[Metric, ...] = ("tokens", "nanodollars", "steps", "milliseconds")
"""These add up over Attempts and descendants. The one other metric, depth, is a peak."""
PUBLIC_NAMES: dict[Metric, str] = {
    "tokens": "tokens",
    "nanodollars": "usd",
    "steps": "steps",
    "milliseconds": "seconds",
}
DEFAULT_DEPTH = 4


class Amount(StoredValue, frozen=True):
    tokens: int = 0
    steps: int = 0
    milliseconds: int = 0
    nanodollars: int = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(
            self.tokens + other.tokens,
            self.steps + other.steps,
            self.milliseconds + other.milliseconds,
            self.nanodollars + other.nanodollars,
        )

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(
            self.tokens - other.tokens,
            self.steps - other.steps,
            self.milliseconds - other.milliseconds,
            self.nanodollars - other.nanodollars,
        )


NOTHING = Amount()


class Limits(StoredValue, frozen=True):
    """None is no limit of its own."""

    tokens: int | None = None
    nanodollars: int | None = None
    steps: int | None = None
    milliseconds: int | None = None
    depth: int | None = None

    @staticmethod
    def of(given: BudgetLimits | None) -> "Limits":
        if given is None:
            return UNLIMITED
        return Limits(
            given.tokens,
            None if given.usd is None else round(given.usd * 1e9),
            given.steps,
            None if given.seconds is None else round(given.seconds * 1e3),
            given.depth,
        )

    def __and__(self, other: "Limits") -> "Limits":
        """The tighter of each pair."""
        pairs = ((getattr(self, name), getattr(other, name)) for name in self.__struct_fields__)
        return Limits(*(min((each for each in pair if each is not None), default=None) for pair in pairs))


UNLIMITED = Limits()


class Account(Stored):
    limits: Limits = UNLIMITED
    spent: Amount = NOTHING
    reserved: Amount = NOTHING
    """Held for Attempts that are under way."""
    uncertain: Amount = NOTHING
    """Held for Attempts that ended with their cost unknown."""
    deepest: int = 0

    def left(self, metric: Metric) -> int | None:
        limit: int | None = getattr(self.limits, metric)
        if limit is None:
            return None
        used: int = getattr(self.spent, metric) + getattr(self.reserved, metric) + getattr(self.uncertain, metric)
        return limit - used

    @property
    def depth_limit(self) -> int:
        return DEFAULT_DEPTH if self.limits.depth is None else self.limits.depth
