"""One `serve`'s actors: starting them across the nodes, replacing the lost, retiring the idle, and stopping all."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ray.exceptions import RayError

from agentruntime.actors.config import ActorConfig, Duty
from agentruntime.actors.leaseholder import RENEWALS_FOR_EACH_LEASE
from agentruntime.actors.members import Member, start_actor, watch_runner
from agentruntime.actors.metrics import EVENTS
from agentruntime.actors.nodes import Node, Nodes
from agentruntime.actors.ray_calls import kill
from agentruntime.errors import SetupError, Unavailable
from agentruntime.store.batching import spawn
from agentruntime.store.parts import Store

ACTORS_FOR_EACH_CORE = 4
CORES_FOR_EACH_RUNNER = 4
SHRINK_AFTER_SECONDS = 20
REST_AFTER_SECONDS = 300
"""After this long with no Session, one runner is enough, and the autoscaler can have the other nodes back."""
SLOW_START_SECONDS = 5
"""A start that takes longer may be on a node that has gone silent, so another begins elsewhere."""
REFUSED_SECONDS = 10
"""How long to wait before trying a node again whose app would not start."""
RETIRE_SECONDS = 3600
KILL_SECONDS = 3

log = logging.getLogger(__name__)


class RunnerHandle(NamedTuple):
    handle: Any
    node: Node


class Staff:
    def __init__(
        self,
        config: ActorConfig,
        store: Store,
        enrol: Callable[[int, Any, Node], Member],
        on_change: Callable[[], None],
    ) -> None:
        self._config, self._store, self._enrol, self._on_change = config, store, enrol, on_change
        self._dedicated = config.placement == "dedicated"
        self.nodes = Nodes(config, store)
        self.members: list[Member] = []
        """Those on different nodes come first, since a crowd of Sessions fills the first few."""
        self.lobby: Member | None = None
        """Under `dedicated` placement, commits the commands of Sessions that are waiting for an actor."""
        self.runners: dict[int, RunnerHandle] = {}
        self._retiring: dict[int, Any] = {}
        self._starting: dict[asyncio.Task[None], tuple[str, Node, float]] = {}
        self._refusal: SetupError | None = None
        self._busy_at = time.monotonic()
        self.draining = False
        self.disturbed_at = 0.0
        """When an actor was last lost, or the store last out of reach."""

    @property
    def limit(self) -> int:
        return self._config.session_actors or ACTORS_FOR_EACH_CORE * self.nodes.cores

    @property
    def few(self) -> int:
        """How many session actors share a crowd."""
        return max(self.nodes.cores // 2, len(self.nodes.hosts), 1)

    @property
    def everyone(self) -> list[Member]:
        return [*self.members, self.lobby] if self.lobby else self.members[:]

    async def start(self) -> None:
        """Returns once a Turn can run, however long the cluster takes to have a node for it."""
        await self.nodes.start()
        if not self.nodes.hosts:
            log.warning("waiting for a Ray node that has CPUs")
        while not (self.members and self.runners and (self.lobby or not self._dedicated)):
            if self._refusal:
                raise self._refusal
            self.replenish()
            if self._starting:
                await asyncio.wait(self._starting, timeout=1, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.sleep(1)
            await self.nodes.start()

    # Starting

    def replenish(self) -> None:
        if not self.members:
            self.grow()
        if self._dedicated and not self.lobby:
            self._start_somewhere("lobby", self._add_lobby)
        starting = [node for role, node, _ in self._starting.values() if role == "runner"]
        counts = Counter(node.id for node in (*starting, *(each.node for each in self.runners.values())))
        if self._resting:
            if not self.runners:
                self._start_somewhere("runner", self._add_runner)
            return
        for node in self.nodes.hosts:
            if counts[node.id] < max(node.cores // CORES_FOR_EACH_RUNNER, 1):
                self._start("runner", node, self._add_runner)

    def grow(self) -> None:
        if len(self.members) < self.limit:
            self._start_somewhere("member", self._add_member)

    @property
    def _resting(self) -> bool:
        return time.monotonic() - self._busy_at > REST_AFTER_SECONDS

    def _start_somewhere(self, role: str, add: Callable[[Node], Coroutine[Any, Any, None]]) -> None:
        pending = [(node, since) for each, node, since in self._starting.values() if each == role]
        if any(time.monotonic() - since < SLOW_START_SECONDS for _, since in pending):
            return
        for slow, _ in pending:
            self.nodes.avoid(slow)
        node = self.nodes.least_used(member.node for member in self.members)
        if node and all(node is not slow for slow, _ in pending):
            self._start(role, node, add)

    def _start(self, role: str, node: Node, add: Callable[[Node], Coroutine[Any, Any, None]]) -> None:
        async def guarded() -> None:
            try:
                await add(node)
            except (SetupError, Unavailable) as error:
                if isinstance(error, SetupError):
                    self._refusal = error
                if self.members or isinstance(error, Unavailable):
                    log.warning("could not start a %s on node %s: %s", role, node.id[:8], error)
                self.nodes.avoid(node)
                await asyncio.sleep(REFUSED_SECONDS if isinstance(error, SetupError) else 1)
            finally:
                del self._starting[task]
                self._on_change()

        if not self.draining:
            task = spawn(guarded())
            self._starting[task] = (role, node, time.monotonic())

    async def new_member(self, duty: Duty, node: Node | None = None) -> Member:
        node = node or self.nodes.least_used(member.node for member in self.members)
        if node is None or self.draining:
            raise Unavailable("no node can take an actor")
        try:
            worker, handle = await start_actor(self._config, self._store.leases, "session", node, duty)
        except Unavailable:
            self.nodes.avoid(node)
            raise
        return self._enrol(worker, handle, node)

    async def _add_member(self, node: Node) -> None:
        member = await self.new_member("dedicated" if self._dedicated else "shared", node)
        if len(self.members) >= self.limit:
            return member.dismiss()
        seen: Counter[str] = Counter()
        ranks = {}
        for each in (*self.members, member):
            seen[each.node.id] += 1
            ranks[each] = seen[each.node.id]
        self.members = sorted(ranks, key=ranks.__getitem__)

    async def _add_lobby(self, node: Node) -> None:
        lobby = await self.new_member("lobby", node)
        if self.lobby:
            return lobby.dismiss()
        self.lobby = lobby

    async def _add_runner(self, node: Node) -> None:
        worker, handle = await start_actor(self._config, self._store.leases, "runner", node)
        self.runners[worker] = RunnerHandle(handle, node)
        for member in self.everyone:
            member.handle.look_again.remote()
        spawn(self._mourn(worker, handle))
        watch_runner(handle, partial(self._give_up_on, worker, "it died, or cannot be reached"))

    # Losing

    async def _mourn(self, worker: int, handle: Any) -> None:
        try:
            await handle.live.remote()
        except RayError as error:
            if runner := self.runners.pop(worker, None):
                self._note_loss("runner", worker, runner.node, type(error).__name__)
        kill(handle)
        await self._revoke(worker)

    def _give_up_on(self, worker: int, why: str) -> None:
        if (runner := self.runners.get(worker)) and not self.draining:
            self._note_loss("runner", worker, runner.node, why)
            self._retire(worker)

    def lose(self, member: Member) -> None:
        if not member.dismissed and member in self.everyone:
            self._note_loss("session_actor", member.worker, member.node, "it died or fell silent")
        self.members = [each for each in self.members if each is not member]
        self.lobby = None if self.lobby is member else self.lobby
        kill(member.handle)
        spawn(self._revoke(member.worker))

    async def calm_since(self, then: float) -> bool:
        """Whether storage and the actors have been well since then, as one that was there can bear out."""
        witness = next((each for each in self.everyone if each.started_at < then), None)
        with suppress(RayError, TimeoutError):
            async with asyncio.timeout(self._config.lease_seconds):
                return bool(witness and await witness.handle.look_again.remote()) and self.disturbed_at < then
        return False

    def _note_loss(self, role: str, worker: int, node: Node, why: str) -> None:
        if not self.draining:
            log.warning("lost %s %d on node %s: %s", role.replace("_", " "), worker, node.id[:8], why)
            EVENTS.add(f"{role}_lost")
        self.disturbed_at = time.monotonic()
        self.nodes.avoid(node)

    async def _revoke(self, worker: int) -> None:
        """If the store cannot be told now, the lease runs out by itself."""
        self.replenish()
        with suppress(Unavailable):
            await self._store.leases.revoke([worker])
        self._on_change()

    def tend(self, lapsed: set[int]) -> None:
        """Let go of runners that have lost their lease and of actors that are not needed, and start what is missing."""
        now, members = time.monotonic(), self.members
        for worker in lapsed:
            self._give_up_on(worker, "its lease ran out")
        if load := sum(len(member.sessions) for member in members):
            self._busy_at = now
        # While there is work, a second actor stands by, so that no Session waits for a process if the first dies.
        keep = 1 if now - self._busy_at > SHRINK_AFTER_SECONDS else 2
        for member in members[: keep - 1 : -1]:
            if not member.sessions and now - member.busy_at > SHRINK_AFTER_SECONDS:
                member.dismiss()
        used = {member.node.id for member in members}
        unused = any(node.id not in used and node.avoid_until < now for node in self.nodes.hosts)
        if (load and len(members) < 2) or (load > len(members) and unused):
            self.grow()
        if self._resting:
            for worker in sorted(self.runners, key=lambda each: self.runners[each].node.id not in used)[1:]:
                self._retire(worker)
        self.replenish()

    def _retire(self, worker: int) -> None:
        """Even one that lost its lease may only have been slow, so what it is doing may yet be reported."""
        handle = self._retiring[worker] = self.runners.pop(worker).handle

        async def retire() -> None:
            with suppress(RayError, TimeoutError, Unavailable):
                async with asyncio.timeout(RETIRE_SECONDS):
                    await self._store.leases.retire(worker)
                    await asyncio.sleep(2 * self._config.lease_seconds / RENEWALS_FOR_EACH_LEASE)
                    await handle.drain.remote()
            kill(self._retiring.pop(worker))

        spawn(retire())

    async def drain(self, seconds: float, others: list[Member]) -> None:
        """Let running Attempts finish for up to `seconds`, hand every Session back to the store, and stop."""
        self.draining = True
        for task in list(self._starting):
            task.cancel()
        members = [*self.everyone, *others]
        runners = {worker: each.handle for worker, each in self.runners.items()}
        finish = partial(asyncio.gather, return_exceptions=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await finish(*(each.unless_lost(each.handle.drain.remote()) for each in members))
                await finish(*(each.drain.remote() for each in runners.values()))
        runners |= self._retiring
        handles = [*(each.handle for each in members), *runners.values()]
        with suppress(TimeoutError):
            async with asyncio.timeout(KILL_SECONDS):
                await finish(*map(kill, handles))
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(KILL_SECONDS):
                await self._store.leases.revoke([*runners, *(each.worker for each in members)])
