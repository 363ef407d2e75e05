"""Bearer tokens. Only their digests are stored."""

import secrets
from hashlib import sha256
from typing import NamedTuple

from agentruntime.kernel.commands import Receipt
from agentruntime.store.database import Database, new_key, now_ms
from agentruntime.store.sessions import add_receipt


class StoredToken(NamedTuple):
    key: int
    tenant: str
    principal: str
    roles: list[str]
    created_at: int
    expires_at: int
    revoked_at: int | None = None


def digest(secret: bytes) -> bytes:
    """Tokens are long and random, so one round is enough."""
    return sha256(secret).digest()


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, digests: list[bytes]) -> list[StoredToken | None]:
        rows = await self._database.run("tokens_by_digest", (list(set(digests)),))
        found = {row[0]: StoredToken(*row[1:]) for row in rows}
        return [found.get(each) for each in digests]

    async def create(
        self, tenant: str, principal: str, roles: list[str], ttl_seconds: int, receipt: Receipt
    ) -> tuple[StoredToken, str]:
        secret, now = f"ar_{secrets.token_urlsafe(32)}", now_ms()
        token = StoredToken(new_key(), tenant, principal, roles, now, now + ttl_seconds * 1000)
        async with self._database.transaction() as transaction:
            await add_receipt(transaction, receipt, token.key)
            await transaction.run("add_tenant", (tenant,))
            await transaction.run("add_token", (token.key, digest(secret.encode()), *token[1:6]))
        return token, secret

    async def get(self, key: int) -> StoredToken:
        [row] = await self._database.run("token", (key,))
        return StoredToken(*row)

    async def page(self, tenant: str | None, after: int | None, limit: int) -> list[StoredToken]:
        rows = await self._database.run("tokens", {"tenant": tenant, "after": after, "limit": limit})
        return [StoredToken(*row) for row in rows]

    async def revoke(self, tenant: str | None, key: int) -> StoredToken | None:
        rows = await self._database.run("revoke_token", {"tenant": tenant, "key": key, "now": now_ms()})
        return StoredToken(*rows[0]) if rows else None
