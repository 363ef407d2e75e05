"""Turning an App's declarations into the Definitions that revisions pin, and refusing those that cannot run."""

import re
from collections.abc import Iterable
from datetime import timedelta
from hashlib import sha256
from typing import TYPE_CHECKING

import msgspec
import pydantic
from msgspec.structs import replace

from agentruntime import extras, sandbox
from agentruntime.agents import MAX_TOOLS, Agent, AnyTool, Definable, Delegation, Script, targets
from agentruntime.errors import DefinitionError
from agentruntime.executors import prices
from agentruntime.executors.providers import provider_class
from agentruntime.executors.shapes import signal_types
from agentruntime.executors.signatures import json_schema
from agentruntime.kernel.amounts import Limits
from agentruntime.kernel.definitions import ApprovalSpec, Contract, Definition, ModelSpec, ToolSpec
from agentruntime.kernel.turns import unsupported
from agentruntime.models import FunctionModel, HostedModel, Model
from agentruntime.names import checked_name
from agentruntime.text import byte_length, clean, clip
from agentruntime.tools import ApprovalRule, Tool
from agentruntime.workflows import Workflow

if TYPE_CHECKING:
    from agentruntime.executors.program import Program

DEFAULT_CONTEXT_WINDOW = 128_000
DEFAULT_ATTEMPTS = 3
MAX_INSTRUCTIONS_BYTES = 256 * 1024
MAX_DYNAMIC_INSTRUCTIONS_BYTES = 16 * 1024
TEMPLATE_BYTES = 256
"""What a provider's chat template may add to a request, and again for each tool."""
DYNAMIC_INSTRUCTIONS = "(worked out for each Turn)"
WORKFLOW_INSTRUCTIONS = "(a workflow)"
OUTPUT_INSTRUCTIONS = "\n\nYour final reply must be only JSON that fits this schema:\n"
_SCRIPT = "script"
"""The `code_digest` of a Definition that runs whatever script it is given."""


def _milliseconds(duration: timedelta) -> int:
    return max(round(duration.total_seconds() * 1000), 1)


def contract_of(tool: AnyTool) -> Contract:
    if isinstance(tool, Delegation):
        return Contract("none")
    attempts = tool.max_attempts or DEFAULT_ATTEMPTS
    if tool.read_only:
        return Contract("none", attempts)
    if tool.idempotent_for:
        return Contract("idempotent", attempts, _milliseconds(tool.idempotent_for))
    if tool.reconcile:
        return Contract("reconcilable", attempts)
    if attempts > 1 and tool.max_attempts:
        raise DefinitionError(
            f"the tool {tool.name} has max_attempts, but nothing makes another attempt safe: "
            "declare it read_only or idempotent_for a while, or give it a reconciler"
        )
    return Contract("once")


def _terms(rule: ApprovalRule | None) -> ApprovalSpec | None:
    if rule is None:
        return None
    return ApprovalSpec(rule.by or "", _milliseconds(rule.expires), rule.verb, rule.target, rule.maximum_uses)


def _model_spec(model: Model) -> ModelSpec:
    if isinstance(model, HostedModel):
        provider_class(model)
    price, window = prices.lookup(model)
    return ModelSpec(
        model.reference,
        Contract("none", model.max_attempts),
        _milliseconds(model.timeout),
        window or DEFAULT_CONTEXT_WINDOW,
        model.max_output_tokens or 0,
        (price.input * 1000, price.output * 1000) if price else None,
        metered=not isinstance(model, FunctionModel),
        portable=model.portable,
        fallback=_model_spec(model.fallback) if isinstance(model.fallback, Model) else None,
    )


def define_all(program: "Program") -> dict[str, Definition]:
    for tool in program.app.tools:
        tool_spec(program, tool)
    for model in program.app.models.values():
        _model_spec(model)
    definitions = {name: _define(program, each) for name, each in program.declared.items()}
    for name, definition in definitions.items():
        if missing := unsupported(definition):
            raise DefinitionError(f"{name} needs what its runtime does not support: {', '.join(missing)}")
        if (definition.limits & program.machine_limits).nanodollars is not None and definition.unpriced:
            raise DefinitionError(
                f"{name} has a budget in usd, and {definition.unpriced} has no known price: "
                "give the model price=Price(input=..., output=...)"
            )
    for schedule in program.app.schedules:
        program.scheduled_input(schedule)
    return definitions


def _specs(program: "Program", source: Agent | Script) -> dict[str, ToolSpec]:
    """Its own tools, and then those that its MCP servers have now."""
    specs = {tool.name: tool_spec(program, tool) for tool in source.tools}
    for server in source.servers:
        for listed in program.remote.listed(server):
            spec = tool_spec(program, program.remote_tool(server, listed, False))
            if spec.name in specs:
                raise DefinitionError(f"{source.name} has two tools named {spec.name}: change {server.name}'s prefix")
            if isinstance(source, Agent) or source.sandbox.offers(spec.name):
                origin = {"server": server.name, "remote_name": listed.name, "schema_version": "mcp"}
                specs[spec.name] = replace(spec, **origin)
    if len(specs) > MAX_TOOLS:
        raise DefinitionError(
            f"{source.name} has {len(specs)} tools, and the limit is {MAX_TOOLS}: use MCPServer(tools=[...])"
        )
    return specs


def _define_workflow(program: "Program", workflow: Workflow) -> Definition:
    signal_types(workflow)
    program.shape(workflow, handler=True)
    needs = ["suspension", "events", f"finality:{workflow.finality_gate}"]
    needs += ["views"] * bool(workflow.views) + ["detached"] * bool(workflow.handler)
    return Definition(
        workflow.name,
        "workflow",
        "workflow",
        WORKFLOW_INSTRUCTIONS,
        _milliseconds(workflow.timeout),
        {name: tool_spec(program, tool) for name, tool in program.tools_of(workflow).items()},
        description=clean(workflow.description),
        limits=Limits.of(workflow.budget.limits()),
        fail_when_exhausted=workflow.budget.on_exhausted == "fail",
        unpriced=_unpriced(program, workflow),
        needs=tuple(needs),
        code_digest=program.code_digest(workflow),
        step_timeout_ms=_milliseconds(workflow.step_timeout),
        typed_input=program.shape(workflow).input is not None,
    )


def _define_script(program: "Program", script: Script) -> Definition:
    """A child Session opens on the latest revision of its name. This name ends in a digest, so it has only one."""
    extras.require("pydantic_monty", "sandbox", "A Sandbox")
    tools = _specs(program, script)
    if unknown := (script.sandbox.tools or frozenset()) - tools.keys():
        raise DefinitionError(f"the Sandbox {script.name} names {min(unknown)}, which is not one of its Agent's tools")
    if len(set(map(sandbox.function_name, tools))) < len(tools):
        raise DefinitionError(f"two of {script.name}'s tools have the same name in Python: rename one")
    definition = Definition(
        script.name,
        "workflow",
        "script",
        WORKFLOW_INSTRUCTIONS,
        _milliseconds(script.timeout),
        tools,
        limits=Limits.of(script.budget.limits()),
        unpriced=_unpriced(program, script),
        needs=("suspension",),
        code_digest=_SCRIPT,
        # The interpreter enforces the limit on CPU. This is only for a machine that gives it little.
        step_timeout_ms=round(script.sandbox.cpu_seconds * 4000) + 60_000,
    )
    digest = sha256(msgspec.json.encode(definition)).hexdigest()[:12]
    return replace(definition, name=checked_name(f"{script.name}.{digest}", "a Sandbox's scripts"))


def declared_name(definition: Definition) -> str:
    return definition.name.rpartition(".")[0] if definition.code_digest == _SCRIPT else definition.name


def _define(program: "Program", source: Definable) -> Definition:
    if isinstance(source, Script):
        return _define_script(program, source)
    if isinstance(source, Workflow):
        return _define_workflow(program, source)
    assert isinstance(source, Agent)
    return define_agent(program, source, _profile(program, source.model), "declared")


def _profile(program: "Program", model: Model) -> str:
    named = (profile for profile, each in program.app.models.items() if each is model)
    return next(named, None) or re.sub(r"[^A-Za-z0-9._-]+", ".", model.reference).strip(".")[:128]


def tool_spec(program: "Program", tool: AnyTool) -> ToolSpec:
    signature = program.signature(tool)
    schema = msgspec.json.encode(signature.schema).decode()
    spec = ToolSpec(tool.name, signature.description, schema, contract_of(tool), approval=_terms(tool.approval))
    if isinstance(tool, Tool):
        return replace(spec, timeout_ms=_milliseconds(tool.timeout))
    limits = Limits.of(tool.target.budget.limits()) & Limits.of(tool.budget.limits())
    spec = replace(spec, agent=tool.target.name, limits=limits)
    if not isinstance(tool.target, Script):
        return spec
    script = _define_script(program, tool.target)
    return replace(
        spec,
        agent=script.name,
        description=clip(tool.target.sandbox.description(script.tools), 4096),
        schema_json=sandbox.SCHEMA_JSON,
        closing_event=sandbox.CLOSING_EVENT,
    )


def _unpriced(program: "Program", source: Definable) -> str:
    """A model with no price that `source` or a descendant uses, if there is one."""
    reached = [source]
    for each in reached:
        for model in each.model.chain if isinstance(each, Agent) else ():
            if prices.lookup(model)[0] is None:
                return model.reference
        tools = each.tools if isinstance(each, Agent) else program.tools_of(each).values()
        reached += [below for below in targets(tools) if below not in reached]
    return ""


def define_agent(
    program: "Program", agent: Agent, profile: str, code_digest: str = "", specs: Iterable[ToolSpec] | None = None
) -> Definition:
    """An Agent created over HTTP has no `code_digest`, and describes its tools in `specs`."""
    tools = _specs(program, agent) if specs is None else {spec.name: spec for spec in specs}
    instructions = clean(agent.instructions) if isinstance(agent.instructions, str) else DYNAMIC_INSTRUCTIONS
    if byte_length(instructions) > MAX_INSTRUCTIONS_BYTES:
        raise DefinitionError(f"the Agent {agent.name}'s instructions are over {MAX_INSTRUCTIONS_BYTES} bytes")
    output, prompt_bytes = "", TEMPLATE_BYTES + byte_length(instructions)
    if agent.output not in (None, str):
        try:
            output = msgspec.json.encode(json_schema(program.output(agent), f"{agent.name}'s output")).decode()
        except pydantic.PydanticUserError as error:
            raise DefinitionError(f"{agent.name}'s output is not a type that JSON can carry: {error.message}") from None
        prompt_bytes += len(OUTPUT_INSTRUCTIONS) + 2 * byte_length(output)
    prompt_bytes += sum(TEMPLATE_BYTES + byte_length(t.name + t.description + t.schema_json) for t in tools.values())
    return Definition(
        agent.name,
        "agent",
        profile,
        instructions,
        _milliseconds(agent.timeout),
        tools,
        _model_spec(agent.model),
        description=clean(agent.description),
        dynamic_instructions=callable(agent.instructions),
        output_schema_json=output,
        prompt_bytes=prompt_bytes + MAX_DYNAMIC_INSTRUCTIONS_BYTES * callable(agent.instructions),
        max_steps=agent.max_steps,
        limits=Limits.of(agent.budget.limits()),
        fail_when_exhausted=agent.budget.on_exhausted == "fail",
        unpriced=_unpriced(program, agent),
        code_digest=code_digest,
    )
