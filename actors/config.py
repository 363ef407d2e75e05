"""What every actor and task of one `serve` is told."""

from dataclasses import dataclass, field
from typing import Literal

from agentruntime.actors.scheduler import Bounds
from agentruntime.store.parts import StoreConfig

Placement = Literal["elastic", "dedicated"]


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
    bounds: Bounds = field(default_factory=Bounds)


def actor_name(role: str, worker: int) -> str:
    return f"{role}-{worker}"
