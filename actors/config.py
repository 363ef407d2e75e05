"""What every actor and task of one `serve` is told."""

from dataclasses import dataclass, field
from typing import Literal

from agentruntime.actors.scheduler import Bounds
from agentruntime.store.parts import StoreConfig

Placement = Literal["elastic", "dedicated"]
Duty = Literal["shared", "dedicated", "lobby", "cell"]
"""A lobby only commits the commands of Sessions that are waiting for an actor. A cell is where suspects are tried."""


@dataclass(frozen=True, kw_only=True)
class ActorConfig:
    app_location: str
    app_version: str = ""
    """What a worker's copy of the app must be. Empty on an embedded Ray, where the file is edited while it runs."""
    store: StoreConfig
    namespace: str
    """Ray's namespace, shared by every `serve` on the same store, so that they can find each other's actors."""
    pool: int
    """Which `serve` it belongs to. Its Attempts go only to that one's runners, which have the same code."""
    placement: Placement = "elastic"
    session_actors: int | None = None
    lease_seconds: float = 10
    bounds: Bounds = field(default_factory=Bounds)
    tracing: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """OpenTelemetry's variables, or none if tracing is off."""


def namespace_of(store_id: str) -> str:
    return f"agentruntime-{store_id}"


def actor_name(role: str, worker: int) -> str:
    return f"{role}-{worker}"
