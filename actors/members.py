"""A pool's handles on actors: starting them, talking to them, and noticing when they are gone."""

import asyncio
import itertools
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError

from agentruntime.actors import protocol
from agentruntime.actors.config import ActorConfig, actor_name
from agentruntime.actors.link import Link
from agentruntime.actors.runner import Runner
from agentruntime.actors.session_actor import SessionActor
from agentruntime.errors import SetupError, Unavailable
from agentruntime.kernel.commands import Again, Reply, Submission
from agentruntime.store.leases import START_SECONDS, Leases, Role

_CLASSES: dict[Role, Any] = {"session": ray.remote(SessionActor), "runner": ray.remote(Runner)}
_LOST = Again("moved")


async def start_actor(
    config: ActorConfig, leases: Leases, role: Role, *arguments: object, **options: Any
) -> tuple[int, Any]:
    """A new actor's ID and handle, once it holds its lease. Ray restarts nothing: the pool starts another."""
    worker = await leases.enlist(role, config.pool)
    options = {"scheduling_strategy": "SPREAD", "num_cpus": 0, "max_restarts": 0, "max_task_retries": 0} | options
    configured = _CLASSES[role].options(name=actor_name(role, worker), namespace=config.namespace, **options)
    handle = await asyncio.to_thread(configured.remote, config, worker, *arguments)
    try:
        async with asyncio.timeout(START_SECONDS):
            if problem := await handle.start.remote():
                raise SetupError(problem)
    except BaseException as error:
        ray.kill(handle)
        if isinstance(error, RayError | TimeoutError):
            raise Unavailable(f"Ray could not start an actor ({type(error).__name__})") from error
        raise
    return worker, handle


class Peer:
    """A session actor that takes submissions. If it is lost, those that it has not answered are told to go again."""

    def __init__(self, worker: int, connect: Callable[[], Any], on_lost: Callable[["Peer"], None]) -> None:
        self.worker, self._on_lost = worker, on_lost
        self._numbers = itertools.count()
        self.pending: dict[int, asyncio.Future[Reply]] = {}
        self.link: Link[tuple[int, Submission], tuple[int, Reply]] = Link(
            connect, protocol.decode_replies, self._receive, self._lose
        )

    @staticmethod
    def of_another_pool(config: ActorConfig, worker: int, on_lost: Callable[["Peer"], None]) -> "Peer":
        async def connect() -> object:
            return (await asyncio.to_thread(ray.get_actor, actor_name("session", worker), config.namespace)).forwarded

        return Peer(worker, connect, on_lost)

    def submit(self, submission: Submission) -> asyncio.Future[Reply]:
        number = next(self._numbers)
        future = self.pending[number] = asyncio.get_running_loop().create_future()
        self.link.send((number, submission))
        return future

    def _receive(self, replies: list[tuple[int, Reply]]) -> None:
        for number, reply in replies:
            if not (future := self.pending.pop(number)).done():
                future.set_result(reply)

    def _lose(self) -> None:
        self._on_lost(self)
        self._receive([(number, _LOST) for number in self.pending])


class Member(Peer):
    """One of the pool's own session actors."""

    def __init__(
        self,
        worker: int,
        handle: Any,
        hear: Callable[["Member", list[protocol.Notice]], None],
        on_lost: Callable[[Peer], None],
    ) -> None:
        async def exchange() -> object:
            return handle.exchange

        async def notices() -> object:
            return handle.notices

        super().__init__(worker, exchange, on_lost)
        self.handle = handle
        self.sessions: dict[int, int] = {}
        """Those that it holds or is about to, each with how many submissions it has yet to account for by parking."""
        self.busy_at = time.monotonic()
        self.notices: Link[protocol.Interest, protocol.Notice] = Link(
            notices, protocol.decode_notices, lambda batch: hear(self, batch), self.link.close
        )

    def submit(self, submission: Submission) -> asyncio.Future[Reply]:
        self.sessions[submission.session] = self.sessions.get(submission.session, 0) + 1
        return super().submit(submission)

    def _lose(self) -> None:
        super()._lose()
        self.notices.close()
