"""The routes that need an admin's token."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import replace

from agentruntime import contract, extensions
from agentruntime.client.binding import route
from agentruntime.client.wire import Steps, delete, get, path, post
from agentruntime.contract import AgentSpecification, Policy, PolicyRule, ToolDefinition
from agentruntime.extensions import Token


class AdminRoutes:
    @route
    def create_agent(
        self,
        name: str,
        *,
        model_profile: str,
        instructions: str,
        tools: Sequence[ToolDefinition] = (),
        idempotency_key: str | None = None,
    ) -> Steps[AgentSpecification]:
        body = contract.CreateAgent(model_profile, instructions, list(tools), name=name)
        return post(AgentSpecification, path("admin", "agents"), body, idempotency_key, 201)

    @route
    def revise_agent(
        self,
        agent_id: str,
        *,
        model_profile: str,
        instructions: str,
        tools: Sequence[ToolDefinition] = (),
        idempotency_key: str | None = None,
    ) -> Steps[AgentSpecification]:
        body = contract.ReviseAgent(model_profile, instructions, list(tools))
        return post(AgentSpecification, path("admin", "agents", agent_id, "revisions"), body, idempotency_key, 201)

    @route
    def get_agent_revision(self, agent_id: str, revision_id: str) -> Steps[AgentSpecification]:
        return get(AgentSpecification, path("admin", "agents", agent_id, "revisions", revision_id))

    @route
    def list_agent_revisions(
        self, agent_id: str, *, after: str | None = None, limit: int | None = None
    ) -> Steps[extensions.RevisionPage]:
        return get(extensions.RevisionPage, path("admin", "agents", agent_id, "revisions"), after=after, limit=limit)

    @route
    def create_policy(
        self, name: str, rules: Sequence[PolicyRule], *, idempotency_key: str | None = None
    ) -> Steps[Policy]:
        return post(Policy, path("admin", "policies"), contract.CreatePolicy(name, list(rules)), idempotency_key, 201)

    @route
    def revise_policy(
        self, name: str, rules: Sequence[PolicyRule], *, expected_revision: int, idempotency_key: str | None = None
    ) -> Steps[Policy]:
        body = contract.RevisePolicy(expected_revision, list(rules))
        return post(Policy, path("admin", "policies", name, "revisions"), body, idempotency_key, 201)

    @route
    def get_policy(self, name: str, revision: int) -> Steps[Policy]:
        return get(Policy, path("admin", "policies", name, "revisions", revision))

    @route
    def list_policies(self, *, after: str | None = None, limit: int | None = None) -> Steps[extensions.PolicyPage]:
        return get(extensions.PolicyPage, path("admin", "policies"), after=after, limit=limit)

    @route
    def settle(
        self,
        operation_id: str,
        disposition: Literal["succeeded", "failed_definite"],
        value: Any = None,
        *,
        idempotency_key: str | None = None,
    ) -> Steps[extensions.Operation]:
        """Record what really became of an Operation whose outcome is unknown."""
        body = extensions.Settle(disposition, value)
        return post(extensions.Operation, path("operations", operation_id, "settle"), body, idempotency_key)

    @route
    def settle_usage(
        self,
        session_id: str,
        *,
        tokens: int | None = None,
        usd: float | None = None,
        idempotency_key: str | None = None,
    ) -> Steps[extensions.BudgetView]:
        """Record what a Session's uncertain reservations really cost."""
        body = extensions.SettleUsage(tokens, usd)
        return post(extensions.BudgetView, path("sessions", session_id, "budget", "settle"), body, idempotency_key)

    @route
    def create_token(
        self,
        principal: str,
        *,
        roles: Sequence[str] = (),
        ttl_seconds: int | None = None,
        tenant: str | None = None,
        idempotency_key: str | None = None,
    ) -> Steps[Token]:
        """The result's `token` is the secret, and is shown only this once."""
        body = extensions.CreateToken(principal, [roles] if isinstance(roles, str) else list(roles), tenant=tenant)
        if ttl_seconds is not None:
            body = replace(body, ttl_seconds=ttl_seconds)
        return post(Token, path("admin", "tokens"), body, idempotency_key, 201)

    @route
    def list_tokens(self, *, after: str | None = None, limit: int | None = None) -> Steps[extensions.TokenPage]:
        return get(extensions.TokenPage, path("admin", "tokens"), after=after, limit=limit)

    @route
    def revoke_token(self, token_id: str, *, idempotency_key: str | None = None) -> Steps[Token]:
        return delete(Token, path("admin", "tokens", token_id), idempotency_key)

    @route
    def create_sign_in_code(self) -> Steps[extensions.SignInCode]:
        """For the console's link `/#code=CODE`. It works once, within 15 minutes."""
        return post(extensions.SignInCode, path("admin", "sign-in-codes"), contract.Empty(), None, 201)
