"""One `serve`'s actors, and the way from a Session's key to its writer."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

from agentruntime.actors import protocol
from agentruntime.actors.config import ActorConfig
from agentruntime.actors.hub import Hub
from agentruntime.actors.members import Member, Peer, start_actor
from agentruntime.actors.placement import place
from agentruntime.errors import AgentRuntimeError, Unavailable
from agentruntime.kernel.commands import Again, Mail, Reply, Submission, Wake
from agentruntime.kernel.jobs import Job
from agentruntime.kernel.records import Outcome
from agentruntime.store.batching import spawn
from agentruntime.store.leases import Worker
from agentruntime.store.parts import Store

ACTORS_FOR_EACH_CORE = 4
CORES_FOR_EACH_RUNNER = 4
SHRINK_AFTER_SECONDS = 20
FIND_WRITER_SECONDS = 20
"""How long a command looks for its Session's writer, which is longer than a lease takes to run out."""

log = logging.getLogger(__name__)


class Pool:
    def __init__(self, config: ActorConfig, store: Store, hub: Hub) -> None:
        self._config, self._store, self._hub = config, store, hub
        self.members: list[Member] = []
        self.runners: dict[int, Any] = {}
        self._lobby: Member | None = None
        """Under `dedicated` placement, commits the commands of Sessions that are waiting for an actor."""
        self._strangers: dict[int, Peer] = {}
        self._where: dict[int, Peer] = {}
        self._starting: dict[str, asyncio.Task[None]] = {}
        self._cores = 1
        self.draining = False
        self.waiting = False
        """Whether Sessions in the store are waiting for an actor, so that newcomers must queue behind them."""
        self.sweep_wanted = asyncio.Event()
        hub.on_interest = self._announce

    @property
    def limit(self) -> int:
        return self._config.session_actors or ACTORS_FOR_EACH_CORE * self._cores

    @property
    def dedicated(self) -> bool:
        return self._config.placement == "dedicated"

    @property
    def ready(self) -> bool:
        return bool(self.members and self.runners) and not self.draining

    @property
    def _everyone(self) -> list[Member]:
        return [*self.members, self._lobby] if self._lobby else self.members[:]

    async def start(self) -> None:
        await self.count_cores()
        await asyncio.gather(self._add_runner(), self._add_member(), *([self._add_lobby()] if self.dedicated else []))

    async def count_cores(self) -> None:
        self._cores = max(int((await asyncio.to_thread(ray.cluster_resources)).get("CPU", 0)), 1)

    # Routing

    async def submit(self, submission: Submission, first_in_line: bool = False) -> Reply:
        """Deliver a command, again if need be: one that may have been applied is safe to repeat."""
        key, give_up_at, pause = submission.session, 0.0, 0.0
        while True:
            peer = self._where.get(key) or self._place(key, first_in_line)
            reply = await peer.submit(submission) if peer else Again("moved")
            if not isinstance(reply, Again) or reply.why == "duplicate":
                return reply
            give_up_at = give_up_at or time.monotonic() + FIND_WRITER_SECONDS
            if time.monotonic() > give_up_at or (self.draining and not self.members):
                raise Unavailable("no actor can take this Session now", retry_after=2)
            if pause:
                await asyncio.sleep(pause)
            pause = min(pause * 2 + 0.005, 0.25)
            if reply.writer:
                self._where[key] = self._peer(reply.writer)

    def _place(self, key: int, first_in_line: bool) -> Peer | None:
        loads = [len(member.sessions) for member in self.members]
        choice = place(self._config.placement, loads, self.limit, max(self._cores // 2, 1))
        if choice.grow and not self.draining:
            self._in_background("member", self._add_member)
        queueing = choice.actor is None or (self.waiting and not first_in_line)
        member = self._lobby if queueing or choice.actor is None else self.members[choice.actor]
        if member:
            self._where[key] = member
        return member

    def _peer(self, worker: int) -> Peer:
        if own := next((member for member in self._everyone if member.worker == worker), None):
            return own
        if worker not in self._strangers:
            self._strangers[worker] = Peer.of_another_pool(self._config, worker, self._lose)
        return self._strangers[worker]

    def post(self, submission: Submission, first_in_line: bool = False) -> asyncio.Task[None]:
        """Submit what the store will bring up again if it does not get through."""

        async def submit() -> None:
            with suppress(Unavailable):
                await self.submit(submission, first_in_line)

        return spawn(submit())

    def deliver(self, mail: Mail) -> asyncio.Task[None]:
        return self.post(Submission(mail.session, mail.command, mail=mail.id))

    def wake(self, key: int, new_code: bool = False) -> asyncio.Task[None]:
        return self.post(Submission(key, Wake(new_code)), first_in_line=True)

    def dismiss(self, key: int, writer: int) -> None:
        """Have an erased Session's writer try a commit. It is fenced, finds the Session gone, and stops its work."""
        self._peer(writer).submit(Submission(key, Wake(), mail=key))

    async def inquire(self, job: Job) -> Outcome:
        """Have a runner put a question to a workflow's code."""
        if runners := list(self.runners.values()):
            with suppress(RayError):
                outcome: Outcome = await runners[job.session % len(runners)].inquire.remote(job)
                return outcome
        raise Unavailable("no runner can take this now", retry_after=1)

    def _hear(self, member: Member, notices: list[protocol.Notice]) -> None:
        public = []
        for notice in notices:
            if isinstance(notice, protocol.Parked):
                self._parked(member, notice)
            elif isinstance(notice, protocol.Posted):
                self.deliver(notice.mail)
            else:
                public.append(notice)
        if public:
            self._hub.publish(public)

    def _parked(self, member: Member, notice: protocol.Parked) -> None:
        key = notice.session
        if (left := member.sessions.pop(key, 0) - notice.submissions) > 0:
            member.sessions[key] = left
        elif self._where.get(key) is member:
            del self._where[key]
        member.busy_at = time.monotonic()
        self.waiting |= notice.due and self.dedicated
        if notice.due or self.waiting:
            self.sweep_wanted.set()

    def _announce(self, interest: protocol.Interest) -> None:
        for member in self._everyone:
            member.notices.send(interest)

    # Membership

    def _in_background(self, what: str, start: Any) -> None:
        async def guarded(starting: Coroutine[Any, Any, None]) -> None:
            try:
                await starting
            except AgentRuntimeError as error:
                log.warning("could not start an actor: %s", error)
                await asyncio.sleep(1)
            finally:
                del self._starting[what]
                self.sweep_wanted.set()

        if what not in self._starting:
            self._starting[what] = spawn(guarded(start()))

    async def _new_member(self, seats: int | None) -> Member:
        worker, handle = await start_actor(self._config, self._store.leases, "session", seats)
        member = Member(worker, handle, self._hear, self._lose)
        for interest in self._hub.interests():
            member.notices.send(interest)
        return member

    async def _add_member(self) -> None:
        member = await self._new_member(1 if self.dedicated else None)
        self.members.append(member)  # Only now: the loss of another meanwhile replaces the list.

    async def _add_lobby(self) -> None:
        self._lobby = await self._new_member(0)

    async def _add_runner(self) -> None:
        worker, handle = await start_actor(self._config, self._store.leases, "runner")
        self.runners[worker] = handle
        spawn(self._mourn(worker, handle))

    async def _mourn(self, worker: int, handle: Any) -> None:
        with suppress(RayError):
            await handle.live.remote()
        self.runners.pop(worker, None)
        await self._revoke(worker)

    def _lose(self, peer: Peer) -> None:
        self._where = {key: each for key, each in self._where.items() if each is not peer}
        self._strangers.pop(peer.worker, None)
        if isinstance(peer, Member):
            self.members = [member for member in self.members if member is not peer]
            self._lobby = None if self._lobby is peer else self._lobby
            ray.kill(peer.handle)
            spawn(self._revoke(peer.worker))

    async def _revoke(self, worker: int) -> None:
        """If the store cannot be told now, the lease runs out by itself."""
        self.replenish()
        with suppress(Unavailable):
            await self._store.leases.revoke([worker])
        self.sweep_wanted.set()

    def replenish(self) -> None:
        if self.draining:
            return
        if len(self.runners) < max(self._cores // CORES_FOR_EACH_RUNNER, 1):
            self._in_background("runner", self._add_runner)
        if not self.members or (self.waiting and len(self.members) < self.limit):
            self._in_background("member", self._add_member)
        if self.dedicated and not self._lobby:
            self._in_background("lobby", self._add_lobby)

    def known(self) -> set[int]:
        return {*self.runners, *self._strangers, *(member.worker for member in self._everyone)}

    def tend(self, asked_about: set[int], workers: list[Worker]) -> None:
        """Let go of actors that have lost their lease or are not needed, and start those that are missing."""
        lapsed = asked_about - {worker.id for worker in workers}
        for peer in [*self._everyone, *self._strangers.values()]:
            if peer.worker in lapsed:
                peer.link.close()
        for worker in lapsed & self.runners.keys():
            spawn(_retire(self.runners.pop(worker)))
        if self._strangers:
            self._where = {key: peer for key, peer in self._where.items() if isinstance(peer, Member)}
        idle_since = time.monotonic() - SHRINK_AFTER_SECONDS
        for member in self.members[:0:-1]:
            if not member.sessions and member.busy_at < idle_since:
                member.link.close()
        self.replenish()

    async def drain(self, seconds: float) -> None:
        """Let running Attempts finish for up to `seconds`, hand every Session back to the store, and stop."""
        self.draining = True
        for task in list(self._starting.values()):
            task.cancel()
        members, runners = self._everyone, dict(self.runners)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*(each.handle.drain.remote() for each in members), return_exceptions=True)
                await asyncio.gather(*(each.drain.remote() for each in runners.values()), return_exceptions=True)
        for handle in (*(each.handle for each in members), *runners.values()):
            ray.kill(handle)
        with suppress(Unavailable):
            await self._store.leases.revoke([*runners, *(each.worker for each in members)])


async def _retire(runner: Any) -> None:
    """A runner that lost its lease may only have been slow, so what it is doing may yet be reported."""
    with suppress(RayError, TimeoutError):
        async with asyncio.timeout(3600):
            await runner.drain.remote()
    ray.kill(runner)
