"""Who is calling."""

import asyncio
from collections import OrderedDict
from time import monotonic
from typing import NamedTuple, TypeGuard

from agentruntime.api.backend import LOCAL_TENANT, ApiConfig
from agentruntime.errors import Unauthorized, Unavailable
from agentruntime.store.batching import BatchedCall
from agentruntime.store.database import now_ms
from agentruntime.store.tokens import StoredToken, Tokens, digest

ADMIN = "admin"
MAX_FAMILIAR = 100_000
MAX_UNFAMILIAR_WAITING = 16_384
MISS_PAUSE_SECONDS = 0.01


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


def _is_valid(token: StoredToken | None) -> TypeGuard[StoredToken]:
    return token is not None and not token.revoked_at and token.expires_at > now_ms()


class Authenticator:
    """Each request's token is looked up, with no cache, so that a revocation holds everywhere at once.

    Tokens that were valid when last seen have a queue of their own, which a flood of made-up ones cannot lengthen.
    """

    def __init__(self, config: ApiConfig, tokens: Tokens) -> None:
        self._tokens = tokens
        # Keyed by digest, so that the time a lookup takes says nothing of a token.
        self._own = {
            digest(config.developer_token.encode()): Caller(LOCAL_TENANT, "developer", own=True),
            digest(config.admin_token.encode()): Caller(LOCAL_TENANT, ADMIN, frozenset({ADMIN}), own=True),
        }
        self._familiar: OrderedDict[bytes, None] = OrderedDict()
        self._find_familiar = BatchedCall(tokens.find)
        self._find_unfamiliar = BatchedCall(self._find_with_pauses, MAX_UNFAMILIAR_WAITING)
        self._unfamiliar_waiting, self._pause_ends = 0, 0.0
        self._most_requests, self._second_ends = config.max_requests_per_second, 0.0
        self._requests: dict[bytes, int] = {}
        """How many each valid token has made in this second."""

    async def caller(self, authorization: bytes) -> Caller:
        scheme, _, secret = authorization.strip().partition(b" ")
        if scheme.lower() != b"bearer" or not secret:
            raise Unauthorized("send a token, as the header Authorization: Bearer TOKEN")
        found = digest(secret.strip())
        if caller := self._own.get(found):
            self._count(found)
            return caller
        if found in self._familiar:
            self._count(found)
            token = await self._find_familiar(found)
        else:
            token = await self._meet(found)
        if not _is_valid(token):
            self._familiar.pop(found, None)
            raise Unauthorized("the token is unknown, expired or revoked")
        return Caller(token.tenant, token.principal, frozenset(token.roles))

    def _count(self, found: bytes) -> None:
        if (now := monotonic()) >= self._second_ends:
            self._requests, self._second_ends = {}, now + 1
        self._requests[found] = count = self._requests.get(found, 0) + 1
        if count > self._most_requests:
            raise Unavailable(f"this token has made over {self._most_requests} requests in a second", retry_after=1)

    async def _meet(self, found: bytes) -> StoredToken | None:
        if self._unfamiliar_waiting >= MAX_UNFAMILIAR_WAITING:
            raise Unavailable(f"{MAX_UNFAMILIAR_WAITING} new tokens are waiting to be looked up", retry_after=1)
        self._unfamiliar_waiting += 1
        try:
            token = await self._find_unfamiliar(found)
        finally:
            self._unfamiliar_waiting -= 1
        if _is_valid(token):
            self._familiar[found] = None
            if len(self._familiar) > MAX_FAMILIAR:
                self._familiar.popitem(last=False)
            self._count(found)
        return token

    async def _find_with_pauses(self, digests: list[bytes]) -> list[StoredToken | None]:
        """After a miss the next query waits, and more gather for the one after it. So a flood costs few queries."""
        await asyncio.sleep(self._pause_ends - monotonic())
        tokens = await self._tokens.find(digests)
        if not all(map(_is_valid, tokens)):
            self._pause_ends = monotonic() + MISS_PAUSE_SECONDS
        return tokens
