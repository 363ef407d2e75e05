"""Everything that `serve` can be told. Each field is a flag and an `AGENT_RUNTIME_...` variable."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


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
