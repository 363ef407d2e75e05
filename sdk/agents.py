"""Declaring Agents."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from agentruntime.budget import Budget, checked_budget
from agentruntime.errors import DefinitionError
from agentruntime.mcp import MCPServer
from agentruntime.models import Model, as_model
from agentruntime.names import checked_duration, checked_name
from agentruntime.sandbox import Sandbox
from agentruntime.tools import ApprovalRule, Tool, ToolContext, as_rule

MAX_TOOLS = 64


class Definable:
    """What a Session can be opened on: an Agent or a workflow."""

    def __init__(self, name: str, description: str, budget: Budget | None, timeout: timedelta | float) -> None:
        self.name = checked_name(name, "an Agent or a workflow")
        self.description = description
        self.budget = checked_budget(budget, name)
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
        name = checked_name(name or self.name, "a tool")
        return Delegation(self, name, description, checked_budget(budget, name), as_rule(approval))


@dataclass(frozen=True, eq=False)
class Delegation:
    """An Agent or a workflow, offered as a tool."""

    target: Definable
    name: str
    description: str
    budget: Budget
    approval: ApprovalRule | None


AnyTool = Tool[..., Any] | Delegation


def targets(tools: Iterable[AnyTool]) -> list[Definable]:
    return [tool.target for tool in tools if isinstance(tool, Delegation)]


def checked_tools(tools: Sequence[AnyTool], owner: str) -> list[AnyTool]:
    for each in tools:
        if isinstance(each, Definable):
            raise DefinitionError(f"{owner} lists {each.name} as a tool: write {each.name}.as_tool()")
        if isinstance(each, MCPServer | Sandbox):
            raise DefinitionError(f"{owner} lists {each.name}, which only an Agent's own tools=[...] can hold")
        if not isinstance(each, Tool | Delegation):
            raise DefinitionError(f"{owner} lists {each!r}, which is not a tool: decorate it with @tool")
    names = [each.name for each in tools]
    for name in names:
        if names.count(name) > 1:
            raise DefinitionError(f"{owner} has two tools named {name}: give one another name=")
    return list(tools)


class Script(Definable):
    """What a Sandbox's child Sessions are opened on. As their ancestor, the Agent governs each of their calls."""

    def __init__(self, sandbox: Sandbox, agent: "Agent") -> None:
        super().__init__(f"{agent.name}.{sandbox.name}", "Run a script.", sandbox.budget, agent.timeout)
        self.sandbox, self.servers = sandbox, agent.servers
        self.tools: list[AnyTool] = [each for each in agent.tools if sandbox.offers(each.name)]

    @property
    def tool(self) -> Delegation:
        return Delegation(self, self.sandbox.name, self.description, Budget(), self.sandbox.approval)


class Agent(Definable):
    """A model, its instructions and its tools. One Turn makes at most `max_steps` model calls, within `timeout`."""

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        instructions: str | Callable[[ToolContext], str | Awaitable[str]] = "You are a helpful assistant.",
        tools: Sequence[AnyTool | MCPServer | Sandbox] = (),
        output: Any = None,
        budget: Budget | None = None,
        description: str = "",
        max_steps: int = 50,
        timeout: timedelta | float = timedelta(days=7),
    ) -> None:
        super().__init__(name, description, budget, timeout)
        self.model = as_model(model)
        self.instructions = instructions
        self.servers: list[MCPServer] = [each for each in tools if isinstance(each, MCPServer)]
        own = [each for each in tools if not isinstance(each, MCPServer | Sandbox)]
        self.tools: list[AnyTool] = checked_tools(own, f"the Agent {name}")
        scripts = [Script(each, self).tool for each in tools if isinstance(each, Sandbox)]
        self.tools = checked_tools([*own, *scripts], f"the Agent {name}")
        if len({each.name for each in self.servers}) < len(self.servers):
            raise DefinitionError(f"the Agent {name} has two MCP servers of one name: rename one")
        self.output = output
        self.max_steps = max_steps
        if not callable(instructions) and not (isinstance(instructions, str) and instructions.strip()):
            raise DefinitionError(f"the Agent {name} needs instructions: some text, or a function of ctx")
        if len(self.tools) > MAX_TOOLS:
            raise DefinitionError(f"the Agent {name} has {len(self.tools)} tools, and the limit is {MAX_TOOLS}")
        if not isinstance(max_steps, int) or not 1 <= max_steps <= 10_000:
            raise DefinitionError(f"the Agent {name}'s max_steps must be from 1 to 10,000")
