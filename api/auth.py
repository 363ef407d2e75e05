"""Who is calling."""

from time import monotonic
from typing import NamedTuple

from agentruntime.api.backend import LOCAL_TENANT, Backend
from agentruntime.errors import Unauthorized, Unavailable
from agentruntime.store.database import now_ms
from agentruntime.store.tokens import digest

ADMIN = "admin"


class Caller(NamedTuple):
    tenant: str
    principal: str
    roles: frozenset[str] = frozenset()
    own: bool = False
    """It holds one of the deployment's own two tokens."""

    @property
    def operator(self) -> bool:
        """It may make tokens for other tenants."""
        return self.own and self.admin

    @property
    def admin(self) -> bool:
        return ADMIN in self.roles


class Authenticator:
    def __init__(self, backend: Backend) -> None:
        self._tokens, config = backend.store.tokens, backend.config
        # Keyed by digest, so that the time a lookup takes says nothing of a token.
        self._own = {
            digest(config.developer_token.encode()): Caller(LOCAL_TENANT, "developer", own=True),
            digest(config.admin_token.encode()): Caller(LOCAL_TENANT, ADMIN, frozenset({ADMIN}), own=True),
        }
        self._most_requests, self._second_ends = config.max_requests_per_second, 0.0
        self._requests: dict[bytes, int] = {}
        """How many each token has made in this second."""

    async def caller(self, authorization: bytes) -> Caller:
        scheme, _, secret = authorization.strip().partition(b" ")
        if scheme.lower() != b"bearer" or not secret:
            raise Unauthorized("send a token, as the header Authorization: Bearer TOKEN")
        found = digest(secret.strip())
        if (now := monotonic()) >= self._second_ends:
            self._requests, self._second_ends = {}, now + 1
        self._requests[found] = count = self._requests.get(found, 0) + 1
        if count > self._most_requests:
            raise Unavailable(f"this token has made over {self._most_requests} requests in a second", retry_after=1)
        if caller := self._own.get(found):
            return caller
        token = await self._tokens.find(found)
        if token is None or token.revoked_at or token.expires_at <= now_ms():
            raise Unauthorized("the token is unknown, expired or revoked")
        return Caller(token.tenant, token.principal, frozenset(token.roles))
