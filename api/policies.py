"""Policies and their revisions."""

from agentruntime import contract, extensions
from agentruntime.api.call import Call
from agentruntime.api.routing import Limit, Routes, paged
from agentruntime.errors import InvalidInput, NotFound
from agentruntime.kernel.definitions import Rules
from agentruntime.kernel.views import moment
from agentruntime.names import SAFE_NAME
from agentruntime.store.sessions import Duplicate

routes = Routes()


def _view(policy: Rules, created_at: int) -> contract.Policy:
    return contract.Policy(policy.name, policy.revision, policy.digest, policy.rules, moment(created_at))


async def _find(call: Call, name: str, revision: int | None) -> contract.Policy:
    if not SAFE_NAME.fullmatch(name):
        raise InvalidInput("a Policy's name is 1 to 128 letters, digits, '.', '_' or '-'")
    if found := await call.store.catalog.policy(call.caller.tenant, name, revision):
        return _view(*found)
    raise NotFound("there is no such Policy revision")


async def _register(call: Call, name: str, revision: int, rules: list[contract.PolicyRule]) -> contract.Policy:
    if len({rule.tool_name for rule in rules}) < len(rules):
        raise InvalidInput("a Policy may have only one rule for each tool")
    policy = Rules.of(name, revision, rules)
    receipt = call.receipt("register_policy_revision", policy.digest, for_tenant=True)
    try:
        return _view(policy, await call.store.catalog.add_policy(call.caller.tenant, policy, receipt))
    except Duplicate:
        await call.replayed(receipt)
        return await _find(call, name, revision)


@routes.add("POST", "/v1/admin/policies", 201)
async def create_policy(call: Call, body: contract.CreatePolicy) -> contract.Policy:
    """It governs the Agents that have its name, and their descendants."""
    return await _register(call, body.name, 1, body.rules)


@routes.add("POST", "/v1/admin/policies/{policy_name}/revisions", 201)
async def revise_policy(call: Call, policy_name: str, body: contract.RevisePolicy) -> contract.Policy:
    await _find(call, policy_name, None)
    return await _register(call, policy_name, body.expected_revision + 1, body.rules)


@routes.add("GET", "/v1/admin/policies/{policy_name}/revisions/{revision}")
async def get_policy(call: Call, policy_name: str, revision: str) -> contract.Policy:
    if not (revision.isascii() and revision.isdigit() and len(revision) < 100 and int(revision) > 0):
        raise InvalidInput("a Policy's revision is a whole number from 1")
    return await _find(call, policy_name, min(int(revision), 2**31 - 1))


@routes.add("GET", "/v1/admin/policies")
async def list_policies(
    call: Call, after: contract.SafeName | None = None, limit: Limit = 100
) -> extensions.PolicyPage:
    """The latest revision of each, by name."""
    found = await call.store.catalog.policies(call.caller.tenant, after or "", limit + 1)
    return extensions.PolicyPage(*paged([_view(*each) for each in found], limit, lambda each: each.name))
