"""Which actor a Session goes to when it has none."""

from collections.abc import Sequence
from typing import NamedTuple

from agentruntime.actors.config import Placement


class Choice(NamedTuple):
    actor: int | None
    """Its place in the pool, or None if the Session must wait."""
    grow: bool


def place(rule: Placement, loads: Sequence[int], limit: int, few: int) -> Choice:
    """`loads` says how many Sessions each warm actor holds, and `few` how many actors share them in a crowd."""
    free = [index for index, load in enumerate(loads) if not load]
    crowded = rule == "elastic" and sum(loads) >= limit
    grow = len(loads) < limit and (len(loads) < few if crowded else len(free) <= 1)
    if free and not crowded:
        return Choice(free[0], grow)
    if rule == "dedicated" or not loads:
        return Choice(None, grow)
    # Filling a few actors keeps their batches large.
    return Choice(min(range(min(few, len(loads)) if crowded else len(loads)), key=loads.__getitem__), grow)
