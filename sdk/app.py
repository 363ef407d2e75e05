"""What `agentruntime serve` runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agentruntime.agents import Agent, AnyTool, checked_tools
from agentruntime.errors import DefinitionError
from agentruntime.extensions import InboxItem
from agentruntime.models import Model, as_model


class App:
    """Agents, and what they need.

    `models` and `tools` are what Agents created over HTTP may name. `lifespan` is a generator or context manager
    function, plain or async, entered once in each worker process; tools get what it yields as `ctx.deps`.
    `on_event` is called at least once for each thing that needs a person.
    """

    def __init__(
        self,
        *,
        agents: Sequence[Agent] = (),
        models: Mapping[str, Model | str] | None = None,
        tools: Sequence[AnyTool] = (),
        lifespan: Callable[..., Any] | None = None,
        on_event: Callable[[InboxItem], Any] | None = None,
    ) -> None:
        for agent in agents:
            if not isinstance(agent, Agent):
                raise DefinitionError(f"App(agents=...) lists {agent!r}, which is not an Agent")
        self.agents = list(agents)
        self.models = {profile: as_model(model) for profile, model in (models or {}).items()}
        self.tools = checked_tools(tools, "the App")
        self.lifespan = lifespan
        self.on_event = on_event
