"""Declaring Agents."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from agentruntime.budget import Budget
from agentruntime.errors import DefinitionError
from agentruntime.models import Model, as_model
from agentruntime.names import checked_duration, checked_name
from agentruntime.tools import ApprovalRule, Tool, ToolContext, as_rule


class Definable:
    """What a Session can be opened on: an Agent or a workflow."""

    def __init__(self, name: str, description: str, budget: Budget | None, timeout: timedelta | float) -> None:
        self.name = checked_name(name, "an Agent or a workflow")
        self.description = description
        if not isinstance(budget, Budget | None):
            raise DefinitionError(f"{name}'s budget must be a Budget(...)")
        self.budget = budget or Budget()
        self.timeout = checked_duration(timeout, f"{name}'s timeout")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        budget: Budget | None = None,
        approval: ApprovalRule | bool = False,
    ) -> "Delegation":
        """A tool that puts a question to this one, in a child Session with a budget reserved in its parent."""
        description = description or self.description or f"Ask the {self.name} agent, and get its answer."
        return Delegation(self, checked_name(name or self.name, "a tool"), description, budget, as_rule(approval))


@dataclass(frozen=True, eq=False)
class Delegation:
    """An Agent or a workflow, offered as a tool."""

    target: Definable
    name: str
    description: str
    budget: Budget | None
    approval: ApprovalRule | None


AnyTool = Tool[..., Any] | Delegation


def checked_tools(tools: Sequence[AnyTool], owner: str) -> list[AnyTool]:
    for each in tools:
        if isinstance(each, Definable):
            raise DefinitionError(f"{owner} lists {each.name} as a tool: write {each.name}.as_tool()")
        if not isinstance(each, Tool | Delegation):
            raise DefinitionError(f"{owner} lists {each!r}, which is not a tool: decorate it with @tool")
    names = [each.name for each in tools]
    for name in names:
        if names.count(name) > 1:
            raise DefinitionError(f"{owner} has two tools named {name}: give one another name=")
    return list(tools)


class Agent(Definable):
    """A model, its instructions and its tools. One Turn makes at most `max_steps` model calls, within `timeout`."""

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        instructions: str | Callable[[ToolContext], str | Awaitable[str]] = "You are a helpful assistant.",
        tools: Sequence[AnyTool] = (),
        output: Any = None,
        budget: Budget | None = None,
        description: str = "",
        max_steps: int = 50,
        timeout: timedelta | float = timedelta(days=7),
    ) -> None:
        super().__init__(name, description, budget, timeout)
        self.model = as_model(model)
        self.instructions = instructions
        self.tools = checked_tools(tools, f"the Agent {name}")
        self.output = output
        self.max_steps = max_steps
        if not callable(instructions) and not (isinstance(instructions, str) and instructions.strip()):
            raise DefinitionError(f"the Agent {name} needs instructions: some text, or a function of ctx")
        if len(self.tools) > 64:
            raise DefinitionError(f"the Agent {name} has {len(self.tools)} tools, and the limit is 64")
        if not 1 <= max_steps <= 10_000:
            raise DefinitionError(f"the Agent {name}'s max_steps must be from 1 to 10,000")
