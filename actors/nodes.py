"""Which of Ray's nodes can hold this `serve`'s actors, and which should get the next one."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from agentruntime.actors.config import ActorConfig
from agentruntime.actors.inspection import inspect_node
from agentruntime.actors.ray_calls import in_thread
from agentruntime.errors import SetupError
from agentruntime.store.batching import spawn
from agentruntime.store.parts import Store

INSPECT_AGAIN_SECONDS = 10
AVOID_SECONDS = 60
"""How long a node comes last after losing an actor: Ray can take that long to notice that the node itself is gone."""

log = logging.getLogger(__name__)


@dataclass
class Node:
    id: str
    host: str
    cores: int
    has_gpus: bool
    fit: bool = False
    problem: str = ""
    inspect_at: float = 0
    avoid_until: float = 0


class Nodes:
    """A node with no CPUs, such as a head or an API server, holds no actors, so that it can be replaced freely."""

    def __init__(self, config: ActorConfig, store: Store) -> None:
        self._config, self._store = config, store
        self._nodes: dict[str, Node] = {}
        self._home = ray.get_runtime_context().get_node_id()
        self.hosts: list[Node] = []
        self.cores = 1

    async def start(self) -> None:
        """Raises if a node has another app or other storage. One that joins later is only left unused."""
        await asyncio.gather(*await self.refresh())
        for node in self._nodes.values():
            if node.problem:
                raise SetupError(node.problem)

    async def refresh(self) -> list[asyncio.Task[None]]:
        """Gives the inspections that it has begun."""
        listed: list[dict[str, Any]] = await in_thread(ray.nodes)
        usable = {each["NodeID"]: each for each in listed if each["Alive"] and each["Resources"].get("CPU")}
        self._nodes = {key: self._nodes.get(key) or self._new(each) for key, each in usable.items()}
        self._choose_hosts()
        now = time.monotonic()
        return [spawn(self._inspect(node)) for node in self._nodes.values() if not node.fit and node.inspect_at < now]

    def _new(self, listed: dict[str, Any]) -> Node:
        key, resources = listed["NodeID"], listed["Resources"]
        cores = max(int(resources["CPU"]), 1)
        return Node(key, listed["NodeManagerHostname"], cores, bool(resources.get("GPU")), fit=key == self._home)

    async def _inspect(self, node: Node) -> None:
        node.inspect_at = float("inf")
        try:
            self.judge(node, await inspect_node(self._config, self._store, node.id))
        except (RayError, TimeoutError):
            node.inspect_at = time.monotonic() + INSPECT_AGAIN_SECONDS

    def judge(self, node: Node, problem: str) -> None:
        problem = problem and f"The Ray node {node.id[:8]} on {node.host} cannot be used. {problem}"
        if problem and problem != node.problem and self.hosts:
            log.error("%s", problem)
        node.fit, node.problem, node.inspect_at = not problem, problem, time.monotonic() + INSPECT_AGAIN_SECONDS
        self._choose_hosts()

    def _choose_hosts(self) -> None:
        # An actor would keep the autoscaler from giving a GPU node back.
        fit = [node for node in self._nodes.values() if node.fit]
        self.hosts = [node for node in fit if not node.has_gpus] or fit
        self.cores = max(sum(node.cores for node in self.hosts), 1)

    def avoid(self, node: Node) -> None:
        node.avoid_until = time.monotonic() + AVOID_SECONDS

    def least_used(self, taken: Iterable[Node]) -> Node | None:
        """Of those that have lost an actor lately, the one that did so longest ago is likeliest to be alive."""
        counts, now = Counter(node.id for node in taken), time.monotonic()
        return min(
            self.hosts, key=lambda node: (max(node.avoid_until, now), counts[node.id] / node.cores), default=None
        )
