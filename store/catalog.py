"""Agents and Policies: immutable revisions, so whatever has been read once can be kept."""

import msgspec

from agentruntime.contract import PolicyRule
from agentruntime.errors import Conflict
from agentruntime.kernel import ids
from agentruntime.kernel.commands import Receipt
from agentruntime.kernel.definitions import Authority, Definition, Revision, Rules
from agentruntime.store.database import Database, Row, Transaction, new_key, now_ms
from agentruntime.store.sessions import add_receipt

MAX_POLICIES = 100_000
KEPT_REVISION_BYTES = 32 * 2**20


def declared_key(tenant: str, name: str) -> int:
    """The key of the Agent that an app declares under this name."""
    return ids.derived_key("agent", tenant, name)


def _policy(row: Row) -> tuple[Rules, int]:
    name, revision, rules, created_at = row
    return Rules.of(name, revision, msgspec.json.decode(rules, type=list[PolicyRule])), created_at


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._kept: dict[int, tuple[Revision, int]] = {}
        self._kept_bytes = 0
        self._authorities: dict[str, Authority] = {}

    async def revision(self, key: int) -> Revision | None:
        if key not in self._kept:
            for agent, number, tenant, created_at, stored in await self._database.run("revision", (key,)):
                definition = msgspec.json.decode(stored, type=Definition)
                self._keep(Revision(key, agent, number, tenant, created_at, definition), len(stored))
        return self.known_revision(key)

    def known_revision(self, key: int) -> Revision | None:
        """Only if it was read lately."""
        kept = self._kept.get(key)
        return kept[0] if kept else None

    def _keep(self, revision: Revision, size_bytes: int) -> None:
        while self._kept_bytes > KEPT_REVISION_BYTES:
            self._kept_bytes -= self._kept.pop(next(iter(self._kept)))[1]
        if revision.key not in self._kept:
            self._kept[revision.key] = revision, size_bytes
            self._kept_bytes += size_bytes

    async def _revisions(self, rows: list[Row]) -> list[Revision]:
        return [revision for (key,) in rows if (revision := await self.revision(key))]

    async def latest(self, agent: int) -> Revision | None:
        return next(iter(await self._revisions(await self._database.run("latest_revision", (agent,)))), None)

    async def named(self, tenant: str, name: str) -> Revision | None:
        """The latest revision of the newest Agent of this name that was created over HTTP."""
        return next(iter(await self._revisions(await self._database.run("named_revision", (tenant, name)))), None)

    async def agents(self, tenant: str, declared: list[str], after: int | None, limit: int) -> list[Revision]:
        query = {"tenant": tenant, "declared": declared, "after": after, "limit": limit}
        return await self._revisions(await self._database.run("agents", query))

    async def history(self, tenant: str, agent: int, before: int, limit: int) -> list[Revision]:
        return await self._revisions(await self._database.run("revisions", (tenant, agent, before, limit)))

    async def tenants(self) -> list[str]:
        return [name for (name,) in await self._database.run("tenants")]

    async def declare(self, tenant: str, definition: Definition) -> Revision:
        """The latest revision of an app's Agent, which is a new one only if the definition has changed."""
        agent = declared_key(tenant, definition.name)
        latest = await self.latest(agent)
        if latest and latest.definition == definition:
            return latest
        async with self._database.transaction() as transaction:
            await transaction.run("add_tenant", (tenant,))
            await transaction.run("add_agent", (agent, tenant, definition.name, True, now_ms()))
            [(number,)] = await transaction.run("lock_agent", (agent,))
            if number == (latest.number if latest else 0):
                return await self._add(transaction, new_key(), tenant, agent, number + 1, definition)
        return await self.declare(tenant, definition)

    async def register(self, tenant: str, agent: int | None, definition: Definition, receipt: Receipt) -> Revision:
        """A new revision of `agent`, or the first of a new Agent."""
        key = new_key()
        async with self._database.transaction() as transaction:
            await add_receipt(transaction, receipt, key)
            if agent is None:
                await transaction.run("add_tenant", (tenant,))
                await transaction.run("add_agent", (agent := new_key(), tenant, definition.name, False, now_ms()))
            [(number,)] = await transaction.run("lock_agent", (agent,))
            return await self._add(transaction, key, tenant, agent, number + 1, definition)

    @staticmethod
    async def _add(
        transaction: Transaction, key: int, tenant: str, agent: int, number: int, definition: Definition
    ) -> Revision:
        row = {"key": key, "agent": agent, "number": number, "at": (now := now_ms())}
        await transaction.run("add_revision", {**row, "definition": msgspec.json.encode(definition)})
        return Revision(key, agent, number, tenant, now, definition)

    async def add_policy(self, tenant: str, policy: Rules, receipt: Receipt) -> int:
        """Gives its time of creation. Its revision must follow the latest."""
        async with self._database.transaction() as transaction:
            await add_receipt(transaction, receipt, 0, policy.revision)
            await transaction.run("add_tenant", (tenant,))
            await transaction.run("stamp_tenant", (tenant,))
            latest = await transaction.run("policy", {"tenant": tenant, "name": policy.name, "revision": None})
            present = latest[0][1] if latest else 0
            if present != policy.revision - 1:
                raise Conflict(f"the Policy exists, and its latest revision is {present}")
            rules, now = msgspec.json.encode(policy.rules), now_ms()
            await transaction.run("add_policy", (tenant, policy.name, policy.revision, rules, now))
            return now

    async def policy(self, tenant: str, name: str, revision: int | None) -> tuple[Rules, int] | None:
        rows = await self._database.run("policy", {"tenant": tenant, "name": name, "revision": revision})
        return _policy(rows[0]) if rows else None

    async def policies(self, tenant: str, after: str = "", limit: int = MAX_POLICIES) -> list[tuple[Rules, int]]:
        """The latest revision of each."""
        return [_policy(row) for row in await self._database.run("policies", (tenant, after, limit))]

    def known_authority(self, tenant: str) -> Authority:
        """The tenant's Policies as last read. If they are out of date, the commit that relies on them finds out."""
        return self._authorities.get(tenant) or Authority()

    async def authority(self, tenant: str, stamp: int) -> Authority:
        """The tenant's Policies, no older than `stamp`."""
        if self.known_authority(tenant).stamp < stamp:
            policies = {policy.name: policy for policy, _ in await self.policies(tenant)}
            self._authorities[tenant] = Authority(policies, sum(policy.revision for policy in policies.values()))
        return self.known_authority(tenant)
