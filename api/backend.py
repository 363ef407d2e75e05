"""All that the routes work with."""

from dataclasses import dataclass, field

from agentruntime.actors.hub import Hub
from agentruntime.actors.pool import Pool
from agentruntime.executors.program import Program
from agentruntime.kernel.definitions import Revision
from agentruntime.store.database import now_ms
from agentruntime.store.parts import Store

LOCAL_TENANT = "local"


@dataclass(frozen=True, kw_only=True)
class ApiConfig:
    admin_token: str = field(repr=False)
    developer_token: str = field(repr=False)
    cors_origins: tuple[str, ...] = ()
    dashboard_url: str | None = None
    event_retention_days: float | None = None
    max_requests_per_second: int


@dataclass
class Backend:
    config: ApiConfig
    program: Program
    store: Store
    pool: Pool
    hub: Hub
    _declared: dict[str, dict[str, Revision]] = field(default_factory=dict)

    async def declared(self, tenant: str) -> dict[str, Revision]:
        """The revisions that this process's code has, by name. Each tenant gets its own when it first needs them."""
        if tenant not in self._declared:
            definitions = self.program.definitions.items()
            self._declared[tenant] = {
                name: await self.store.catalog.declare(tenant, each) for name, each in definitions
            }
        return self._declared[tenant]

    async def latest(self, tenant: str, name: str) -> Revision | None:
        """What a new Session of this name pins. The app's own Agents come before those created over HTTP."""
        if name in self.program.public:
            return (await self.declared(tenant))[name]
        return await self.store.catalog.named(tenant, name)

    def is_open_to_callers(self, revision: Revision) -> bool:
        return not revision.definition.code_digest or revision.definition.name in self.program.public

    @property
    def events_since(self) -> int:
        """Events before this time have expired."""
        days = self.config.event_retention_days
        return now_ms() - round(days * 86_400_000) if days else 0
