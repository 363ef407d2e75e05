"""Agents and their revisions."""

import json

from msgspec.structs import replace

from agentruntime import contract, extensions
from agentruntime.agents import Agent
from agentruntime.api import bodies
from agentruntime.api.call import Call
from agentruntime.api.routing import Limit, Routes, paged
from agentruntime.errors import Conflict, DefinitionError, InvalidInput, NotFound
from agentruntime.executors.pinning import MAX_INSTRUCTIONS_BYTES, define_agent, tool_spec
from agentruntime.executors.program import Program
from agentruntime.executors.references import inlined
from agentruntime.executors.schemas import check_schema
from agentruntime.kernel import ids
from agentruntime.kernel.commands import Receipt
from agentruntime.kernel.definitions import Definition, Revision, ToolSpec
from agentruntime.kernel.views import moment
from agentruntime.store.sessions import Duplicate

NO_INPUT = '{"type":"object","properties":{},"additionalProperties":false}'
NO_AGENT = "there is no such Agent"

routes = Routes()


def _tool(spec: ToolSpec) -> contract.ToolDefinition:
    if spec.schema_version == "none":
        return contract.ToolDefinition(spec.name, spec.description)
    version: contract.SchemaVersion = (
        "agent-runtime.tool-input/v1" if spec.schema_version.endswith("v1") else "agent-runtime.tool-input/v2"
    )
    schema = json.loads(spec.schema_json)
    return contract.ToolDefinition(spec.name, spec.description, version, inlined(schema) if spec.server else schema)


def _specification(revision: Revision) -> contract.AgentSpecification:
    definition = revision.definition
    return contract.AgentSpecification(
        ids.encode("agent", revision.agent),
        ids.encode("arev", revision.key),
        revision.number,
        definition.name,
        definition.model_profile,
        definition.instructions,
        moment(revision.created_at),
        [_tool(spec) for spec in list(definition.tools.values())[:64]],
    )


def _described(own: ToolSpec, given: contract.ToolDefinition) -> ToolSpec:
    """The app's tool as this Agent describes it. A call must fit both that schema and the tool's signature."""
    if (given.input_schema is None) != (given.input_schema_version is None):
        raise InvalidInput(f"the tool {given.name} needs input_schema and input_schema_version together, or neither")
    schema = NO_INPUT
    if given.input_schema is not None:
        schema = bodies.stored_json(given.input_schema, f"the input_schema of {given.name}")
        check_schema(given.input_schema)
    description = bodies.within(given.description, f"the description of {given.name}", 4096)
    return replace(
        own, description=description, schema_json=schema, schema_version=given.input_schema_version or "none"
    )


def _define(program: Program, name: str, body: contract.ReviseAgent) -> Definition:
    app = program.app
    if body.model_profile not in app.models:
        raise InvalidInput(
            f"the app has no such model profile. Its App(models=...) has: {', '.join(app.models) or 'none'}"
        )
    offered = {tool.name: tool for tool in app.tools}
    if unknown := [each.name for each in body.tools if each.name not in offered]:
        raise InvalidInput(
            f"the app has no tool named {unknown[0]}. Its App(tools=...) has: {', '.join(offered) or 'none'}"
        )
    instructions = bodies.within(body.instructions, "the instructions", MAX_INSTRUCTIONS_BYTES)
    try:
        tools = [offered[each.name] for each in body.tools]
        agent = Agent(name, model=app.models[body.model_profile], instructions=instructions, tools=tools)
        specs = [_described(tool_spec(program, offered[each.name]), each) for each in body.tools]
        return define_agent(program, agent, body.model_profile, specs=specs)
    except DefinitionError as error:
        raise InvalidInput(str(error)) from None


async def _register(
    call: Call, agent: int | None, definition: Definition, receipt: Receipt
) -> contract.AgentSpecification:
    catalog = call.store.catalog
    try:
        return _specification(await catalog.register(call.caller.tenant, agent, definition, receipt))
    except Duplicate:
        revision = await catalog.revision((await call.replayed(receipt)).subject)
        assert revision is not None
        return _specification(revision)


async def _latest(call: Call, agent_id: str) -> Revision:
    revision = await call.store.catalog.latest(ids.key_of("agent", agent_id))
    if revision is None or revision.tenant != call.caller.tenant:
        raise NotFound(NO_AGENT)
    return revision


@routes.add("POST", "/v1/admin/agents", 201)
async def create_agent(call: Call, body: contract.CreateAgent) -> contract.AgentSpecification:
    receipt = call.receipt("register_agent_revision", body, for_tenant=True)
    return await _register(call, None, _define(call.backend.program, body.name, body), receipt)


@routes.add("POST", "/v1/admin/agents/{agent_id}/revisions", 201)
async def revise_agent(call: Call, agent_id: str, body: contract.ReviseAgent) -> contract.AgentSpecification:
    latest = await _latest(call, agent_id)
    if latest.definition.code_digest:
        raise Conflict("this Agent is declared in the app's code: change it there")
    receipt = call.receipt("register_agent_revision", agent_id, body, for_tenant=True)
    return await _register(call, latest.agent, _define(call.backend.program, latest.definition.name, body), receipt)


@routes.add("GET", "/v1/admin/agents/{agent_id}/revisions/{revision_id}")
async def get_agent_revision(call: Call, agent_id: str, revision_id: str) -> contract.AgentSpecification:
    agent, revision = ids.key_of("agent", agent_id), await call.store.catalog.revision(ids.key_of("arev", revision_id))
    if revision is None or (revision.tenant, revision.agent) != (call.caller.tenant, agent):
        raise NotFound("there is no such Agent revision")
    return _specification(revision)


@routes.add("GET", "/v1/admin/agents/{agent_id}/revisions")
async def list_agent_revisions(
    call: Call, agent_id: str, after: contract.Ordinal = 2**31 - 1, limit: Limit = 20
) -> extensions.RevisionPage:
    """Newest first."""
    latest = await _latest(call, agent_id)
    found = await call.store.catalog.history(latest.tenant, latest.agent, after, limit + 1)
    return extensions.RevisionPage(
        *paged([_specification(each) for each in found], limit, lambda each: str(each.revision))
    )


@routes.add("GET", "/v1/agents")
async def list_agents(call: Call, after: contract.AgentID | None = None, limit: Limit = 100) -> extensions.AgentPage:
    """The Agents and workflows that the caller can open a Session on, by name."""
    tenant, backend = call.caller.tenant, call.backend
    own = {each.agent: each for each in (await backend.declared(tenant)).values()}
    position = ids.key_of("agent", after) if after else None
    found = await call.store.catalog.agents(tenant, backend.program.public, position, limit + 1)
    return extensions.AgentPage(
        *paged([_summary(own.get(each.agent, each)) for each in found], limit, lambda each: each.id)
    )


def _summary(revision: Revision) -> extensions.AgentSummary:
    definition = revision.definition
    return extensions.AgentSummary(
        ids.encode("agent", revision.agent),
        ids.encode("arev", revision.key),
        revision.number,
        definition.name,
        definition.kind,
        definition.model_profile,
        list(definition.tools),
        moment(revision.created_at),
        definition.description or None,
    )
