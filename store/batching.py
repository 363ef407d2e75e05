"""Batching without timers: send at once when idle, and gather whatever arrives while a send is in flight."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Generic, TypeVar

SHARE = 64

Item = TypeVar("Item")
Result = TypeVar("Result")

_tasks: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """Start a task that nobody awaits. The event loop alone would not keep it alive."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


class Batcher(Generic[Item]):
    """Hands what is `put` to `send`, one batch at a time. `send` deals with its own errors."""

    def __init__(self, send: Callable[[list[Item]], Awaitable[None]], limit: int = 512) -> None:
        self._send, self._limit = send, limit
        self._items: list[Item] = []
        self.busy = False

    def put(self, item: Item) -> None:
        self._items.append(item)
        if not self.busy:
            self.busy = True
            spawn(self._drain())

    def clear(self) -> None:
        """Drop what has gathered."""
        self._items = []

    async def _drain(self) -> None:
        try:
            while self._items:
                await self._send(self._take())
        finally:
            self.busy = False

    def _take(self) -> list[Item]:
        batch, self._items = self._items[: self._limit], self._items[self._limit :]
        return batch


class FairBatcher(Batcher[Item]):
    """While several owners wait, each gets a small share of a batch, so that none waits behind another's backlog."""

    def __init__(self, send: Callable[[list[Item]], Awaitable[None]], limit: int, owner: Callable[[Item], str]) -> None:
        super().__init__(send, limit)
        self._owner = owner

    def _take(self) -> list[Item]:
        if len(self._items) <= SHARE or len(owners := set(map(self._owner, self._items))) == 1:
            return super()._take()
        room = dict.fromkeys(owners, min(SHARE, max(self._limit // len(owners), 1)))
        batch: list[Item] = []
        rest: list[Item] = []
        for item in self._items:
            if room[owner := self._owner(item)] and len(batch) < self._limit:
                room[owner] -= 1
                batch.append(item)
            else:
                rest.append(item)
        self._items = rest
        return batch


class BatchedCall(Generic[Item, Result]):
    """Makes a function of many items callable with one. A failure of the batch is raised to each caller."""

    def __init__(self, function: Callable[[list[Item]], Awaitable[Sequence[Result]]], limit: int = 512) -> None:
        self._function = function
        self._batcher = Batcher(self._send, limit)

    def __call__(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._batcher.put((item, future))
        return future

    async def _send(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._function([item for item, _ in batch])
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)
