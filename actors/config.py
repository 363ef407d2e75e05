"""What every actor and task of one `serve` is told."""

from dataclasses import dataclass
from typing import Literal

from agentruntime.store.parts import StoreConfig

Placement = Literal["elastic", "dedicated"]


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """The scheduler's, for each runner."""

    running: int = 8192
    running_for_tenant: int = 4096
    running_for_model: int = 4096
    processes_for_each_core: int = 8
    backlog: int = 100_000
    """Jobs that one session actor may have handed out before it refuses new Inputs."""
    backlog_for_tenant: int = 20_000


@dataclass(frozen=True, kw_only=True)
class ActorConfig:
    app_location: str
    store: StoreConfig
    namespace: str
    """Ray's namespace, shared by every `serve` on the same store, so that they can find each other's actors."""
    pool: int
    """Which `serve` it belongs to. Its Attempts go only to that one's runners, which have the same code."""
    placement: Placement = "elastic"
    session_actors: int | None = None
    lease_seconds: float = 10
    bounds: Bounds = Bounds()


def actor_name(role: str, worker: int) -> str:
    return f"{role}-{worker}"
