"""A batched, ordered, two-way channel to a Ray actor.

Ray places the actor and tells callers where it listens. The items then travel on a connection of their own, because
an actor call costs about a millisecond of CPU, which is more than all the rest of a Turn. Whatever one pass of an
event loop produces goes out as one frame, so a lone item leaves at once and no fast item waits for a slow one.
"""

import asyncio
import hmac
import logging
import os
import secrets
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar, cast

import msgspec
import ray
from ray.exceptions import RayError

from agentruntime.store.batching import spawn

SECRET_BYTES = 32
GREETING_SECONDS = 10
CONNECT_SECONDS = 30
UNREACHABLE_SECONDS = 10
"""A peer whose machine answers nothing for this long is lost. It may well still reach Postgres, and keep its lease."""
MAX_UNSENT_BYTES = 1024**3
"""A peer that falls this far behind is treated as lost."""
CONGESTED_BYTES = 16 * 1024**2

Sent = TypeVar("Sent")
Received = TypeVar("Received")

log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


class Address(NamedTuple):
    """It is handed out only through Ray, so whoever knows the secret has passed Ray's authentication."""

    host: str
    port: int
    secret: bytes


@cache
def _tls(server: bool) -> ssl.SSLContext | None:
    """Where Ray's own traffic is encrypted, so is ours, with the same certificates."""
    if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.load_cert_chain(os.environ["RAY_TLS_SERVER_CERT"], os.environ["RAY_TLS_SERVER_KEY"])
    context.load_verify_locations(os.environ["RAY_TLS_CA_CERT"])
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def _watch_reachability(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":  # The only system on which Ray has clusters.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, UNREACHABLE_SECONDS // 2)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREACHABLE_SECONDS * 1000)


def _frame(items: list[Any]) -> tuple[bytes, bytes]:
    body = _encode(items)
    return len(body).to_bytes(4), body


class Outbox(asyncio.Protocol, Generic[Sent]):
    """One end of a connection. What is put in it after that has closed is dropped."""

    def __init__(self, hear: Callable[[bytes], None], secret: bytes = b"") -> None:
        """With a `secret`, the other end must send that before anything else."""
        self._hear, self._secret = hear, secret
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._unread = bytearray()
        self._flushing = self.lost = False
        self.items: list[Sent] = []

    def put(self, item: Sent) -> None:
        self.items.append(item)
        if not self._flushing:
            self.flush_soon()

    def flush_soon(self) -> None:
        self._flushing = True
        self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flushing = False
        if self.lost:
            self.items = []
        elif self._transport and self.items:
            items, self.items = self.items, []
            self._transport.writelines(_frame(items))
            if self._transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
                self.close()

    @property
    def congested(self) -> bool:
        return self._transport is not None and self._transport.get_write_buffer_size() > CONGESTED_BYTES

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        _watch_reachability(transport.get_extra_info("socket"))
        if self._secret:
            self._loop.call_later(GREETING_SECONDS, lambda: self.close() if self._secret else None)

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        if self._secret:
            if len(unread) < SECRET_BYTES:
                return
            if not hmac.compare_digest(unread[:SECRET_BYTES], self._secret):
                self.close()
                return
            self._secret = b""
            del unread[:SECRET_BYTES]
        while not self.lost and len(unread) >= (end := 4 + int.from_bytes(unread[:4])):
            frame = bytes(unread[4:end])
            del unread[:end]
            try:
                self._hear(frame)
            except Exception:
                log.exception("a link failed")
                self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def close(self) -> None:
        self.lost = True
        if self._transport:
            self._transport.abort()


async def listen(hear: Callable[[Outbox[Any], bytes], None]) -> Address:
    """Take links on this node's address in Ray. `hear` gets each frame, and the Outbox that answers its sender."""
    host: str = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    secret = secrets.token_bytes(SECRET_BYTES)

    def accept() -> Outbox[Any]:
        outbox: Outbox[Any] = Outbox(lambda frame: hear(outbox, frame), secret)
        return outbox

    server = await asyncio.get_running_loop().create_server(accept, host, 0, ssl=_tls(server=True))
    spawn(server.serve_forever())
    return Address(host, server.sockets[0].getsockname()[1], secret)


class Link(Outbox[Sent], Generic[Sent, Received]):
    """The caller's end. Once it is lost it stays lost, and whatever was sent may or may not have arrived."""

    def __init__(
        self,
        find: Callable[[], Awaitable[Address]],
        decode: Callable[[bytes], list[Received]],
        receive: Callable[[list[Received]], None],
        on_lost: Callable[[], None],
    ) -> None:
        """`find` asks the actor where it listens."""
        super().__init__(lambda frame: receive(decode(frame)))
        self._on_lost, self._greeting = on_lost, b""
        self._connecting = spawn(self._connect(find))

    def send(self, item: Sent) -> None:
        self.put(item)

    def send_later(self, item: Sent) -> None:
        """For what can wait for the next frame."""
        self.items.append(item)

    async def _connect(self, find: Callable[[], Awaitable[Address]]) -> None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                host, port, self._greeting = await find()
                await self._loop.create_connection(lambda: self, host, port, ssl=_tls(server=False))
        except (RayError, OSError, ValueError):  # The last is Ray's word for an actor that it cannot find.
            self.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # The first frame is sent even if it is empty, so that the actor knows whom to tell its news.
        cast(asyncio.Transport, transport).write(self._greeting + b"".join(_frame([])))
        self.flush_soon()

    def close(self) -> None:
        if not self.lost:
            super().close()
            self._connecting.cancel()
            self._on_lost()
