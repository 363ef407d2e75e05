"""A pool's handles on actors: starting them, talking to them, and noticing when they are gone."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from agentruntime.actors import protocol
from agentruntime.actors.config import ActorConfig, actor_name
from agentruntime.actors.link import Link
from agentruntime.actors.nodes import Node
from agentruntime.actors.ray_calls import ask_named, in_thread, kill, on_node
from agentruntime.actors.runner import Runner
from agentruntime.actors.session_actor import SessionActor
from agentruntime.errors import SetupError, Unavailable
from agentruntime.kernel.commands import Again, Reply, Submission
from agentruntime.store.batching import spawn
from agentruntime.store.leases import START_SECONDS, Leases, Role

_CLASSES: dict[Role, Any] = {"session": ray.remote(SessionActor), "runner": ray.remote(Runner)}
_LOST = Again("moved")


async def start_actor(
    config: ActorConfig, leases: Leases, role: Role, node: Node, *arguments: object
) -> tuple[int, Any]:
    """A new actor's ID and handle, once it holds its lease. Ray restarts nothing: the pool starts another."""
    worker = await leases.enlist(role, config.pool)
    options = {"max_restarts": 0, "max_task_retries": 0, **on_node(node.id)}
    configured = _CLASSES[role].options(name=actor_name(role, worker), namespace=config.namespace, **options)
    handle = None
    try:
        async with asyncio.timeout(START_SECONDS):
            handle = await in_thread(configured.remote, config, worker, *arguments)
            if problem := await handle.start.remote():
                raise SetupError(problem)
    except BaseException as error:
        if handle:
            kill(handle)
        with suppress(Unavailable):
            await leases.revoke([worker])
        if isinstance(error, RayError | TimeoutError):
            cause = error.cause if isinstance(error, RayTaskError) else error
            raise Unavailable(cause.message if isinstance(cause, Unavailable) else type(cause).__name__) from error
        raise
    return worker, handle


def watch_runner(handle: Any, on_lost: Callable[[], None]) -> None:
    """Through a link that carries nothing, since Ray takes up to a minute to notice that a node is cut off."""
    Link(handle.exchange.remote, protocol.decode_news, lambda news: None, on_lost)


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
        return Peer(worker, partial(ask_named, actor_name("session", worker), config.namespace, "forwarded"), on_lost)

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
        node: Node,
        hear: Callable[["Member", list[protocol.Notice]], None],
        on_lost: Callable[[Peer], None],
    ) -> None:
        super().__init__(worker, handle.exchange.remote, on_lost)
        self.handle, self.node = handle, node
        self.dismissed = False
        self._gone = asyncio.get_running_loop().create_future()
        self.sessions: dict[int, int] = {}
        """Those that it holds or is about to, each with how many submissions it has yet to account for by parking."""
        self.started_at = self.busy_at = time.monotonic()
        self.notices: Link[protocol.Interest, protocol.Notice] = Link(
            handle.notices.remote, protocol.decode_notices, lambda batch: hear(self, batch), self.link.close
        )

    def submit(self, submission: Submission) -> asyncio.Future[Reply]:
        self.sessions[submission.session] = self.sessions.get(submission.session, 0) + 1
        return super().submit(submission)

    def dismiss(self) -> None:
        self.dismissed = True
        self.link.close()

    async def unless_lost(self, call: Awaitable[object]) -> None:
        """Wait for a call to the actor, which Ray alone might never give up on."""

        async def answered() -> None:
            with suppress(RayError):
                await call

        await asyncio.wait([spawn(answered()), self._gone], return_when=asyncio.FIRST_COMPLETED)

    def _lose(self) -> None:
        self._gone.set_result(None)
        super()._lose()
        self.notices.close()
