"""One `serve`'s actors, and the way from a Session's key to its writer."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from ray.exceptions import RayError

from agentruntime.actors import protocol
from agentruntime.actors.config import ActorConfig
from agentruntime.actors.hub import Hub
from agentruntime.actors.members import Member, Peer
from agentruntime.actors.nodes import Node
from agentruntime.actors.placement import place
from agentruntime.actors.quarantine import Quarantine
from agentruntime.actors.staff import SHRINK_AFTER_SECONDS, Staff
from agentruntime.errors import Unavailable
from agentruntime.kernel.commands import Again, Mail, Reply, Submission, Wake
from agentruntime.kernel.jobs import Job
from agentruntime.kernel.records import Outcome
from agentruntime.store.batching import spawn
from agentruntime.store.leases import Worker
from agentruntime.store.parts import Store

FIND_WRITER_SECONDS = 20
"""How long a command looks for its Session's writer, which is longer than a lease takes to run out."""


class Pool:
    def __init__(self, config: ActorConfig, store: Store, hub: Hub) -> None:
        self._config, self._hub = config, hub
        self.sweep_wanted = asyncio.Event()
        self.staff = Staff(config, store, self._enrol, self.sweep_wanted.set)
        self.quarantine = Quarantine(store, partial(self.staff.new_member, "cell"), self.staff.calm_since)
        self._strangers: dict[int, Peer] = {}
        self._where: dict[int, Peer] = {}
        self.waiting = False
        """Whether Sessions in the store are waiting for an actor, so that newcomers must queue behind them."""
        hub.on_interest = self._announce

    @property
    def dedicated(self) -> bool:
        return self._config.placement == "dedicated"

    @property
    def draining(self) -> bool:
        return self.staff.draining

    @property
    def ready(self) -> bool:
        return bool(self.staff.members and self.staff.runners) and not self.draining

    @property
    def _cells(self) -> list[Member]:
        cell = self.quarantine.cell
        return [cell] if cell and not cell.link.lost else []

    async def start(self) -> None:
        await self.staff.start()

    async def drain(self, seconds: float) -> None:
        await self.staff.drain(seconds, self._cells)

    # Routing

    async def submit(self, submission: Submission, first_in_line: bool = False) -> Reply:
        """Deliver a command, again if need be: one that may have been applied is safe to repeat."""
        key, give_up_at, pause = submission.session, 0.0, 0.0
        while True:
            peer = self._where.get(key) or self._place(key, first_in_line)
            reply = await peer.submit(submission) if peer else Again("moved")
            if isinstance(reply, Again) and reply.why == "suspect":
                reply = await self.quarantine.submit(submission, reply.strikes)
            if not isinstance(reply, Again) or reply.why == "duplicate":
                return reply
            give_up_at = give_up_at or time.monotonic() + FIND_WRITER_SECONDS
            if time.monotonic() > give_up_at or (self.draining and not self.staff.members):
                raise Unavailable("no actor can take this Session now", retry_after=2)
            if pause:
                await asyncio.sleep(pause)
            pause = min(pause * 2 + 0.005, 0.25)
            if reply.writer and all(cell.worker != reply.writer for cell in self._cells):
                self._where[key] = self._peer(reply.writer)
            elif not isinstance(peer, Member) and self._where.get(key) is peer:
                self._where.pop(key, None)

    def _place(self, key: int, first_in_line: bool) -> Peer | None:
        staff = self.staff
        choice = place(self._config.placement, [len(each.sessions) for each in staff.members], staff.limit, staff.few)
        if choice.grow:
            staff.grow()
        queueing = choice.actor is None or (self.waiting and not first_in_line)
        member = staff.lobby if queueing or choice.actor is None else staff.members[choice.actor]
        if member:
            self._where[key] = member
        return member

    def _peer(self, worker: int) -> Peer:
        if own := next((member for member in self.staff.everyone if member.worker == worker), None):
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
        if runners := [each.handle for each in self.staff.runners.values()]:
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
        for member in self.staff.everyone:
            member.notices.send(interest)

    # Membership

    def _enrol(self, worker: int, handle: Any, node: Node) -> Member:
        member = Member(worker, handle, node, self._hear, self._lose)
        for interest in self._hub.interests():
            member.notices.send(interest)
        return member

    def _lose(self, peer: Peer) -> None:
        self._where = {key: each for key, each in self._where.items() if each is not peer}
        if isinstance(peer, Member):
            self.staff.lose(peer)
        else:
            del self._strangers[peer.worker]

    def _peers(self) -> list[Peer]:
        return [*self.staff.everyone, *self._cells, *self._strangers.values()]

    def known(self) -> set[int]:
        return {*self.staff.runners, *(peer.worker for peer in self._peers())}

    def tend(self, asked_about: set[int], workers: list[Worker]) -> None:
        """Let go of actors that have lost their lease or are not needed, and start those that are missing."""
        lapsed = asked_about - {worker.id for worker in workers}
        for peer in self._peers():
            if peer.worker in lapsed:
                peer.link.close()
        if self._strangers:
            self._where = {key: peer for key, peer in self._where.items() if isinstance(peer, Member)}
        for cell in self._cells:
            if self.quarantine.idle and time.monotonic() - cell.busy_at > SHRINK_AFTER_SECONDS:
                cell.dismiss()
        self.staff.tend(lapsed)
