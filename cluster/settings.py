"""Everything that `serve` can be told. Each field is a flag and an `AGENT_RUNTIME_...` variable."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

from agentruntime.actors.scheduler import Bounds


@dataclass(frozen=True, kw_only=True)
class Settings:
    app: str
    port: int = 8088
    host: str = "127.0.0.1"
    data_dir: Path = Path(".agentruntime")
    placement: Literal["elastic", "dedicated"] = "elastic"
    session_actors: int | None = None
    cors_origin: tuple[str, ...] = ()
    database_url: str | None = field(default=None, repr=False)
    blob_url: str | None = None
    redis_url: str | None = field(default=None, repr=False)
    ray_address: str | None = None
    event_retention_days: float | None = None
    lease_seconds: float = 10
    grace_seconds: float = 30
    max_requests_per_second: int = 50_000
    max_running: int = Bounds.running
    max_running_for_tenant: int = Bounds.running_for_tenant
    max_running_for_model: int = Bounds.running_for_model
    max_processes_for_each_core: int = Bounds.processes_for_each_core
    max_backlog: int = Bounds.backlog
    max_backlog_for_tenant: int = Bounds.backlog_for_tenant

    @property
    def bounds(self) -> Bounds:
        return Bounds(**{each.name: getattr(self, f"max_{each.name}") for each in fields(Bounds)})
