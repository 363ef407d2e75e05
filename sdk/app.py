"""What `agentruntime serve` runs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from agentruntime.agents import Agent, AnyTool, checked_tools
from agentruntime.budget import Budget, checked_budget
from agentruntime.errors import DefinitionError
from agentruntime.extensions import InboxItem
from agentruntime.models import Model, as_model
from agentruntime.schedules import Schedule
from agentruntime.workflows import Workflow

T = TypeVar("T")


def _checked(given: Sequence[T], kind: type[T], parameter: str, what: str) -> list[T]:
    listed = list(given)
    for each in listed:
        if not isinstance(each, kind):
            raise DefinitionError(f"App({parameter}=...) lists {each!r}, which is not {what}")
    return listed


class App:
    """Agents and workflows, and what they need.

    `models` and `tools` are what Agents created over HTTP may name. `lifespan` is a generator or context manager
    function, plain or async, entered once in each worker process; tools get what it yields as `ctx.deps`.
    `on_event` is called at least once for each thing that needs a person. `budget` caps every Session's, whoever asks.
    """

    def __init__(
        self,
        *,
        agents: Sequence[Agent] = (),
        workflows: Sequence[Workflow] = (),
        schedules: Sequence[Schedule] = (),
        models: Mapping[str, Model | str] | None = None,
        tools: Sequence[AnyTool] = (),
        lifespan: Callable[..., Any] | None = None,
        on_event: Callable[[InboxItem], Any] | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.budget = checked_budget(budget, "the App")
        if self.budget.on_exhausted != "pause":
            raise DefinitionError("App(budget=...) takes a Budget of limits alone: on_exhausted belongs in an Agent's")
        self.agents = _checked(agents, Agent, "agents", "an Agent")
        self.workflows = _checked(workflows, Workflow, "workflows", "a workflow: decorate it with @workflow")
        self.schedules = _checked(schedules, Schedule, "schedules", "a Schedule")
        names = [each.name for each in self.schedules]
        for name in names:
            if names.count(name) > 1:
                raise DefinitionError(f"two Schedules are named {name}: give one another name=")
        self.models = {profile: as_model(model) for profile, model in (models or {}).items()}
        self.tools = checked_tools(tools, "the App")
        if inspect.iscoroutinefunction(lifespan):
            raise DefinitionError("App(lifespan=...) must yield what tools get as ctx.deps, and not return it")
        self.lifespan = lifespan
        self.on_event = on_event
