"""Checks that declarations share."""

import re
from collections.abc import Collection
from datetime import timedelta

from agentruntime.errors import DefinitionError

SAFE_NAME = re.compile(r"[A-Za-z0-9._-]{1,128}")
LONGEST = timedelta(days=3660)


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not SAFE_NAME.fullmatch(name):
        raise DefinitionError(f"{name!r} cannot name {what}: use 1 to 128 letters, digits, '.', '_' or '-'")
    return name


def listed_names(names: Collection[str]) -> frozenset[str]:
    """One name on its own is not taken for its letters."""
    return frozenset([names] if isinstance(names, str) else names)


def checked_duration(duration: object, what: str) -> timedelta:
    """A timedelta, from one or from a number of seconds."""
    if isinstance(duration, int | float) and not isinstance(duration, bool) and 0 < duration <= LONGEST.total_seconds():
        return timedelta(seconds=duration)
    if isinstance(duration, timedelta) and timedelta(0) < duration <= LONGEST:
        return duration
    raise DefinitionError(f"{what} must be a positive timedelta or number of seconds, up to 10 years, not {duration!r}")
