"""What one tick of a Schedule does."""

import json
from datetime import datetime

from agentruntime.executors.program import Program
from agentruntime.kernel import ids
from agentruntime.kernel.amounts import Limits
from agentruntime.kernel.commands import Admit, Close, Create
from agentruntime.schedules import Schedule


def session_for(schedule: Schedule, tick: datetime) -> int:
    return ids.derived_key("schedule", schedule.name, round(tick.timestamp()))


def start_commands(program: Program, schedule: Schedule, revision: int, tick: datetime) -> tuple[Create, Admit, Close]:
    """A Session that runs one Turn and completes. The Input's `context` names the Schedule and the tick."""
    limits = Limits.of(schedule.budget.limits())
    context = {"schedule": schedule.name, "tick": tick.astimezone(schedule.tz).isoformat()}
    create = Create(schedule.tenant, schedule.principal, revision, limits, machine=program.machine_limits)
    return create, Admit((program.scheduled_input(schedule),), json.dumps(context)), Close()
