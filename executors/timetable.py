"""What one tick of a Schedule does."""

import json
from datetime import datetime

from agentruntime.kernel import ids
from agentruntime.kernel.amounts import Limits
from agentruntime.kernel.commands import Admit, Close, Create
from agentruntime.schedules import Schedule


def session_for(schedule: Schedule, tick: datetime) -> int:
    return ids.derived_key("schedule", schedule.name, round(tick.timestamp()))


def start_commands(schedule: Schedule, text: str, revision: int, tick: datetime) -> tuple[Create, Admit, Close]:
    """A Session that runs one Turn and completes. The Input's `context` names the Schedule and the tick."""
    limits = Limits.of(schedule.budget.limits() if schedule.budget else None)
    context = {"schedule": schedule.name, "tick": tick.astimezone(schedule.tz).isoformat()}
    return Create(schedule.tenant, schedule.principal, revision, limits), Admit((text,), json.dumps(context)), Close()
