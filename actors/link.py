"""A batched, two-way channel to a Ray actor, made of ordinary actor calls.

A call carries whatever the caller has gathered, and returns as soon as the actor has anything to say or a newer call
has arrived. So a lone request costs one call, a crowd shares a few, and no fast item waits for a slow one.
"""

import asyncio
import itertools
import logging
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import msgspec
from ray.exceptions import RayError, RayTaskError

from agentruntime.store.batching import spawn

MAX_ITEMS_PER_CALL = 1024
HOLD_SECONDS = 30
"""A call returns after this long even with nothing to say, to tell a caller who is gone from a quiet one."""

Sent = TypeVar("Sent")
Received = TypeVar("Received")

log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


class Link(Generic[Sent, Received]):
    """The caller's end. Once it is lost it stays lost, and whatever was sent may or may not have arrived."""

    def __init__(
        self,
        connect: Callable[[], Awaitable[Any]],
        decode: Callable[[bytes], list[Received]],
        receive: Callable[[list[Received]], None],
        expecting: Callable[[], object],
        on_lost: Callable[[], None],
    ) -> None:
        """`connect` gives the actor's method. While `expecting`, a call is kept open for it to answer on."""
        self._decode, self._receive, self._expecting, self._on_lost = decode, receive, expecting, on_lost
        self._name, self._sequence = secrets.token_hex(8), itertools.count(1)
        self._items: list[Sent] = []
        self._calls: deque[Any] = deque()
        self._method: Any = None
        self._flushing, self._called = False, asyncio.Event()
        self.lost = False
        self._reader = spawn(self._read(connect))

    def send(self, item: Sent) -> None:
        self._items.append(item)
        if not self._flushing:
            self.flush_soon()

    def send_later(self, item: Sent) -> None:
        """For what can wait for the next call."""
        self._items.append(item)

    def flush_soon(self) -> None:
        self._flushing = True
        asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._flushing = False
        if self._method is None or self.lost or len(self._calls) > 1:
            return
        if self._items or (not self._calls and self._expecting()):
            batch, self._items = self._items[:MAX_ITEMS_PER_CALL], self._items[MAX_ITEMS_PER_CALL:]
            self._calls.append(self._method.remote(self._name, next(self._sequence), _encode(batch)))
            self._called.set()
            if self._items:
                self.flush_soon()

    async def _read(self, connect: Callable[[], Awaitable[Any]]) -> None:
        try:
            self._method = await connect()
            while True:
                self.flush_soon()
                if not self._calls:
                    self._called.clear()
                    await self._called.wait()
                answer = await self._calls[0]
                self._calls.popleft()
                if answer:
                    self._receive(self._decode(answer))
        except Exception as error:
            # `ValueError` is Ray's word for an actor that it cannot find.
            if isinstance(error, RayTaskError) or not isinstance(error, RayError | ValueError):
                log.exception("a link failed")
            self.close()

    def close(self) -> None:
        if not self.lost:
            self.lost = True
            self._reader.cancel()
            self._on_lost()


class Outbox(Generic[Sent]):
    """The actor's end of one link."""

    def __init__(self) -> None:
        self.items: list[Sent] = []
        self.seen_at = time.monotonic()
        self._latest = 0
        self._waiter: asyncio.Future[None] | None = None

    def put(self, item: Sent) -> None:
        self.items.append(item)
        if self._waiter is not None:
            self.release()

    def release(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    async def take(self, sequence: int) -> bytes:
        # Ray does not order an async actor's calls, and only the newest one may carry answers or wait for them.
        if sequence < self._latest:
            return b""
        self._latest, self.seen_at = sequence, time.monotonic()
        self.release()
        if not self.items:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
            if sequence < self._latest:
                return b""
        items, self.items = self.items, []
        return _encode(items) if items else b""


class Outboxes(dict[str, Outbox[Sent]]):
    """By the name of the link."""

    def __missing__(self, name: str) -> Outbox[Sent]:
        outbox = self[name] = Outbox()
        return outbox

    def tidy(self) -> None:
        """Call this now and then."""
        now = time.monotonic()
        for name, outbox in list(self.items()):
            if now - outbox.seen_at > 4 * HOLD_SECONDS:
                del self[name]
            elif now - outbox.seen_at > HOLD_SECONDS:
                outbox.release()
