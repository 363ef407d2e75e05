"""An App as the runtime uses it: the definitions that it pins, and the code that those refer to."""

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import cached_property
from typing import Any

import msgspec
import pydantic

from agentruntime import extras, sandbox
from agentruntime.agents import MAX_TOOLS, Agent, AnyTool, Definable, Delegation, Script, checked_tools
from agentruntime.app import App
from agentruntime.errors import DefinitionError, WorkflowError
from agentruntime.executors import prices
from agentruntime.executors.discovery import Survey
from agentruntime.executors.mcp_tools import Listed, RemoteTools
from agentruntime.executors.providers import provider_class
from agentruntime.executors.shapes import Adapter, Shape, input_text, result_adapter, signal_types
from agentruntime.executors.signatures import Signature, json_schema
from agentruntime.kernel.amounts import Limits
from agentruntime.kernel.definitions import ApprovalSpec, Contract, Definition, ModelSpec, ToolSpec
from agentruntime.kernel.turns import unsupported
from agentruntime.mcp import MCPServer
from agentruntime.models import FunctionModel, HostedModel, Model, as_model
from agentruntime.names import checked_name
from agentruntime.schedules import Schedule
from agentruntime.text import byte_length, clean, clip
from agentruntime.tools import ApprovalRule, Tool
from agentruntime.workflows import Workflow

DEFAULT_CONTEXT_WINDOW = 128_000
DEFAULT_ATTEMPTS = 3
MAX_INSTRUCTIONS_BYTES = 256 * 1024
MAX_DYNAMIC_INSTRUCTIONS_BYTES = 16 * 1024
TEMPLATE_BYTES = 256
"""What a provider's chat template may add to a request, and again for each tool."""
DYNAMIC_INSTRUCTIONS = "(worked out for each Turn)"
WORKFLOW_INSTRUCTIONS = "(a workflow)"
OUTPUT_INSTRUCTIONS = "\n\nYour final reply must be only JSON that fits this schema:\n"


def milliseconds(duration: timedelta) -> int:
    return max(round(duration.total_seconds() * 1000), 1)


def contract_of(tool: AnyTool) -> Contract:
    if isinstance(tool, Delegation):
        return Contract("none")
    attempts = tool.max_attempts or DEFAULT_ATTEMPTS
    if tool.read_only:
        return Contract("none", attempts)
    if tool.idempotent_for:
        return Contract("idempotent", attempts, milliseconds(tool.idempotent_for))
    if tool.reconcile:
        return Contract("reconcilable", attempts)
    if attempts > 1 and tool.max_attempts:
        raise DefinitionError(
            f"the tool {tool.name} has max_attempts, but nothing makes another attempt safe: "
            "declare it read_only or idempotent_for a while, or give it a reconciler"
        )
    return Contract("once")


def _as_function(delegation: Delegation) -> Tool[..., Any]:
    """What a model is told of a sub-agent, and what its approval rule may ask about."""

    def delegate(input: str) -> None:
        """Args:
        input: The whole task. It sees nothing else of this conversation.
        """

    approval = delegation.approval or False
    return Tool(delegate, name=delegation.name, description=delegation.description, approval=approval)


def _terms(rule: ApprovalRule | None) -> ApprovalSpec | None:
    if rule is None:
        return None
    return ApprovalSpec(rule.by or "", milliseconds(rule.expires), rule.verb, rule.target, rule.maximum_uses)


def _model_spec(model: Model) -> ModelSpec:
    if isinstance(model, HostedModel):
        provider_class(model)
    price, window = prices.lookup(model)
    return ModelSpec(
        model.reference,
        Contract("none", model.max_attempts),
        milliseconds(model.timeout),
        window or DEFAULT_CONTEXT_WINDOW,
        model.max_output_tokens or 0,
        (price.input * 1000, price.output * 1000) if price else None,
        metered=not isinstance(model, FunctionModel),
        portable=model.portable,
        fallback=_model_spec(model.fallback) if isinstance(model.fallback, Model) else None,
    )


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
        self._declare([*app.agents, *app.workflows, *(each.target for each in app.schedules), *_targets(app.tools)])

    def _declare(self, found: Iterable[Definable]) -> None:
        for each in found:
            if self.declared.setdefault(each.name, each) is not each:
                raise DefinitionError(f"two different Agents or workflows are named {each.name}: rename one")
            if each.name not in self._tools:
                tools = each.tools if isinstance(each, Agent | Script) else self._survey(each)
                self._tools[each.name] = {tool.name: tool for tool in tools}
                self._declare(_targets(tools))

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
        return self.declared.get(definition.name) if definition.code_digest else None

    def tool(self, definition: Definition, name: str) -> AnyTool | None:
        if (spec := definition.tools.get(name)) is None:
            return None
        if spec.server:
            return self._pinned_remote(definition, spec)
        return (self._tools.get(definition.name, {}) if definition.code_digest else self._shared).get(name)

    def _pinned_remote(self, definition: Definition, spec: ToolSpec) -> AnyTool | None:
        source = self.source(definition)
        for server in source.servers if isinstance(source, Agent | Script) else ():
            if server.name == spec.server and server.offers(spec.remote_name):
                listed = Listed(spec.remote_name, spec.description, spec.schema_json)
                return self._remote(server, listed, isinstance(source, Script))
        return None

    def _remote(self, server: MCPServer, listed: Listed, structured: bool) -> AnyTool:
        signature = self.remote.signature(server, listed, structured)
        self._signatures[signature.tool] = signature
        return signature.tool

    def _specs(self, source: Agent | Script) -> dict[str, ToolSpec]:
        """Its own tools, and then those that its MCP servers have now."""
        specs = {tool.name: self.tool_spec(tool) for tool in source.tools}
        for server in source.servers:
            for listed in self.remote.listed(server):
                spec = self.tool_spec(self._remote(server, listed, False))
                if spec.name in specs:
                    raise DefinitionError(
                        f"{source.name} has two tools named {spec.name}: change {server.name}'s prefix"
                    )
                if isinstance(source, Agent) or source.sandbox.offers(spec.name):
                    origin = {"server": server.name, "remote_name": listed.name, "schema_version": "mcp"}
                    specs[spec.name] = msgspec.structs.replace(spec, **origin)
        if len(specs) > MAX_TOOLS:
            raise DefinitionError(
                f"{source.name} has {len(specs)} tools, and the limit is {MAX_TOOLS}: use MCPServer(tools=[...])"
            )
        return specs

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
        for tool in self.app.tools:
            self.tool_spec(tool)
        for model in self.app.models.values():
            _model_spec(model)
        definitions = {name: self._define(each) for name, each in self.declared.items()}
        for name, definition in definitions.items():
            if missing := unsupported(definition):
                raise DefinitionError(f"{name} needs what its runtime does not support: {', '.join(missing)}")
            if (definition.limits & self.machine_limits).nanodollars is not None and definition.unpriced:
                raise DefinitionError(
                    f"{name} has a budget in usd, and {definition.unpriced} has no known price: "
                    "give the model price=Price(input=..., output=...)"
                )
        for schedule in self.app.schedules:
            self.scheduled_input(schedule)
        return definitions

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

    def _define_workflow(self, workflow: Workflow) -> Definition:
        signal_types(workflow)
        self.shape(workflow, handler=True)
        needs = ["suspension", "events", f"finality:{workflow.finality_gate}"]
        needs += ["views"] * bool(workflow.views) + ["detached"] * bool(workflow.handler)
        return Definition(
            workflow.name,
            "workflow",
            "workflow",
            WORKFLOW_INSTRUCTIONS,
            milliseconds(workflow.timeout),
            {name: self.tool_spec(tool) for name, tool in self._tools[workflow.name].items()},
            description=clean(workflow.description),
            limits=Limits.of(workflow.budget.limits()),
            fail_when_exhausted=workflow.budget.on_exhausted == "fail",
            unpriced=self.unpriced(workflow),
            needs=tuple(needs),
            code_digest=self.code_digest(workflow),
            step_timeout_ms=milliseconds(workflow.step_timeout),
            typed_input=self.shape(workflow).input is not None,
        )

    def _define_script(self, script: Script) -> Definition:
        extras.require("pydantic_monty", "sandbox", "A Sandbox")
        tools = self._specs(script)
        if unknown := (script.sandbox.tools or frozenset()) - tools.keys():
            raise DefinitionError(
                f"the Sandbox {script.name} names {min(unknown)}, which is not one of its Agent's tools"
            )
        if len(set(map(sandbox.function_name, tools))) < len(tools):
            raise DefinitionError(f"two of {script.name}'s tools have the same name in Python: rename one")
        return Definition(
            script.name,
            "workflow",
            "script",
            WORKFLOW_INSTRUCTIONS,
            milliseconds(script.timeout),
            tools,
            limits=Limits.of(script.budget.limits()),
            unpriced=self.unpriced(script),
            needs=("suspension",),
            code_digest="script",
            # The interpreter enforces the limit on CPU. This is only for a machine that gives it little.
            step_timeout_ms=round(script.sandbox.cpu_seconds * 4000) + 60_000,
        )

    def _define(self, source: Definable) -> Definition:
        if isinstance(source, Script):
            return self._define_script(source)
        if isinstance(source, Workflow):
            return self._define_workflow(source)
        assert isinstance(source, Agent)
        return self.define_agent(source, self._profile(source.model), "declared")

    def _profile(self, model: Model) -> str:
        named = (profile for profile, each in self.app.models.items() if each is model)
        return next(named, None) or re.sub(r"[^A-Za-z0-9._-]+", ".", model.reference).strip(".")[:128]

    def tool_spec(self, tool: AnyTool) -> ToolSpec:
        signature = self.signature(tool)
        schema = msgspec.json.encode(signature.schema).decode()
        spec = ToolSpec(tool.name, signature.description, schema, contract_of(tool), approval=_terms(tool.approval))
        if isinstance(tool, Tool):
            return msgspec.structs.replace(spec, timeout_ms=milliseconds(tool.timeout))
        limits = Limits.of(tool.target.budget.limits()) & Limits.of(tool.budget.limits() if tool.budget else None)
        if isinstance(tool.target, Script):
            description = clip(tool.target.sandbox.description(self._specs(tool.target)), 4096)
            spec = msgspec.structs.replace(
                spec, description=description, schema_json=sandbox.SCHEMA_JSON, closing_event=sandbox.CLOSING_EVENT
            )
        return msgspec.structs.replace(spec, agent=tool.target.name, limits=limits)

    def unpriced(self, source: Definable, seen: frozenset[str] = frozenset()) -> str:
        """A model with no price that `source` or a descendant uses, if there is one."""
        for model in source.model.chain if isinstance(source, Agent) else ():
            if prices.lookup(model)[0] is None:
                return model.reference
        tools = source.tools if isinstance(source, Agent) else self._tools[source.name].values()
        below = (self.unpriced(each, seen | {source.name}) for each in _targets(tools) if each.name not in seen)
        return next(filter(None, below), "")

    def define_agent(
        self, agent: Agent, profile: str, code_digest: str = "", specs: Iterable[ToolSpec] | None = None
    ) -> Definition:
        """An Agent created over HTTP has no `code_digest`, and describes its tools in `specs`."""
        tools = self._specs(agent) if specs is None else {spec.name: spec for spec in specs}
        instructions = clean(agent.instructions) if isinstance(agent.instructions, str) else DYNAMIC_INSTRUCTIONS
        if byte_length(instructions) > MAX_INSTRUCTIONS_BYTES:
            raise DefinitionError(f"the Agent {agent.name}'s instructions are over {MAX_INSTRUCTIONS_BYTES} bytes")
        output, prompt_bytes = "", TEMPLATE_BYTES + byte_length(instructions)
        if agent.output not in (None, str):
            try:
                output = msgspec.json.encode(json_schema(self.output(agent), f"{agent.name}'s output")).decode()
            except pydantic.PydanticUserError as error:
                raise DefinitionError(
                    f"{agent.name}'s output is not a type that JSON can carry: {error.message}"
                ) from None
            prompt_bytes += len(OUTPUT_INSTRUCTIONS) + 2 * byte_length(output)
        prompt_bytes += sum(
            TEMPLATE_BYTES + byte_length(t.name + t.description + t.schema_json) for t in tools.values()
        )
        return Definition(
            agent.name,
            "agent",
            profile,
            instructions,
            milliseconds(agent.timeout),
            tools,
            _model_spec(agent.model),
            description=clean(agent.description),
            dynamic_instructions=callable(agent.instructions),
            output_schema_json=output,
            prompt_bytes=prompt_bytes + MAX_DYNAMIC_INSTRUCTIONS_BYTES * callable(agent.instructions),
            max_steps=agent.max_steps,
            limits=Limits.of(agent.budget.limits()),
            fail_when_exhausted=agent.budget.on_exhausted == "fail",
            unpriced=self.unpriced(agent),
            code_digest=code_digest,
        )


def _targets(tools: Iterable[AnyTool]) -> list[Definable]:
    return [tool.target for tool in tools if isinstance(tool, Delegation)]
