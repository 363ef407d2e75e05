"""Tokens for tenants, end users and roles."""

from agentruntime import extensions
from agentruntime.api.backend import LOCAL_TENANT
from agentruntime.api.call import Call
from agentruntime.api.routing import Limit, Routes, paged
from agentruntime.errors import InvalidInput, NotFound
from agentruntime.kernel import ids
from agentruntime.kernel.views import moment, moment_if
from agentruntime.store.sessions import Duplicate
from agentruntime.store.tokens import StoredToken

routes = Routes()


def token_view(token: StoredToken, secret: str | None = None) -> extensions.Token:
    times = moment(token.created_at), moment(token.expires_at), moment_if(token.revoked_at)
    return extensions.Token(ids.encode("tok", token.key), token.tenant, token.principal, token.roles, *times, secret)


def _scope(call: Call) -> str | None:
    return None if call.caller.operator else call.caller.tenant


@routes.add("GET", "/v1/me")
async def identity(call: Call) -> extensions.Identity:
    caller = call.caller
    dashboard = (
        call.backend.config.dashboard_url if caller.own or (caller.admin and caller.tenant == LOCAL_TENANT) else None
    )
    return extensions.Identity(caller.tenant, caller.principal, sorted(caller.roles), dashboard)


@routes.add("POST", "/v1/admin/tokens", 201)
async def create_token(call: Call, body: extensions.CreateToken) -> extensions.Token:
    """The secret is shown once: a replay answers without it."""
    tenant = body.tenant or call.caller.tenant
    if _scope(call) not in (None, tenant):
        raise InvalidInput("only the deployment's own admin token can make a token for another tenant")
    receipt, tokens = call.receipt("register_token", body, for_tenant=True), call.store.tokens
    try:
        return token_view(
            *await tokens.create(tenant, body.principal, sorted(set(body.roles)), body.ttl_seconds, receipt)
        )
    except Duplicate:
        return token_view(await tokens.get((await call.replayed(receipt)).subject))


@routes.add("GET", "/v1/admin/tokens")
async def list_tokens(call: Call, after: extensions.TokenID | None = None, limit: Limit = 100) -> extensions.TokenPage:
    found = await call.store.tokens.page(_scope(call), ids.key_of("tok", after) if after else None, limit + 1)
    return extensions.TokenPage(*paged([token_view(each) for each in found], limit, lambda each: each.id))


@routes.add("DELETE", "/v1/admin/tokens/{token_id}")
async def revoke_token(call: Call, token_id: str) -> extensions.Token:
    if token := await call.store.tokens.revoke(_scope(call), ids.key_of("tok", token_id)):
        return token_view(token)
    raise NotFound("there is no such token")
