"""Live news of Sessions for this process's readers. It only makes them quicker: Postgres has all that counts."""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from agentruntime.actors.protocol import EVERY_SESSION, Committed, Interest, Spoke
from agentruntime.errors import Unavailable
from agentruntime.store.batching import Batcher
from agentruntime.store.bus import Bus
from agentruntime.store.sessions import Sessions

POLL_SECONDS = 1
MAX_WAITING_NOTICES = 256
MAX_WAITING_BYTES = 1024 * 1024
MAX_WATCHERS = 20_000

Live = Committed | Spoke
_decode = msgspec.msgpack.Decoder(tuple[int, list[Live]]).decode


class Watcher:
    """One reader's queue. If the reader falls behind, the queue becomes a single hint to look in the store."""

    def __init__(self, session: int) -> None:
        self.session = session
        self.head = 0
        """The last record that the reader knows of. It is told if the store has more."""
        self._notices: list[Live] = []
        self._waiting_bytes = 0
        self._waiter: asyncio.Future[None] | None = None

    def put(self, notice: Live) -> None:
        self._waiting_bytes += len(notice.text if isinstance(notice, Spoke) else notice.body)
        if len(self._notices) >= MAX_WAITING_NOTICES or self._waiting_bytes > MAX_WAITING_BYTES:
            self._notices, self._waiting_bytes, notice = [], 0, Committed(self.session)
        self._notices.append(notice)
        self.interrupt()

    def interrupt(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self) -> list[Live]:
        """What has arrived, once anything has. Nothing, if it was interrupted."""
        if not self._notices:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        notices, self._notices, self._waiting_bytes = self._notices, [], 0
        return notices


class Hub:
    def __init__(self, sessions: Sessions, bus: Bus | None) -> None:
        self._sessions, self._bus = sessions, bus
        self._watchers: dict[int, set[Watcher]] = {}
        self._count, self._name = 0, secrets.randbits(62)
        self._outgoing: Batcher[Live] = Batcher(self._broadcast, limit=4096)
        self.on_interest: Callable[[Interest], None] = lambda interest: None
        self.closing = False

    def interests(self) -> list[Interest]:
        """With a bus, other processes' readers may want any Session."""
        return [Interest(key, True) for key in ([EVERY_SESSION] if self._bus else self._watchers)]

    def check_room(self) -> None:
        if self._count >= MAX_WATCHERS:
            raise Unavailable(f"this process already has {MAX_WATCHERS} open streams and waits", retry_after=1)

    @contextmanager
    def watch(self, session: int) -> Iterator[Watcher]:
        self.check_room()
        watcher, watchers = Watcher(session), self._watchers.setdefault(session, set())
        if not watchers and not self._bus:
            self.on_interest(Interest(session, True))
        watchers.add(watcher)
        self._count += 1
        try:
            yield watcher
        finally:
            self._count -= 1
            watchers.remove(watcher)
            if not watchers:
                del self._watchers[session]
                if not self._bus:
                    self.on_interest(Interest(session, False))

    def publish(self, notices: Sequence[Live]) -> None:
        self._deliver(notices)
        for notice in notices if self._bus else ():
            self._outgoing.put(notice)

    def _deliver(self, notices: Sequence[Live]) -> None:
        for notice in notices:
            for watcher in self._watchers.get(notice.session, ()):
                watcher.put(notice)

    async def _broadcast(self, notices: list[Live]) -> None:
        assert self._bus is not None
        if not await self._bus.publish(msgspec.msgpack.encode((self._name, notices))):
            self._outgoing.clear()

    def _hear(self, message: bytes) -> None:
        if self._watchers:
            with suppress(msgspec.DecodeError):
                sender, notices = _decode(message)
                self._deliver(notices if sender != self._name else [])

    def close(self) -> None:
        """End every reader's wait, so that the server can stop."""
        self.closing = True
        self._interrupt_all()

    def _interrupt_all(self) -> None:
        for watchers in self._watchers.values():
            for watcher in watchers:
                watcher.interrupt()

    async def run(self) -> None:
        await asyncio.gather(self._poll(), *([self._bus.listen(self._hear)] if self._bus else []))

    async def _poll(self) -> None:
        """One query finds every reader that has missed something. The others get a chance to look at the clock."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(Unavailable):
                heads = await self._sessions.heads(list(self._watchers)) if self._watchers else {}
                for session, head in heads.items():
                    for watcher in self._watchers.get(session, ()):
                        if head < 0 or head > watcher.head:
                            watcher.put(Committed(session))
            self._interrupt_all()
