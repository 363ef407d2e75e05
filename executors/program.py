"""An App as the runtime uses it: the code that a revision's names refer to."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import pydantic

from agentruntime.agents import Agent, AnyTool, Definable, Delegation, Script, checked_tools, targets
from agentruntime.app import App
from agentruntime.errors import DefinitionError, WorkflowError
from agentruntime.executors import pinning
from agentruntime.executors.discovery import Survey
from agentruntime.executors.mcp_tools import Listed, RemoteTools
from agentruntime.executors.shapes import Adapter, Shape, input_text, result_adapter
from agentruntime.executors.signatures import Signature
from agentruntime.kernel.amounts import Limits
from agentruntime.kernel.definitions import Definition, ToolSpec
from agentruntime.mcp import MCPServer
from agentruntime.models import Model, as_model
from agentruntime.names import checked_name
from agentruntime.schedules import Schedule
from agentruntime.tools import Tool
from agentruntime.workflows import Workflow


def _as_function(delegation: Delegation) -> Tool[..., Any]:
    """What a model is told of a sub-agent, and what its approval rule may ask about."""

    def delegate(input: str) -> None:
        """Args:
        input: The whole task. It sees nothing else of this conversation.
        """

    approval = delegation.approval or False
    return Tool(delegate, name=delegation.name, description=delegation.description, approval=approval)


class Program:
    def __init__(self, app: App) -> None:
        self.app = app
        self.public = [each.name for each in (*app.agents, *app.workflows)]
        """What callers may open. A sub-agent that the App does not list is reached only through its parent."""
        self.machine_limits = Limits.of(app.budget.limits())
        self.declared: dict[str, Definable] = {}
        self.remote = RemoteTools()
        self._signatures: dict[AnyTool, Signature] = {}
        self._tools: dict[str, dict[str, AnyTool]] = {}
        self._shared = {each.name: each for each in app.tools}
        self._models: dict[tuple[str, str, str, int], Model] = {}
        self._outputs: dict[str, pydantic.TypeAdapter[Any]] = {}
        self._digests: dict[str, str] = {}
        self._shapes: dict[tuple[str, bool], Shape] = {}
        self._returns: dict[AnyTool, Adapter | None] = {}
        for profile in app.models:
            checked_name(profile, "a model profile")
        self._declare([*app.agents, *app.workflows, *(each.target for each in app.schedules), *targets(app.tools)])

    def _declare(self, found: Iterable[Definable]) -> None:
        for each in found:
            if self.declared.setdefault(each.name, each) is not each:
                raise DefinitionError(f"two different Agents or workflows are named {each.name}: rename one")
            if each.name not in self._tools:
                tools = each.tools if isinstance(each, Agent | Script) else self._survey(each)
                self._tools[each.name] = {tool.name: tool for tool in tools}
                self._declare(targets(tools))

    def _survey(self, workflow: Definable) -> list[AnyTool]:
        assert isinstance(workflow, Workflow)
        survey = Survey(workflow)
        self._digests[workflow.name] = survey.digest
        # An Agent that is named both bare and as a tool of the same name is governed by that tool's terms.
        tools = [each for each in survey.found if not isinstance(each, Definable)]
        offered = {(each.name, each.target) for each in tools if isinstance(each, Delegation)}
        tools += [
            each.as_tool() for each in survey.found if isinstance(each, Definable) and (each.name, each) not in offered
        ]
        return checked_tools(sorted(tools, key=lambda each: each.name), f"the workflow {workflow.name}")

    def tools_of(self, source: Definable) -> dict[str, AnyTool]:
        return self._tools[source.name]

    def used(self, workflow: Workflow, used: AnyTool | Definable) -> AnyTool | None:
        """The workflow's tool for what its code passes to `ctx`."""
        tool = self._tools[workflow.name].get(used.name)
        return tool if tool is used or (isinstance(tool, Delegation) and tool.target is used) else None

    def code_digest(self, workflow: Workflow) -> str:
        return self._digests[workflow.name]

    def shape(self, workflow: Workflow, handler: bool = False) -> Shape:
        key = (workflow.name, handler)
        if key not in self._shapes:
            function = workflow.handler if handler and workflow.handler else workflow.function
            self._shapes[key] = Shape(function, workflow.name + "'s result handler" * handler, not handler)
        return self._shapes[key]

    def returns(self, tool: AnyTool) -> Adapter | None:
        """How to read a tool's result back, if its annotation says."""
        if tool not in self._returns:
            self._returns[tool] = result_adapter(self.signature(tool).hints.get("return", Any))
        return self._returns[tool]

    def signature(self, tool: AnyTool) -> Signature:
        if tool not in self._signatures:
            self._signatures[tool] = Signature(_as_function(tool) if isinstance(tool, Delegation) else tool)
        return self._signatures[tool]

    def source(self, definition: Definition) -> Definable | None:
        """The declaration that a definition was made from, as the code has it now."""
        return self.declared.get(pinning.declared_name(definition)) if definition.code_digest else None

    def tool(self, definition: Definition, name: str) -> AnyTool | None:
        if (spec := definition.tools.get(name)) is None:
            return None
        if spec.server:
            return self._pinned_remote(definition, spec)
        if not definition.code_digest:
            return self._shared.get(name)
        return self._tools.get(pinning.declared_name(definition), {}).get(name)

    def _pinned_remote(self, definition: Definition, spec: ToolSpec) -> AnyTool | None:
        source = self.source(definition)
        for server in source.servers if isinstance(source, Agent | Script) else ():
            if server.name == spec.server and server.offers(spec.remote_name):
                listed = Listed(spec.remote_name, spec.description, spec.schema_json)
                # Its approval rule may now name a parameter that the pinned schema lacks.
                with suppress(DefinitionError):
                    return self.remote_tool(server, listed, isinstance(source, Script))
        return None

    def remote_tool(self, server: MCPServer, listed: Listed, structured: bool) -> AnyTool:
        signature = self.remote.signature(server, listed, structured)
        self._signatures[signature.tool] = signature
        return signature.tool

    def model(self, definition: Definition, fallback: int = 0) -> Model | None:
        """The model that a revision pins, if the app still has it or its name is enough."""
        spec = definition.model
        assert spec is not None
        if fallback:
            spec = spec.at(fallback)
        key = (definition.name, definition.model_profile, spec.reference, fallback)
        if key not in self._models:
            source = self.source(definition)
            own = source.model if isinstance(source, Agent) else self.app.models.get(definition.model_profile)
            chain = own.chain[fallback:] if own else []
            for model in (*chain, *self.app.models.values(), as_model(spec.reference) if spec.portable else None):
                if model and model.reference == spec.reference:
                    self._models[key] = model
                    break
        return self._models.get(key)

    def output(self, agent: Agent) -> pydantic.TypeAdapter[Any]:
        if agent.name not in self._outputs:
            self._outputs[agent.name] = pydantic.TypeAdapter(agent.output)
        return self._outputs[agent.name]

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        """Raises `DefinitionError` for whatever could not run."""
        return pinning.define_all(self)

    @cached_property
    def has_typed_inputs(self) -> bool:
        return any(each.typed_input for each in self.definitions.values())

    def scheduled_input(self, schedule: Schedule) -> str:
        target = schedule.target
        try:
            text = input_text(schedule.input)
            if isinstance(target, Workflow):
                self.shape(target).arguments(text)
        except WorkflowError as error:
            raise DefinitionError(f"the Schedule {schedule.name} cannot start {target.name}: {error}") from None
        needed = not isinstance(target, Workflow) or self.shape(target).needs_text
        if needed and (schedule.input is None or not text):
            raise DefinitionError(f"the Schedule {schedule.name} needs an input= for {target.name}")
        return text
